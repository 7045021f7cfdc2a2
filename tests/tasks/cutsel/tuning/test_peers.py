"""HiGHS and the shipped policy as baselines."""

from types import SimpleNamespace

import highspy
import pytest

from lit_rl.task import Case
from lit_rl.tasks.cutsel.training.solving import score_case
from lit_rl.tasks.cutsel.tuning.fixed import Fixed
from lit_rl.tasks.cutsel.tuning.highs import Highs
from lit_rl.tasks.cutsel.tuning.peers import matches
from tests.tasks.cutsel import problems
from tests.tasks.cutsel.runtime.search.test_search import shifted
from tests.tasks.cutsel.runtime.search.test_subproblems import sparse_milp


def case_of(build, seed=0):
    def opened(parameters):
        (model := build(seed)).setParams(parameters)
        return model

    return Case("", 0, "", SimpleNamespace(open=opened), 60)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("build", [shifted, lambda seed: sparse_milp(seed)[0]])
def test_highs_solves_the_problem_that_scip_does(build, seed):
    ours = score_case(case := case_of(build, seed), {}, Fixed("").attach, is_deadline=True)
    theirs = Highs().score(case, {}, is_deadline=True)
    assert theirs["status"] == ours["status"] == "optimal"
    assert theirs["objective"] == pytest.approx(ours["objective"], rel=2e-4, abs=1e-4)
    for row in ours, theirs:
        cost = row["objective"] * (-1) ** row["maximises"]
        assert min(cost for _, cost in row["incumbents"]) == pytest.approx(cost)


def test_a_side_that_soon_finds_a_poor_solution_has_not_matched_the_policy():
    ours = {"a": [(0.2, 40), (1.9, 10)], "b": [(0.4, 9)], "c": [(1, 5)]}
    theirs = {"a": [(0.1, 46)], "b": [(1.5, 8)]}
    ours, theirs = ({k: {"incumbents": v} for k, v in side.items()} for side in (ours, theirs))
    assert matches(theirs, ours) == "1 of 2 solves, after 1.50 s in the median"
    assert matches(ours, theirs) == "1 of 2 solves, after 0.20 s in the median"
    assert matches({"a": theirs["a"]}, ours) == "0 of 1 solves"


def test_highs_shares_a_process_with_one_on_more_threads():
    def run_on_two():
        (other := highspy.Highs()).silent()
        other.setOptionValue("threads", 2)
        other.addVar(0, 1)
        return other.run()

    highspy.Highs.resetGlobalScheduler(True)
    assert run_on_two() == highspy.HighsStatus.kOk
    assert Highs().score(case_of(shifted), {}, False)["status"] == "optimal"
    assert run_on_two() == highspy.HighsStatus.kOk


def test_highs_stops_at_the_users_gap():
    case = case_of(lambda seed: problems.generated("lot_sizing", 1))
    exact, loose = (Highs().score(case, {"limits/gap": gap}, False) for gap in (0, 0.9))
    assert loose["finished"] and loose["objective"] > exact["objective"]


@pytest.mark.parametrize(
    ("build", "parameters"),
    [(problems.tour, {}), (problems.logical, {}), (shifted, {"limits/totalnodes": 1})],
)
def test_highs_is_left_out_where_it_would_have_another_job(build, parameters):
    assert not Highs().can_solve(case_of(build), parameters)
