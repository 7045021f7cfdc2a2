import pytest

from lit_rl.collectors.jobs import EpisodeJob
from lit_rl.data import RolloutData
from lit_rl.data.rollout.capping import AdaptiveCapping
from lit_rl.task import Case
from tests.toy import ToyTask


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


def test_the_samples_after_one_that_hit_its_cap_get_no_longer_than_it_had():
    budget = AdaptiveCapping(2.5)
    budget.record(job("a"), 5, False)
    assert limit(budget, "a") == 5
    budget.record(job("a"), 1, True)
    assert limit(budget, "a") == pytest.approx(2.53)


def seven_cases(budget):
    for name, seconds in zip("abcdefg", (1, 1, 3, 3, 20, 20, 1), strict=True):
        budget.record(job(name), seconds, finished=name != "f")
    return budget


def chances(budget):
    return [budget.chance(Case(name)) for name in "acefz"]


def test_hard_cases_are_drawn_less_often_and_new_ones_are_capped_by_their_group():
    budget = seven_cases(AdaptiveCapping(2))  # hard is over twice the quickest fifth: 2 s
    assert chances(budget) == [1, 2 / 3, 2 / 20, 2 / 80, 1]
    assert limit(budget, "z") == pytest.approx(2 * 2 + 0.03)
    assert limit(budget, "z", 0, "another group") == 100


def test_a_long_run_thins_only_what_takes_over_twice_the_median():
    budget = seven_cases(AdaptiveCapping(2))
    for _ in range(5000):
        budget.record(job("a"), 1, True)
    assert chances(budget) == [1, 1, 6 / 20, 6 / 80, 1]


def test_a_resumed_run_does_not_go_back_to_favouring_the_quickest_cases():
    source = RolloutData(ToyTask(), cap=2).tally
    source.load_state_dict(source.state_dict() | {"episodes": 5000}, True)
    assert chances(seven_cases(source._capping)) == [1, 1, 6 / 20, 6 / 80, 1]
