import numpy as np
import pytest

from lit_rl.evaluation.anytime import add_primal_measures, primal_gaps, seconds_to_match


def run(*incumbents):
    return {"incumbents": list(incumbents), "deadline_s": 10}


def test_gaps_and_integrals_are_to_the_best_of_any_side():
    rows = [run((1, 200), (5, 100)), run((2, 125)), run(), {"status": "error"}]
    add_primal_measures(rows)
    assert [row["primal_gap"] for row in rows[:3]] == [0, 0.2, 1]
    assert [row["primal_integral"] for row in rows[:3]] == pytest.approx([1 + 2, 2 + 1.6, 10])
    assert "primal_gap" not in rows[3]


def test_a_solution_just_after_the_deadline_adds_no_area():
    add_primal_measures([row := run((0, 200), (10.3, 100))])
    assert (row["primal_gap"], row["primal_integral"]) == (0, 5)


def test_a_proof_that_there_is_no_solution_leaves_no_gap():
    add_primal_measures(rows := [run() | {"status": "infeasible", "finished": True}, run()])
    assert [row["primal_gap"] for row in rows] == [0, 1]


@pytest.mark.parametrize(
    ("cost", "best", "gap"),
    [(-80, -100, 0.2), (5, -1, 1), (3, 0, 1), (0, 0, 0), (np.inf, 7, 1), (1e9 + 1, 1e9, 0)],
)
def test_a_gap_lies_between_0_and_1_for_any_signs(cost, best, gap):
    assert primal_gaps(np.array(cost), best) == gap


def test_a_run_is_timed_to_the_result_of_another():
    quick, slow = run((1, 130), (2, 110), (9, 100)), run((3, 150), (8, 120))
    assert (seconds_to_match(quick, slow), seconds_to_match(slow, quick)) == (2, None)
    assert (seconds_to_match(slow, run()), seconds_to_match(run(), slow)) == (3, None)
    assert seconds_to_match(run((4, -100)), run((1, -100.00001))) == 4
