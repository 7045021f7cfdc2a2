"""Settings and escalations, inside real solves."""

import gc
import weakref
from threading import Event
from time import process_time

import pytest
from pyscipopt import SCIP_PARAMSETTING, SCIP_RESULT, Branchrule, Heur, Model, Sepa

from lit_rl.errors import InputError
from lit_rl.task import Case
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.instances.sources import generate
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.cuts.schedule import Schedule
from lit_rl.tasks.cutsel.runtime.escalation import ACTIONS, Escalation, is_stalled
from lit_rl.tasks.cutsel.runtime.parameters import defaults, preset
from lit_rl.tasks.cutsel.runtime.problem import PROBLEM_FEATURES, problem_features
from lit_rl.tasks.cutsel.training.solving import score_case, solve
from lit_rl.tasks.cutsel.tuning.table import freedom_of
from tests.tasks.cutsel.problems import (
    LIGHT,
    SETTINGS,
    TABLE,
    Steered,
    actions_of,
    attach,
    generated,
    logical,
    run,
    tour,
)
from tests.tasks.cutsel.runtime.test_cuts import work


def changes(model):
    ours = {n: v for n, v in model.getParams().items() if not n.endswith("timingmask")}  # SCIP's
    return {name: value for name, value in ours.items() if value != defaults().get(name, value)}


def test_stock_choices_are_stock_scip():
    (stock := generated("multidimensional_knapsack", 0.8)).optimize()
    plugged = generated("multidimensional_knapsack", 0.8)
    run(plugged, Steered(TABLE, {}, actions=["restart"]))
    assert work(plugged) == work(stock) and not changes(plugged)


@pytest.mark.parametrize("choices", [LIGHT, {"rounds": "3", "gomory": "off", "pricing": "devex"}])
def test_choices_solve_as_their_parameters_do(choices):
    run(plugged := generated(), Steered(TABLE, choices))
    (plain := generated()).setParams(SETTINGS.parameters(choices))
    plain.optimize()
    assert work(plugged) == work(plain) and changes(plugged) == changes(plain) != {}


def solve_until(moment, model):
    if moment != "after attach":
        model.setParam("limits/totalnodes", 5 if moment == "in a pause" else 20)
        model.optimize()
        model.resetParam("limits/totalnodes")
    if moment == "between solves":
        model.freeTransform()


def assert_kept_in_two_solves(model, attachment, wanted):
    for _ in range(2):
        model.setParam("limits/totalnodes", 40)
        model.optimize()
        assert actions_of(attachment)
        assert {name: model.getParam(name) for name in wanted} == wanted
        model.freeTransform()


@pytest.mark.parametrize("moment", ["after attach", "between solves"])
def test_a_parameter_that_the_caller_sets_stays_even_if_the_policy_chose_the_same(moment):
    (model := generated()).setParam("separating/maxroundsroot", 2)
    attachment = attach(model, Steered(TABLE, LIGHT | {"conflicts": "off"}, ACTIONS))
    solve_until(moment, model)
    own = {"heuristics/rins/freq": -1, "conflict/enable": False, "presolving/maxrestarts": 0}
    model.setParams(own)
    assert_kept_in_two_solves(model, attachment, own | {"separating/maxroundsroot": 2})
    assert changes(model).keys() == {*own, "separating/maxroundsroot", "limits/totalnodes"}


def test_a_value_that_the_caller_changes_in_a_pause_stays_even_if_it_is_the_default():
    choices = LIGHT | {"pricing": "devex", "conflicts": "off"}
    attachment = attach(model := generated(), Steered(TABLE, choices, ACTIONS))
    solve_until("in a pause", model)
    model.setParams(own := {"lp/pricing": "l", "branching/relpscost/priority": 5})
    assert_kept_in_two_solves(model, attachment, own)


@pytest.mark.parametrize("moment", ["after attach", "in a pause", "between solves"])
@pytest.mark.parametrize(
    "preset_name", ["heuristics off", "heuristics fast", "presolving off", "separating off"]
)
def test_a_switch_that_the_caller_sets_stays(preset_name, moment):
    attachment = attach(model := generated(), Steered(TABLE, LIGHT | {"conflicts": "off"}, ACTIONS))
    solve_until(moment, model)
    part, level = preset_name.split()
    switches = {"heuristics": model.setHeuristics, "presolving": model.setPresolve}
    switches.get(part, model.setSeparating)(getattr(SCIP_PARAMSETTING, level.upper()))
    assert_kept_in_two_solves(model, attachment, preset(preset_name))


@pytest.mark.parametrize("moment", ["after attach", "in a pause", "between solves"])
@pytest.mark.parametrize("level", ["DEFAULT", "AGGRESSIVE"])
@pytest.mark.parametrize(
    ("switch", "names"),
    [
        ("setHeuristics", ["heuristics/rounding/freq", "heuristics/rens/freq"]),
        ("setPresolve", ["constraints/linear/maxprerounds", "presolving/trivial/maxrounds"]),
        ("setSeparating", ["separating/gomory/freq", "separating/impliedbounds/freq"]),
    ],
)
def test_a_switch_stays_even_where_it_sets_scips_defaults(switch, names, level, moment):
    attach(model := generated(), Steered(TABLE, LIGHT))
    solve_until(moment, model)
    getattr(model, switch)(getattr(SCIP_PARAMSETTING, level))
    wanted = {name: model.getParam(name) for name in names}
    model.freeTransform()
    model.presolve()
    assert {name: model.getParam(name) for name in names} == wanted
    assert "branching/relpscost/priority" in changes(model)


def test_parameters_that_the_caller_resets_stay_at_their_defaults():
    attach(model := generated(), Steered(TABLE, LIGHT))
    model.resetParams()
    model.presolve()
    assert not changes(model)


def test_one_heuristic_that_the_caller_sets_leaves_the_others_to_the_escalation():
    attach(model := generated(), Steered(TABLE, LIGHT, ["heuristics"]))
    solve_until("in a pause", model)
    model.setParams({"heuristics/rins/freq": 7, "limits/totalnodes": 40})
    model.optimize()
    assert [name for name in changes(model) if "heuristics/" in name] == ["heuristics/rins/freq"]


def test_a_concurrent_solve_gets_the_settings():
    attach(model := generated(scale=0.2), Steered(TABLE, {"pricing": "devex"}))
    model.setParam("parallel/maxnthreads", 1)
    model.solveConcurrent()
    assert model.getStatus() == "optimal" and model.getParam("lp/pricing") == "d"


def test_a_second_solve_and_a_model_built_after_attaching_decide_anew():
    model, decider = generated(), Steered(TABLE, {"conflicts": "off"})
    attach(model, decider)
    model.addVar(vtype="I", ub=3)
    model.optimize()
    assert [one[PROBLEM_FEATURES.index("integer_share")] > 0 for one in decider.problems] == [1]
    model.freeTransform()
    decider.choices = {"pricing": "devex"}
    model.optimize()
    assert changes(model) == {"lp/pricing": "d"}


def test_looks_come_geometrically_and_each_move_gives_its_part_back_to_scip():
    run(staying := generated(), decider := Steered(TABLE, LIGHT))
    looks = [tree[Escalation.features.index("earlier_checks")] for tree in decider.trees]
    assert looks == [k for k in range(6) if 30 * 4**k < staying.getNTotalNodes()] and len(looks) > 1

    for move, prefix in [("branching",) * 2, ("heuristics",) * 2, ("restart", "separating")]:
        attachment = run(model := generated(), decider := Steered(TABLE, LIGHT, [move]))
        kept = {name.partition("/")[0] for name in changes(model)}
        assert actions_of(attachment) == [move] and prefix not in kept and kept
        assert (model.getNRuns() > 1) == (work(model)[2] > 0) == (move == "restart")
        assert model.getObjVal() == pytest.approx(staying.getObjVal())


def test_keeping_parallel_cuts_applies_more_of_them_until_a_restart():
    applied = []
    for choice in ("stock", "kept"):
        (model := generated("set_cover", 1)).setParam("limits/nodes", 1)
        run(model, Steered(TABLE, {"rounds": "1", "restarts": "off", "parallel_cuts": choice}))
        applied.append(model.getNCutsApplied())
    assert applied[0] < applied[1]
    run(model := generated(), Steered(TABLE, LIGHT | {"parallel_cuts": "kept"}, ["restart"]))
    assert model.getParam("cutselection/hybrid/minorthoroot") == 0.9


@pytest.mark.parametrize(
    ("parameters", "frozen"),
    [
        ({"presolving/maxrestarts": 0}, []),
        ({"limits/restarts": 0}, []),
        ({"estimation/restarts/restartpolicy": "n"}, []),
        ({}, ["restarts"]),
    ],
)
def test_no_restart_is_made_where_they_are_not_the_policys_to_decide(parameters, frozen):
    table, outcomes = freedom_of({}, frozen, {}), []
    for moves in ([], ["restart"]):
        (model := generated()).setParams(parameters | {"limits/totalnodes": 60})
        assert actions_of(run(model, Steered(table, LIGHT, moves))) == moves
        outcomes.append((model.getStatus(), model.getNRuns()))
    assert outcomes[0] == outcomes[1]


def test_a_kept_parameter_stays_at_its_default_or_at_what_the_policy_would_also_choose():
    model, keep = generated(), ["lp/pricing", "heuristics/rounding/freq"]
    attach(model, Steered(TABLE, LIGHT | {"pricing": "devex"}, ["heuristics"]), keep=keep)
    model.setParam("heuristics/rounding/freq", -1)
    model.optimize()
    assert [model.getParam(name) for name in keep] == ["l", -1]
    assert "heuristics/rins/freq" not in changes(model)


def test_a_kept_name_must_be_scips_or_that_of_the_callers_plugin():
    selector = CutSelector.load()
    (model := generated()).includeSepa(Sepa(), "mine", "")
    with pytest.raises(InputError, match=r"keep: .* lp/pricng; did you mean lp/pricing"):
        selector.attach(model, keep=["lp/pricng"])
    with pytest.raises(InputError, match=r"no parameter heuristics/\*"):
        selector.attach(model, keep=["heuristics/*"])
    assert not changes(model)
    selector.attach(model, keep=["separating/mine/freq"])
    model.presolve()
    assert changes(model)


@pytest.mark.parametrize(
    ("choices", "plans"), [(LIGHT, []), ({"tree_cuts": "off"}, []), ({}, [Schedule(stop=True)])]
)
def test_the_callers_plugins_keep_running(choices, plans):
    calls = {"separator": set(), "heuristic": set(), "branching": set()}

    def counted(kind):
        def call(self, *args):
            calls[kind].add(self.model.getDepth() > 0)
            return {"result": SCIP_RESULT.DIDNOTRUN}

        return call

    model = generated("multidimensional_knapsack", 0.7)
    model.includeSepa(type("S", (Sepa,), {"sepaexeclp": counted("separator")})(), "s", "", freq=1)
    model.includeHeur(type("H", (Heur,), {"heurexec": counted("heuristic")})(), "h", "", "H")
    rule = type("B", (Branchrule,), {"branchexeclp": counted("branching")})()
    model.includeBranchrule(rule, "b", "", 10001, -1, 1)
    run(model, Steered(TABLE, choices, plans=plans))
    run(salesman := tour(1, 16), Steered(TABLE, choices, plans=plans))
    assert all(depths == {False, True} for depths in calls.values()), calls
    assert salesman.data.separations > 1


def test_a_finished_model_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        attachment = run(model := generated(), Steered(TABLE, {}))
        reference = weakref.ref(model)
        del model
        assert reference() is None and attachment.components["cuts"].root.bounds
    finally:
        gc.enable()


def test_what_cannot_be_attached_to_is_explained():
    with pytest.raises(InputError, match=r"not a builtins\.list.*selector\.pulp"):
        CutSelector.load().attach([])
    (model := generated()).presolve()
    with pytest.raises(InputError, match="before presolve"):
        attach(model, Steered(TABLE, {}))


def test_problem_features_equal_their_definitions():
    cover = dict(zip(PROBLEM_FEATURES, problem_features(generated("set_cover", 1)), strict=True))
    assert 100 ** cover["size"] == pytest.approx(300, 1e-4)
    assert 10 ** cover["rows_per_variable"] == pytest.approx(0.6)
    assert 10 ** cover["row_length"] == pytest.approx(0.05 * 300, 0.15)
    assert [cover[f"{kind}_share"] for kind in ("binary", "covering", "unit_row")] == [1, 1, 1]
    assert cover["equality_share"] == cover["maximises"] == cover["coefficient_range"] == 0
    assert 0.2 < problem_features(logical(0))[PROBLEM_FEATURES.index("nonlinear_share")] < 0.8


def test_the_policy_sees_the_model_as_it_was_written_and_as_it_has_grown():
    (model := Model()).hideOutput()
    model.chgVarUb(model.addVar(vtype="I"), 1)  # which SCIP transforms into a binary
    attach(model, script := Steered(TABLE, {}))
    model.optimize()
    model.freeTransform()
    model.addVar()
    model.optimize()
    first, second = (dict(zip(PROBLEM_FEATURES, one, strict=True)) for one in script.problems)
    assert (first["integer_share"], first["binary_share"], first["continuous_share"]) == (1, 0, 0)
    assert second["continuous_share"] == 0.5


def test_a_limit_counts_cpu_time_and_a_solve_starved_of_it_is_marked():
    class Waiting(Steered):
        def escalation(self, asked):
            Event().wait(self.wait_s)  # as on a busy machine, only the wall clock runs
            self.wait_s = 0
            return {"escalation_choices": [0, 0, 0]}

    def status(scale, limit_s, wait_s):
        case = Case("", 0, "", generate(["lot_sizing"], scale, 0, "train", 1)[0], limit_s)
        (decider := Waiting(TABLE, LIGHT)).wait_s = wait_s
        row = score_case(case, {}, lambda model: attach(model, decider))
        assert row["finished"] or row["time"] >= limit_s
        return row["status"]

    assert status(0.3, 1.0, 1.2) == "optimal"
    assert status(1.5, 0.2, 0) in ("timelimit", "wall_timelimit")
    assert status(0.5, 0.1, 1.4) == "wall_timelimit"


def test_a_limit_that_passes_between_presolving_and_the_search_still_ends_the_solve(capfd):
    class Slow(Heur):
        def heurinitsol(self):
            until = process_time() + 0.4
            while process_time() < until:
                pass

        def heurexec(self, *args):
            return {"result": SCIP_RESULT.DIDNOTRUN}

    (model := generated("paper_set_cover", 1)).includeHeur(Slow(), "slow", "", "S")
    model.setPresolve(SCIP_PARAMSETTING.OFF)
    assert solve(model, lambda model: Attachment(model), 0.3)["status"] == "timelimit"
    assert model.getStatus() == "userinterrupt" and "ERROR" not in capfd.readouterr().err


def test_with_no_rounds_the_cuts_are_left_to_scip():
    (stock := generated()).optimize()
    run(
        plugged := generated(), decider := Steered(TABLE, {}, plans=[Schedule(stop=True)]), rounds=0
    )
    assert work(plugged) == work(stock) and not decider.contexts


@pytest.mark.parametrize(
    ("closed", "open_share", "expected"), [(0.1, 0.4, True), (0.6, 0.9, False), (0.1, 0.1, False)]
)
def test_a_tree_is_stalled_unless_its_gap_or_its_open_nodes_run_out(closed, open_share, expected):
    assert is_stalled({"gap_closed_in_tree": closed, "open_share": open_share}) == expected
