import pytest

from lit_rl.collectors.jobs import EpisodeJob
from lit_rl.data.rollout.capping import AdaptiveCapping
from lit_rl.task import Case


def job(name, seed=0, group=""):
    return EpisodeJob(Case(name, group=group, time_limit_s=100), seed, 0)


def limit(budget, *args):
    return budget.limited(job(*args)).case.time_limit_s


def test_a_sample_is_capped_by_the_quickest_on_its_case_and_seed():
    budget = AdaptiveCapping(2.5)
    assert limit(budget, "a") == 100
    for seconds, finished in [(8, True), (4, True), (10, False)]:
        budget.record(job("a"), seconds, finished)
    assert limit(budget, "a") == pytest.approx(10.03)
    assert limit(budget, "a", 1) == pytest.approx(20.03)  # another seed may be harder
    assert limit(budget, "b") == 100


def test_a_case_that_hit_its_cap_gets_a_longer_one_up_to_its_own_limit():
    budget = AdaptiveCapping(2.5)
    budget.record(job("a"), 5, False)
    assert limit(budget, "a", 1) == pytest.approx(25.03)
    budget.record(job("a", 1), 25, False)
    assert limit(budget, "a", 2) == 100


def test_hard_cases_are_drawn_less_often_and_new_ones_are_capped_by_their_group():
    budget = AdaptiveCapping(2)
    for name, seconds in zip("abcde", (1, 1, 1, 2, 20), strict=True):
        budget.record(job(name), seconds, True)
    assert [budget.chance(Case(name)) for name in "adez"] == [1, 1, 0.1, 1]
    assert limit(budget, "z") == pytest.approx(2 * 3 * 2 + 0.03)
    assert limit(budget, "z", 0, "another group") == 100
