"""What the verdict and the report say of the losses that a geometric mean hides."""

import pytest

from lit_rl.evaluation.paired import compare
from lit_rl.task import Contender
from lit_rl.tasks.cutsel.training.measures import MEASURES
from lit_rl.tasks.cutsel.tuning.exhibits import settings_exhibits
from lit_rl.tasks.cutsel.tuning.losses import loss
from lit_rl.tasks.cutsel.tuning.selection import Selection, _judge

STOCK_S = [1] * 11 + [10]
QUICKER, SLOW_ON_ONE, SLOWER = [0.5] * 12, [0.1] * 11 + [30], [2] * 11 + [20]
RACED = Selection("rounds off", {"separating/maxroundsroot": 0}, is_raced=True)
TIME = MEASURES["time"]


def rows_of(**seconds):
    return [
        {"policy": name, "case": f"c{case}", "seed": 0, "group": "", "time": time, "nodes": time}
        | {"status": "optimal", "finished": True, "objective": 5, "gap": 0}
        for name, times in (seconds | {"scip": seconds.get("scip", STOCK_S)}).items()
        for case, time in enumerate(times)
    ]


@pytest.mark.parametrize(
    ("policy_s", "words"),
    [
        (QUICKER, None),
        (SLOW_ON_ONE, "had a total solving time of 31.1, against the baseline's 21"),
        ([0.5] * 10 + [4, 6], "was far slower in 1 solves, against the baseline's 0"),
        ([0.5] * 10 + [4, 1], None),  # and the baseline was far slower in one too
    ],
)
def test_a_winner_by_the_mean_is_not_deployed_if_it_loses_the_total_or_the_tail(policy_s, words):
    rows = rows_of(learned=policy_s)
    assert compare(rows, "learned", "scip", TIME).outcome == "better"
    selection = _judge(rows, [Contender("learned", "")], Contender("scip", ""), TIME)
    assert selection.losses.get("learned") == words
    assert selection.supported == ("stock" if words else "policy")


@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
@pytest.mark.parametrize("baseline_misses", [0, 1])
def test_finding_fewer_solutions_is_a_loss_by_every_measure(measure, baseline_misses):
    rows = [row | {measure.column: 1} for row in rows_of(learned=QUICKER)]
    for row in rows[:1] + rows[-1:] * baseline_misses:
        row |= {"finished": False, "objective": None}
    words = "found no solution in 1 solves, against the baseline's 0"
    assert loss(rows, "learned", "scip", measure) == (None if baseline_misses else words)


@pytest.mark.parametrize(
    ("own_misses", "shared_misses", "baseline_misses", "is_loss"),
    [(2, 0, 1, False), (3, 0, 1, False), (4, 0, 1, True), (1, 6, 0, True), (6, 0, 4, False)],
)
def test_misses_that_the_seeds_explain_do_not_rule_out_a_winner(
    own_misses, shared_misses, baseline_misses, is_loss
):
    rows = [row | {"gap": row["time"] / 10} for row in rows_of(learned=QUICKER)]
    own, theirs, end = rows[:12], rows[12:], own_misses + shared_misses
    for row in own[:end] + theirs[own_misses : end + baseline_misses]:
        row |= {"finished": False, "objective": None}
    assert bool(loss(rows, "learned", "scip", MEASURES["gap"])) == is_loss


@pytest.mark.parametrize(("slow", "is_loss"), [(2, False), (3, True)])
def test_the_odd_slow_solve_among_many_quick_ones_does_not_rule_out_a_winner(slow, is_loss):
    rows = rows_of(learned=[1.5] * slow + [0.05] * (100 - slow), scip=[0.2] * 100)
    assert bool(loss(rows, "learned", "scip", TIME)) == is_loss


def test_the_report_lists_the_settings_own_losses_if_it_was_tested():
    rows = rows_of(learned=QUICKER, best_fixed=SLOW_ON_ONE)
    _, lost = settings_exhibits(rows, RACED, MEASURES["time"])
    assert lost.table == [
        ["case", "best_fixed", "scip", "ratio", "statuses"],
        ["c11", "30", "10", "3.000", "optimal"],
    ]
    assert lost.note == "It lost 1 of 12 cases to scip, by time."
    titles = [one.title for one in settings_exhibits(rows_of(learned=QUICKER), RACED, TIME)]
    assert titles == ["The best fixed setting"] and not settings_exhibits(rows, Selection(), TIME)
