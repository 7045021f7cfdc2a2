"""What the verdict and the report say of the losses that a geometric mean hides."""

from types import SimpleNamespace

import pytest

from lit_rl.evaluation.results import _summarise
from lit_rl.task import Contender
from lit_rl.tasks.cutsel.solver.measures import MEASURES
from lit_rl.tasks.cutsel.verdict.advice import notes
from lit_rl.tasks.cutsel.verdict.exhibits import settings_exhibits
from lit_rl.tasks.cutsel.verdict.selection import Selection

STOCK_S = [1] * 11 + [10]
QUICKER, SLOW_ON_ONE, SLOWER = [0.5] * 12, [0.1] * 11 + [30], [2] * 11 + [20]
RACED = Selection("rounds off", {"separating/maxroundsroot": 0})


def rows_of(**seconds):
    return [
        {"policy": name, "case": f"c{case}", "seed": 0, "group": "", "time": time, "nodes": time}
        | {"status": "optimal", "finished": True}
        for name, times in (seconds | {"scip": STOCK_S}).items()
        for case, time in enumerate(times)
    ]


@pytest.mark.parametrize(
    ("policy_s", "setting_s", "measure", "subjects"),
    [
        (QUICKER, SLOW_ON_ONE, "time", ["best_fixed"]),
        (SLOW_ON_ONE, QUICKER, "time", ["learned"]),
        (QUICKER, SLOWER, "time", []),  # its own sentence says that it is worse
        (SLOW_ON_ONE, SLOW_ON_ONE, "nodes", []),
    ],
)
def test_a_winner_that_is_slower_in_total_is_named(policy_s, setting_s, measure, subjects):
    task = SimpleNamespace(objective=lambda: MEASURES[measure], time_column="time")
    policy, *baselines = (Contender(name, name) for name in ("learned", "scip", "best_fixed"))
    summary = _summarise(task, rows_of(learned=policy_s, best_fixed=setting_s), policy, baselines)
    assert notes(summary | {"faults": {}}, RACED) == [
        f"Warning: {subject} wins by the geometric mean, but took 31.10 s in total against "
        "21.00 s for scip. report.html lists its largest losses."
        for subject in subjects
    ]


def test_the_report_lists_the_settings_own_losses_if_it_was_tested():
    rows = rows_of(learned=QUICKER, best_fixed=SLOW_ON_ONE)
    _, lost = settings_exhibits(rows, RACED, MEASURES["time"])
    assert lost.table == [
        ["case", "best_fixed", "scip", "ratio", "statuses"],
        ["c11", "30", "10", "3.000", "optimal"],
    ]
    assert lost.note == "It lost 1 of 12 cases to scip, by time."
    for others, selection in ((rows_of(learned=QUICKER), RACED), (rows, Selection())):
        titles = [one.title for one in settings_exhibits(others, selection, MEASURES["time"])]
        assert titles == ["The best fixed setting"]
