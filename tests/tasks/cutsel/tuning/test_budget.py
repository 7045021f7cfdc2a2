import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.errors import InputError
from lit_rl.task import Case, Training
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.tuning.budget import PHASES, Budget

TRAINING = Training(None, workers=2, episodes_per_batch=12)


def test_training_gets_what_a_verdict_leaves():
    # Start-up and the report, the shares of the checkpoint and the race, then 9 and 15 turns.
    left_s = 1200 - 20 - 36 - 72 - 9 * 20.8 - 15 * 20.8
    assert Budget.of(1200, TRAINING, 2, 20).training_left_s() == pytest.approx(left_s, abs=5)


@given(st.integers(1, 64), st.floats(1, 600))
def test_a_refusal_names_the_least_budget_that_is_accepted(cores, deadline_s):
    with pytest.raises(InputError, match=r"task\.budget_s: 20 s cannot hold a verdict") as refusal:
        Budget.of(20, TRAINING, cores, deadline_s)
    least_s = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    Budget.of(least_s, TRAINING, cores, deadline_s)
    with pytest.raises(InputError):
        Budget.of(least_s - 1, TRAINING, cores, deadline_s)


def test_with_no_deadline_a_larger_budget_allows_longer_solves():
    small, large = (Budget.of(total_s, TRAINING, 2, None).limit_s for total_s in (300, 1200))
    assert 1 < 4 * small < large


@pytest.mark.parametrize("total_s", [300, 900, 36000])
def test_with_no_deadline_the_limits_leave_training_a_third(total_s):
    assert Budget.of(total_s, TRAINING, 2, None).training_left_s() > total_s / 3


def test_only_cases_beyond_those_that_a_verdict_needs_can_be_left_out():
    budget = Budget.of(1200, TRAINING, 2, 20)
    cases = [Case(name, seed, time_limit_s=20) for name in "abcdefg" for seed in (0, 1)]
    cases = budget.scheduled(cases, "test")
    sure, others = cases[: PHASES["test"].cases], cases[PHASES["test"].cases :]
    assert [(case.name, case.start_by) for case in sure] == [(name, None) for name in "abcdef"]
    assert len(others) == 8 and all(c.start_by < budget.began + 1200 - 3 * 20 for c in others)


@pytest.mark.parametrize("name", ["deadline_s", "budget_s"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_a_time_that_is_not_positive_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=f"task.{name}"):
        CutSelection(**{name: value})


@pytest.mark.parametrize(
    "options", [{"measure": "primal_gap"}, {"measure": "time", "deadline_s": 1}]
)
def test_a_measure_must_suit_the_deadline(options):
    with pytest.raises(InputError, match=r"task\.measure.*task\.deadline_s"):
        CutSelection(**options)
