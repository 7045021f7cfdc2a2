import numpy as np
import pytest
from pyscipopt import SCIP_RESULT, Presol

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.instances.generators import MIX
from lit_rl.tasks.cutsel.runtime.cuts import features, rounds
from lit_rl.tasks.cutsel.runtime.cuts.features import CONTEXT_FEATURES
from lit_rl.tasks.cutsel.runtime.cuts.schedule import ALL_ROUNDS, Ranker, Schedule
from lit_rl.tasks.cutsel.training.measures import measure_solve
from lit_rl.tasks.cutsel.training.statistics import read_statistics
from lit_rl.tasks.cutsel.tuning.fixed import fixed_setting
from tests.tasks.cutsel.problems import Script, attach, generated, run

POINTER = Schedule(ALL_ROUNDS, ranker=Ranker.POINTER)


def work(model):
    row = measure_solve(model, read_statistics(model))
    return [row[key] for key in ("lp_iterations", "nodes", "cuts_kept", "cuts_offered")]


@pytest.mark.parametrize("family", MIX)
def test_leaving_every_round_to_scip_is_stock_scip(family):
    stock, plugged = generated(family, 1.0, 0), generated(family, 1.0, 0)
    stock.optimize()
    run(plugged, Script(Schedule(), Schedule(1)))
    assert work(plugged) == work(stock) and work(stock)[2] > 0


@pytest.mark.parametrize("family", ["auction", "independent_set"])
def test_the_off_switch_equals_scips_parameters_and_changes_none(family):
    by_parameters, switched = generated(family, 1.0), generated(family, 1.0)
    by_parameters.setParams(fixed_setting("no_cuts").parameters)
    by_parameters.optimize()

    run(switched, Script(Schedule(stop=True)))

    assert work(switched) == work(by_parameters) and work(switched)[3] == 0
    before = {name: v for name, v in generated().getParams().items() if "sepa" in name}
    assert switched.getParams().items() >= before.items()


def test_a_stop_comes_after_the_planned_rounds_and_holds_in_the_tree():
    model, script = generated(scale=1.0), Script(Schedule(), Schedule(3, True, Ranker.POINTER))
    attachment = run(model, script)
    assert (
        len(script.offers) == 3
        and len(script.contexts) == 2
        and attachment.components["cuts"].root.stopped
    )
    assert model.getNTotalNodes() > 10 and work(model)[2] == 3


def test_a_plan_covers_its_rounds_and_the_next_sees_the_progress():
    script = Script(Schedule(), Schedule(2))
    run(generated(scale=1.0), script, rounds=6)
    contexts = dict(zip(CONTEXT_FEATURES, np.array(script.contexts).T, strict=True))
    assert (10 ** contexts["round"]).round().tolist() == [1, 1, 3, 5]
    assert contexts["gap_closed"][1] == 0 < contexts["gap_closed"][2]
    assert 0.5 < contexts["continuous_share"][0] < 0.8


@pytest.mark.parametrize("count", [1, 4])
def test_the_policy_decides_only_so_many_rounds(count):
    model, script = generated(), Script(POINTER)
    run(model, script, count)
    assert len(script.offers) == count < work(model)[2]


@pytest.mark.parametrize(("ranker", "column"), [(Ranker.EFFICACY, 1), (Ranker.VIOLATION, 4)])
def test_the_chosen_cuts_enter_the_lp_in_the_chosen_order(ranker, column, monkeypatch):
    seen = {}
    select = rounds.RootRounds.select

    def spy(self, model, cuts, max_selected):
        if seen:
            seen.setdefault("rows", [row.name for row in model.getLPRowsData()])
            return select(self, model, cuts, max_selected)
        merit = features.cut_features(model, cuts, np.zeros(4))[:, column]
        answer = select(self, model, cuts, max_selected)
        kept = answer["cuts"][: answer["nselectedcuts"]]
        seen.update(names=[cut.name for cut in kept], all=merit)
        seen["kept"] = merit[[cuts.index(cut) for cut in kept]]
        return answer

    monkeypatch.setattr(rounds.RootRounds, "select", spy)
    run(generated(scale=1.0), Script(Schedule(2, True, ranker, 0.25)))

    count = round(len(seen["all"]) / 4)
    assert seen["kept"].tolist() == sorted(seen["all"], reverse=True)[:count]
    assert seen["rows"][-count:] == seen["names"]


def test_features_equal_their_definitions(monkeypatch):
    batched, checked = features.cut_features, []

    def spy(model, cuts, objective):
        result = batched(model, cuts, objective)
        costs = np.array([column.getObjCoeff() for column in model.getLPColsData()])
        for cut, got in zip(cuts, result, strict=True):
            a, columns = np.array(cut.getVals()), cut.getCols()
            activity = a @ [column.getPrimsol() for column in columns] + cut.getConstant()
            side = cut.getRhs() if activity > cut.getRhs() else cut.getLhs()
            violation, side = abs(activity - side), abs(side - cut.getConstant())
            along = abs(a @ [column.getObjCoeff() for column in columns])
            expected = [
                along / np.linalg.norm(a) / np.linalg.norm(costs),
                violation / np.linalg.norm(a),
                len(a) / len(costs),
                np.mean([column.isIntegral() for column in columns]),
                violation / (side if side > 1e-6 else 1),
                *(f(values) for values in (a, costs) for f in (np.mean, max, min, np.std)),
            ]
            checked.append((got, expected))
        return result

    monkeypatch.setattr(features, "cut_features", spy)
    run(generated(), Script(POINTER), rounds=2)
    assert len(checked) > 20
    np.testing.assert_allclose(*zip(*checked, strict=True), rtol=1e-4, atol=1e-6)


def test_past_the_limit_the_pointer_sees_the_most_efficacious(monkeypatch):
    run(generated(), everything := Script(POINTER), rounds=1)
    monkeypatch.setattr(rounds, "MOST_CANDIDATES", 5)
    run(generated(), few := Script(POINTER), rounds=1)
    assert sorted(few.offers[0][:, 1]) == sorted(everything.offers[0][:, 1])[-5:]


@pytest.mark.parametrize(
    ("pick", "error"),
    [
        (lambda cuts, max_selected: 1 / 0, ZeroDivisionError),
        (lambda cuts, max_selected: [0, 0], ValueError),
        (lambda cuts, max_selected: [len(cuts)], ValueError),
    ],
)
def test_an_error_in_the_callback_is_raised_as_itself(pick, error):
    with pytest.raises(error):
        run(generated(), Script(POINTER, pick=pick))


def test_outside_a_block_an_error_still_fails_the_solve_and_is_shown(monkeypatch):
    shown = []
    monkeypatch.setattr("sys.unraisablehook", lambda event: shown.append(event.exc_type))
    attach(model := generated(), Script(POINTER, pick=lambda cuts, max_selected: 1 / 0))
    with pytest.raises(Exception, match="SCIP"):
        model.optimize()
    assert shown == [ZeroDivisionError]


def test_a_solve_that_stops_in_a_restart_is_measured_quietly(capfd):
    class StopInRestart(Presol):
        def presolexec(self, *args):
            if self.model.getNTotalNodes():
                self.model.interruptSolve()
            return {"result": SCIP_RESULT.DIDNOTRUN}

    model = generated(scale=1.0)
    model.includePresol(StopInRestart(), "stop", "", 10**8, -1)
    run(
        model,
        Script(Schedule(2, True, Ranker.POINTER), pick=lambda *_: model.restartSolve() or [0]),
    )
    assert model.getStageName() == "PRESOLVING" and work(model)[0] > 0
    assert capfd.readouterr().err == ""


def test_a_model_can_be_solved_again_but_not_attached_twice():
    model, script = generated(), Script(Schedule(2, True, Ranker.POINTER))
    run(model, script)
    model.freeTransform()
    model.optimize()
    assert len(script.contexts) == 2 and len(script.offers) == 4
    with pytest.raises(InputError, match="already"):
        attach(model, script)
