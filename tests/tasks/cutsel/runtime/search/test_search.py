"""The search inside real solves: it finds solutions, and changes no answer."""

import csv
import signal
from itertools import count

import pytest
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMSETTING, quicksum

from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.component import Part
from lit_rl.tasks.cutsel.runtime.parameters import preset, silent_model
from lit_rl.tasks.cutsel.runtime.search import Search, component, turns
from lit_rl.tasks.cutsel.runtime.search.component import ACTIONS, TREE
from lit_rl.tasks.cutsel.runtime.search.neighbourhoods import KINDS
from lit_rl.tasks.cutsel.runtime.search.searcher import FIRST
from tests.tasks.cutsel import problems
from tests.tasks.cutsel.runtime import test_solving_modes as modes
from tests.tasks.cutsel.runtime.test_cuts import work


@pytest.fixture(autouse=True)
def no_slice(monkeypatch):
    """The tree gives way at its next chance, so that nothing depends on the clock."""
    monkeypatch.setattr(turns.Turns, "tree_goes_on", lambda *args: False)
    monkeypatch.setattr(turns.Turns, "is_tree_owed", lambda *args: False)
    monkeypatch.setattr(turns, "_FORESIGHT", 1e9)
    monkeypatch.setattr(turns, "_EARLY", 0)


class InTurn:
    """Takes each open action of a list in turn, for so many questions, and then only the tree."""

    def __init__(self, actions=ACTIONS, questions=40, before=lambda number: None):
        self.actions, self.questions, self.before = actions, questions, before
        self.numbers, self.taken = count(), []

    def __call__(self, question):
        self.before(number := next(self.numbers))
        place = ACTIONS.index(self.actions[number % len(self.actions)])
        is_open = question["search_bias"][0] > -1e6
        if number >= self.questions or not is_open[place]:
            place = int(is_open.argmax())  # the tree, unless a first solution must come first
        self.taken += [ACTIONS[place]] * (place > 0)
        return {"search_choices": [place, 0, number % 2]}


def searched(model, script, deadline_s=600):
    if deadline_s:
        model.setParam("limits/time", deadline_s)
    return Attachment(model, [Part(Search("search", {}), script)]).components["search"]


def with_no_heuristics(model):
    model.setParams(preset("heuristics off"))
    model.resetParam("heuristics/subnlp/freq")  # which is idle here, and leaves the search on
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_improves_on_a_first_solution(kind):
    model = with_no_heuristics(problems.generated("assignment", 1))
    model.setParams({"limits/totalnodes": 1, "presolving/maxrestarts": 0})
    helper = ["random", "rows", "graph"] * (kind == "crossover")  # which needs other incumbents
    search = searched(model, InTurn([FIRST, TREE, *helper, *[kind] * 6], 80))
    model.optimize()
    assert search.wins[FIRST] == 1 and search.wins[kind] > 0
    assert model.checkSol(model.getBestSol(), original=True)
    assert search.report()["search"] in (FIRST, kind, *helper)


def lazy(seed):
    return problems.tour(seed, 16)


def lot_sizing(seed):
    return problems.generated(seed=seed)


def shifted(seed):
    (model := problems.generated("auction", 0.6, seed)).addObjoffset(-1e4)
    return model


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("finish", [lambda model: model.optimize(), modes.with_pauses])
@pytest.mark.parametrize("build", [shifted, modes.knapsack, lazy, lot_sizing])
def test_the_optimum_stays_also_in_a_second_solve(build, finish, seed):
    (stock := build(seed)).optimize()
    search = searched(model := with_no_heuristics(build(seed)), script := InTurn())
    for _ in range(2):
        finish(model)
        assert (model.getStatus(), model.getObjVal()) == (
            "optimal",
            pytest.approx(stock.getObjVal()),
        )
        model.freeTransform()
    assert script.taken and search.chosen


def test_a_solution_that_breaks_a_lazy_constraint_is_refused():
    search = searched(model := with_no_heuristics(problems.tour(0, 20)), InTurn([FIRST], 1))
    model.optimize()
    assert not search.wins[FIRST] and not model.data.island(model.getBestSol())


@pytest.mark.parametrize(
    ("build", "finish"),
    [
        (modes.priced, modes.with_pauses),
        (modes.decomposed, modes.with_pauses),
        (problems.logical, modes.with_pauses),
        (modes.knapsack, modes.counted),
        (modes.knapsack, modes.reoptimised),
    ],
)
def test_it_stands_aside_where_the_rows_are_not_the_whole_problem(build, finish):
    searched(model := build(0), script := InTurn())
    assert finish(model) == finish(build(0)) and not script.taken


def test_with_no_deadline_the_solve_is_stock(monkeypatch):
    monkeypatch.undo()
    (stock := problems.generated()).optimize()
    searched(model := problems.generated(), script := InTurn(), None)
    model.optimize()
    assert work(model) == work(stock) and not script.taken


@pytest.mark.parametrize(
    ("deadline_s", "callers", "used"), [(60, 7, 0), (6000, 7, 7), (None, 7, 7), (60, 1, 1)]
)
def test_symmetry_is_left_out_where_the_deadline_has_no_time_for_it(
    deadline_s, callers, used, monkeypatch
):
    model = problems.generated()
    monkeypatch.setattr(component, "_MOST_FOR_SYMMETRY", model.getNVars() / 600)
    model.setParam("misc/usesymmetry", callers)
    searched(model, InTurn(), deadline_s)
    model.presolve()
    assert model.getParam("misc/usesymmetry") == used
    model.freeTransform()
    assert model.getParam("misc/usesymmetry") == callers


def test_a_policy_that_never_wants_the_tree_cannot_keep_it_from_finishing(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(turns, "_OPENING_WITH_NO_SOLUTION", 0)
    model = with_no_heuristics(problems.generated())
    searched(model, script := InTurn(["random"], 10**9))
    model.optimize()
    assert model.getStatus() == "optimal" and "random" in script.taken


@pytest.mark.parametrize("restarts", [False, True])
def test_a_constraint_that_a_callback_adds_holds(restarts, capfd):
    model, added = with_no_heuristics(problems.generated("auction", 0.8)), []
    taken = quicksum(model.getVars())

    def add(model, event):
        if not added:
            added.append(model.addCons(taken <= 3))
            if restarts:
                model.restartSolve()

    model.setParam("misc/allowstrongdualreds", False)
    model.attachEventHandlerCallback(add, [SCIP_EVENTTYPE.NODEFOCUSED])
    searched(model, script := InTurn())
    model.optimize()
    assert model.getVal(taken) == pytest.approx(3) and not capfd.readouterr().err
    assert len(script.taken) < 10


def test_it_goes_on_after_a_restart():
    model = with_no_heuristics(problems.generated())
    script = InTurn([TREE, "random"], before=lambda number: number == 4 and model.restartSolve())
    searched(model, script)
    model.optimize()
    assert model.getNRuns() > 1 and len(script.taken) > 10


def test_with_no_temporary_folder_the_tree_goes_on_alone(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    searched(model := problems.generated(), InTurn())
    with pytest.warns(UserWarning, match="temporary folder"):
        model.optimize()
    assert model.getStatus() == "optimal"


@pytest.mark.parametrize("is_before", [False, True])
def test_a_caller_who_switches_all_heuristics_off_gets_no_search(is_before):
    model = problems.generated()
    if is_before:
        model.setHeuristics(SCIP_PARAMSETTING.OFF)
    searched(model, script := InTurn())
    if not is_before:
        model.setHeuristics(SCIP_PARAMSETTING.OFF)
    model.optimize()
    assert not script.taken


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        (lambda model: model.interruptSolve(), "userinterrupt"),
        (lambda model: signal.raise_signal(signal.SIGINT), "userinterrupt"),
        (lambda model: model.setParam("limits/time", 1e-3), "timelimit"),
        (lambda model: model.setParam("limits/solutions", 1), "sollimit"),
    ],
)
def test_whatever_stops_the_solve_stops_the_search_after_one_action(stop, status):
    (model := problems.generated("set_cover", 1)).setParam("misc/catchctrlc", True)
    script = InTurn(["random"], 99, lambda number: number == 2 and stop(model))
    searched(model, script)
    model.optimize()
    assert (model.getStatus(), len(script.taken)) == (status, 3)


@pytest.mark.slow
def test_it_changes_no_answer_of_miplib(milp):
    for row in csv.DictReader((milp / "optima.csv").open()):
        (model := silent_model()).readProblem(str(milp / row["file"]))
        searched(model, InTurn(), 100)
        model.optimize()
        assert model.getStatus() == "optimal", row
        assert model.getObjVal() == pytest.approx(float(row["objective"]), 1e-6), row
