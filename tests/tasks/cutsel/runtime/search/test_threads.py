"""The search on threads of its own."""

import threading

import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.component import Part
from lit_rl.tasks.cutsel.runtime.search import threads
from tests.processes import PATIENCE_S, wait_until
from tests.tasks.cutsel import problems
from tests.tasks.cutsel.runtime import test_solving_modes as modes
from tests.tasks.cutsel.runtime.search.test_search import lazy, lot_sizing, with_no_heuristics


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(threads, "_OPENING_S", -1)


def have_ended(before):
    for thread in set(threading.enumerate()) - before:
        thread.join(PATIENCE_S)
    return set(threading.enumerate()) <= before


@pytest.mark.parametrize("count", [2, 3])
def test_the_threads_solutions_reach_the_tree(count, monkeypatch):
    # The tree waits from the start, until it has been given three.
    monkeypatch.setattr(threads.ThreadedSearch, "_is_late", lambda *args: True)
    model, before = (
        with_no_heuristics(problems.generated("assignment", 1)),
        set(threading.enumerate()),
    )
    model.setParams({"limits/bestsol": 3, "limits/time": PATIENCE_S})

    with CutSelector.load().attach(model, threads=count) as attachment:
        model.optimizeNogil()

    assert model.getStatus() == "bestsollimit" and attachment.report()["search"] != "stock"
    assert model.checkSol(model.getBestSol(), original=True) and have_ended(before)


@pytest.mark.parametrize("build", [modes.knapsack, lazy, lot_sizing, problems.logical])
def test_the_optimum_stays_also_in_a_second_solve(build):
    (stock := build(0)).optimize()
    CutSelector.load().attach(model := build(0), threads=2)
    for solve in model.optimizeNogil, model.optimize:
        solve()
        assert model.getObjVal() == pytest.approx(stock.getObjVal())
        model.freeTransform()


def test_a_fixed_setting_holds_for_a_second_solve():
    search, model = threads.ThreadedSearch("search", {}), modes.knapsack(0)
    Attachment(model, [Part(search, search.by_odds)], {"lp/pricing": "q"}, threads=2)
    model.optimizeNogil()
    model.freeTransform()
    assert model.getParam("lp/pricing") == "q"


def test_with_no_block_the_threads_end_by_themselves(monkeypatch):
    monkeypatch.setattr(threads, "_PATIENCE_S", 0.1)
    before, model = set(threading.enumerate()), problems.market_split(0)
    model.setParam("limits/nodes", 50)
    search = CutSelector.load().attach(model, threads=2).components["search"]
    model.optimizeNogil()
    assert search._threads and have_ended(before)


def test_an_error_on_a_thread_is_raised_as_itself(monkeypatch):
    monkeypatch.setattr(threads.Searcher, "take", lambda *args: 1 / 0)
    model = problems.market_split(0)
    with pytest.raises(ZeroDivisionError), CutSelector.load().attach(model, threads=2):
        model.optimizeNogil()


@pytest.mark.parametrize("count", [0, 65, 1.5])
def test_a_wrong_count_is_refused(count):
    with pytest.raises(InputError, match="threads must be"):
        CutSelector.load().attach(problems.plants(0), threads=count)


def test_a_solution_that_the_tree_has_yet_to_take_is_kept_and_handed_over_at_the_end(monkeypatch):
    model, seen = with_no_heuristics(problems.generated("assignment", 1)), []
    model.addObjoffset(7)

    def wait(search, model, searcher, offer):
        search._start(model, searcher)
        wait_until(lambda: search.host.unseen)
        seen.append(search.host.unseen)
        model.interruptSolve()

    monkeypatch.setattr(threads.ThreadedSearch, "take_turn", wait)
    with CutSelector.load().attach(model, threads=2):
        model.optimizeNogil()

    assert model.getPrimalbound() <= seen[0].objective
    model.freeTransform()
    solution, values = model.createSol(), dict(zip(seen[0].names, seen[0].values, strict=True))
    for variable in model.getVars():
        solution[variable] = values[variable.name]
    assert model.checkSol(solution, original=True)
    assert model.getSolObjVal(solution) == pytest.approx(seen[0].objective)
