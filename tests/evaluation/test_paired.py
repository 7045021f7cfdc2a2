import numpy as np
import pytest
from scipy.stats import binomtest

from lit_rl.evaluation.intervals import bounded_interval, mean_with_interval
from lit_rl.evaluation.paired import (
    TRAJECTORY,
    compare,
    format_estimate,
    mean_of,
    student_interval,
    verdict,
)
from lit_rl.task import LEARNED, Measure

TIME = Measure("x", "time", "ratio")
SCORE = Measure("x", "score", "difference", higher_is_better=True)


def rows(ours, theirs, seeds=1):
    return [
        {"case": f"c{n // seeds}", "seed": n % seeds, "policy": name, "x": x, "finished": bool(x)}
        for name, values in (("a", ours), ("b", theirs))
        for n, x in enumerate(values)
    ]


def test_ratios_are_geometric_and_paired():
    result = compare(rows([1, 50, 4000, 3], [4, 400, 2000, 3]), "a", "b", TIME)
    assert result.estimate == pytest.approx(0.5)  # (1/4 × 1/8 × 2 × 1) ** (1/4)
    assert (result.wins, result.losses, result.worst_case) == (2, 1, "c2")
    assert result.worst == pytest.approx(2)


@pytest.mark.parametrize(
    ("ours", "measure", "words"),
    [
        ([1, 2, 1, 2, 1, 2], TIME, "A is better than B"),
        ([1, 2, 1, 2, 1, 2], SCORE, "A is worse than B"),
        ([8, 9, 8, 9, 8, 9], SCORE, "A is better than B"),
        ([8, 9, 8, 9, 8, 9], TIME, "A is worse than B"),
        ([2, 8, 2, 8, 2, 8], TIME, "A is no different from B"),
        ([4, 4, 4, 4, 4, 4], TIME, "A is no different from B"),
        ([1, 1, 1, 1, 1], TIME, "There are too few cases"),
    ],
)
def test_the_verdict(ours, measure, words):
    result = compare(rows(ours, [4] * len(ours)), "a", "b", measure)
    assert verdict(result, measure, "A", "B").startswith(words)


def test_seeds_of_one_case_are_not_independent_evidence():
    result = compare(rows([1] * 20, [2] * 20, seeds=10), "a", "b", TIME)
    assert (result.cases, result.outcome) == (2, "too few cases")


def test_a_crash_counts_as_the_worst_value_and_is_shown():
    result = compare(rows([None, 1, 1], [1, 1, 8]), "a", "b", TIME)
    assert (result.cases, result.losses, result.estimate) == (3, 1, pytest.approx(1))
    assert "1 of its runs did not finish" in verdict(result, TIME, "A", "B")


def test_a_run_cut_short_never_wins_on_work():
    cut_short = [row | {"finished": row["policy"] == "b"} for row in rows([1, 9], [4, 3])]
    result = compare(cut_short, "a", "b", Measure("x", "nodes", "ratio", counts_work=True))
    assert (result.wins, result.losses, result.estimate) == (0, 1, pytest.approx(3**0.5))


def bootstrap_interval(values):
    return mean_with_interval(values, np.ones(len(values)), None)[1:]


@pytest.mark.parametrize("cases", [6, 30])
def test_the_interval_covers_the_truth_about_95_times_in_100(cases):
    samples = np.random.default_rng(0).normal(size=(600, cases))
    covered = [low < 0 < high for low, high in map(bootstrap_interval, samples)]
    assert 0.92 < np.mean(covered) < 0.98


def test_a_summed_measure_is_a_ratio_of_weighted_sums():
    times = {"learned": [1, 10] * 4, "stock": [4, 20] * 4}
    rows = [
        {
            "case": f"q{n}",
            "seed": 0,
            "policy": policy,
            "finished": True,
            "time": time,
            "weight": 1 + 2 * (n % 2 == 0),
        }
        for policy, values in times.items()
        for n, time in enumerate(values)
    ]
    measure = Measure("time", "time", "ratio", summed=True)
    result = compare(rows, "learned", "stock", measure)
    assert result.estimate == pytest.approx((3 + 10) / (12 + 20))
    assert 0.25 < result.low < result.estimate < result.high < 0.55 and result.outcome == "better"
    assert mean_of(rows, "learned", measure).estimate == pytest.approx(13 / 4)


def test_a_measure_that_no_score_holds_is_no_draw():
    rows = [{"case": "a", "seed": 0, "policy": name, "finished": True} for name in "xy"]
    with pytest.raises(ValueError, match="objective is 'cost'"):
        compare(rows, "x", "y", Measure("cost", "cost", "ratio"))


@pytest.mark.parametrize(("won", "games"), [(6, 6), (50, 50), (24, 25), (0, 10), (13, 20)])
def test_the_interval_of_wins_and_losses_is_the_exact_binomial_one(won, games):
    leads = np.repeat([1.0, -1.0], [won, games - won])
    low, high = bounded_interval(leads, np.ones(games), (-1, 1))
    exact = 2 * np.array(binomtest(won, games).proportion_ci()) - 1
    assert -1 <= low < high <= 1 and [low, high] == pytest.approx(exact, abs=0.025)


def test_no_figure_of_a_lead_is_impossible_or_certain():
    lead = Measure(
        "x", "lead", "difference", higher_is_better=True, head_to_head=True, bounds=(-1, 1)
    )
    for leads in ([1] * 9 + [0.5], [1] * 10, [-1, 1]):
        scored = rows(leads, np.negative(leads))
        result, mean = compare(scored, "a", "b", lead), mean_of(scored, "a", lead)
        over_seeds = student_interval(np.array(leads), lead.bounds)
        for low, high in ((result.low, result.high), (mean.low, mean.high), over_seeds):
            assert -1 <= low < np.mean(leads) <= high <= 1


def test_equal_episodes_are_one_case_but_keep_their_share_of_the_mean():
    scored = [
        row | {"policy": LEARNED, TRAJECTORY: str(row["x"])} if row["policy"] == "a" else row
        for row in rows([9] * 94 + [1, 1.1, 1.2, 1.3, 1.4, 2], [2] * 100)
    ]
    result = compare(scored, LEARNED, "b", SCORE)
    assert (result.cases, result.repeats, result.wins, result.losses) == (7, 93, 1, 5)
    assert result.estimate == pytest.approx(6.54) and result.left_out == 0
    assert mean_of(scored, LEARNED, SCORE).estimate == pytest.approx(8.54)
    assert result.outcome == "no different" and "7 of 100 distinct" in format_estimate(
        result, SCORE
    )
    assert "over 7 distinct cases" in verdict(result, SCORE, "A", "B")


def test_the_same_values_give_the_same_interval():
    values = np.random.default_rng(1).normal(size=20)
    assert bootstrap_interval(values) == bootstrap_interval(values.copy())
