"""What is settled before the first batch."""

import numpy as np
import pytest

from lit_rl.checkpoint import SavedPolicy
from lit_rl.task import Case, Training
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.training.in_torch import parts_of
from lit_rl.tasks.cutsel.training.measures import MEASURES
from lit_rl.tasks.cutsel.training.policy import CutPolicy
from lit_rl.tasks.cutsel.tuning import opening
from tests.tasks.cutsel import problems


def choices_of(policy):
    attachment = Attachment(model := problems.generated(), parts_of(SavedPolicy.of(policy)))
    model.presolve()
    return attachment.components["settings"].chosen


def rows_of(**sides):
    return [
        {"policy": name, "status": "", "time": time, "finished": gap == 0, "gap": gap}
        for name, (time, gap) in sides.items()
    ]


@pytest.mark.parametrize(
    ("shipped", "cuts", "winner"),
    [
        ((10, 0), (9, 0), "shipped"),  # within the noise
        ((10, 0), (7, 0), "cuts"),
        ((16, 0.02), (15, 0), "cuts"),
        ((16, 0.5), (16, 0.02), "cuts"),
        ((16, 0.02), (16, 0.5), "shipped"),
    ],
)
def test_a_block_must_be_clearly_ahead(shipped, cuts, winner):
    assert opening.winner_of(rows_of(cuts=cuts, shipped=shipped), MEASURES["time"]) == winner


def test_a_side_that_failed_cannot_win():
    failed = {"policy": "cuts", "status": "error", "finished": False}
    rows = [failed, *rows_of(cuts=(1, 0), shipped=(9, 0))]
    assert opening.winner_of(rows, MEASURES["time"]) == "shipped"


@pytest.mark.parametrize("few_batches", [0, np.inf])
def test_with_few_batches_the_winning_block_starts_as_stock(few_batches, monkeypatch):
    monkeypatch.setattr(opening, "FEW_BATCHES", few_batches)
    monkeypatch.setattr(opening, "winner_of", lambda rows, measure: rows and "cuts")
    cases = {"train_cases": 2, "validation_cases": 2, "test_cases": 1}
    task = CutSelection("lot_sizing", components=["settings"], scale=0.25, budget_s=600, **cases)
    before = choices_of(policy := CutPolicy("solver", spaces=task.spaces()))
    cuts = opening.blocks_of(task.spaces()["settings"]["groups"])["cuts"]

    task.before_training(Training(policy, workers=2, episodes_per_batch=12))
    task.prepare()

    assert {"rounds", "gomory"} <= set(cuts) and "heuristics" not in cuts
    assert any(before[group] != "stock" for group in cuts)
    assert choices_of(policy) == before | (dict.fromkeys(cuts, "stock") if few_batches else {})


def test_starting_points_are_tried_on_the_slowest_days_but_the_first():
    rows = [{"case": name, "time": time} for name, time in {"a": 9, "b": 2, "d": 5}.items()]
    cases = opening.slowest_first(list(map(Case, "abcd")), rows)
    assert [case.name for case in cases] == ["d", "b", "c"]
