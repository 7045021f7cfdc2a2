"""Paired statistics, and the one sentence that they support."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lit_rl.errors import require
from lit_rl.evaluation.tables import number_format
from lit_rl.task import Measure, Row

LEAST_CASES = 6  # with fewer, even winning every case has a two-sided p above 0.05
_RESAMPLES = 5000
_STUDENT = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}  # t's 97.5% quantile, by degrees of freedom
Pairs = dict[str, list[float]]  # by case, the policy's value and the baseline's


@dataclass(frozen=True)
class Comparison:
    """A policy against a baseline: a ratio of geometric means or of sums, or a mean difference."""

    cases: int
    estimate: float
    low: float  # the 95% bootstrap interval
    high: float
    wins: int
    losses: int
    worst_case: str
    worst: float
    unfinished: int  # runs of the policy that hit a limit or crashed
    baseline_unfinished: int
    outcome: Literal["better", "worse", "no different", "too few cases"]


@dataclass(frozen=True)
class Mean:
    """One policy's own mean, of the kind that its measure compares, with its 95% interval."""

    estimate: float
    low: float
    high: float


def mean_of(rows: Sequence[Row], policy: str, measure: Measure) -> Mean:
    """Average a policy's rows."""
    by_run = dict(sorted(scaled_values(rows, measure)[policy].items()))
    values = np.array(list(by_run.values()))
    if measure.summed:
        weights = _weights(rows, [case for case, _ in by_run])
        figures = np.array(_ratio_of_sums(weights * np.exp(values), weights))
    else:
        figures = np.array([values.mean(), *bootstrap_interval(values)])
    return Mean(
        *(np.exp(figures) - measure.shift if measure.scale == "ratio" else figures).tolist()
    )


def compare(rows: Sequence[Row], policy: str, baseline: str, measure: Measure) -> Comparison:
    """Compare two policies on the cases and seeds that both ran."""
    pairs = by_case(rows, policy, baseline, measure)
    rows = [row for row in rows if row["case"] in pairs]
    own, theirs = np.array(list(pairs.values())).T
    differences = own if measure.head_to_head else own - theirs
    if measure.summed:
        weights = _weights(rows, list(pairs))
        estimate, low, high = _ratio_of_sums(weights * np.exp(own), weights * np.exp(theirs))
    else:
        estimate, (low, high) = differences.mean(), bootstrap_interval(differences)
    lost_by = np.array(list(regrets(pairs, measure).values()))
    unscale = np.exp if measure.scale == "ratio" else float
    outcome: Literal["better", "worse", "no different", "too few cases"] = "no different"
    if len(differences) < LEAST_CASES:
        outcome = "too few cases"
    elif high < 0 or low > 0:
        outcome = "better" if (low > 0) == measure.higher_is_better else "worse"
    return Comparison(
        cases=len(differences),
        estimate=float(unscale(estimate)),
        low=float(unscale(low)),
        high=float(unscale(high)),
        wins=int((lost_by < 0).sum()),
        losses=int((lost_by > 0).sum()),
        worst_case=list(pairs)[lost_by.argmax()],
        worst=float(unscale(differences[lost_by.argmax()])),
        unfinished=sum(not row["finished"] for row in rows if row["policy"] == policy),
        baseline_unfinished=sum(not row["finished"] for row in rows if row["policy"] == baseline),
        outcome=outcome,
    )


def by_case(rows: Sequence[Row], policy: str, baseline: str, measure: Measure) -> Pairs:
    """Return both sides' `scaled_values`. A case's seeds are no independent evidence."""
    met = {row["case"] for row in rows if row["policy"] == baseline}
    rows = [row for row in rows if row["policy"] in (policy, baseline) and row["case"] in met]
    values, seeds = scaled_values(rows, measure), defaultdict(list)
    for (case, seed), value in sorted(values[policy].items()):
        seeds[case].append((value, values[baseline][case, seed]))
    return {case: np.mean(pairs, 0).tolist() for case, pairs in seeds.items()}


def regrets(pairs: Pairs, measure: Measure) -> dict[str, float]:
    """Return by how much the policy lost each case. A win is below 0."""
    sign = -1 if measure.higher_is_better else 1
    return {
        case: sign * (own if measure.head_to_head else own - theirs)
        for case, (own, theirs) in pairs.items()
    }


def scaled_values(rows: Sequence[Row], measure: Measure) -> dict[str, dict[tuple[str, int], float]]:
    """Map policy, then case and seed, to the measure: its logarithm if ratios are wanted.

    A run with no value, such as a crashed one, counts as the worst value in the rows. A run
    that was cut short never counts as less work than another's on the same case.
    """
    require(
        all(measure.column in row for row in rows if row["finished"]),
        f"the task's objective is {measure.column!r}, but its scores hold no such value",
    )
    values = np.array([row.get(measure.column) for row in rows], dtype=float)
    known = values[np.isfinite(values)]
    worst = (known.min() if measure.higher_is_better else known.max()) if len(known) else 1.0
    values = np.where(np.isfinite(values), values, worst)
    if measure.counts_work:
        most: dict[tuple[str, int], float] = defaultdict(float)
        for row, value in zip(rows, values.tolist(), strict=True):
            most[row["case"], row["seed"]] = max(most[row["case"], row["seed"]], value)
        finished = [row["finished"] for row in rows]
        values = np.where(finished, values, [most[row["case"], row["seed"]] for row in rows])
    if measure.scale == "ratio":
        values = np.log(np.maximum(values + measure.shift, 1e-12))
    result: dict[str, dict[tuple[str, int], float]] = defaultdict(dict)
    for row, value in zip(rows, values.tolist(), strict=True):
        result[row["policy"]][row["case"], row["seed"]] = value
    return result


def bootstrap_interval(differences: np.ndarray) -> tuple[float, float]:
    """Return a 95% interval for the mean. The same values always give the same interval."""
    return _interval(len(differences), lambda cases: differences[cases].mean(-1))


def student_interval(values: np.ndarray) -> tuple[float, float]:
    """Return a 95% interval for the mean of two or more values, too few to be resampled."""
    freedom = len(values) - 1
    quantile = _STUDENT.get(freedom) or 1.96 * _beyond_normal(freedom)
    margin = quantile * values.std(ddof=1) / len(values) ** 0.5
    return float(values.mean() - margin), float(values.mean() + margin)


def _beyond_normal(freedom: int) -> float:
    """Return t's quantile over the normal one, by the first terms of its expansion."""
    return 1 + 1.21 / freedom + 1.44 / freedom**2


def _ratio_of_sums(above: np.ndarray, below: np.ndarray) -> tuple[float, float, float]:
    """Return the logarithms of the ratio and of its interval."""

    def statistic(cases: np.ndarray) -> np.ndarray:
        return np.log(above[cases].sum(-1) / below[cases].sum(-1))

    return float(statistic(np.arange(len(above)))), *_interval(len(above), statistic)


def _weights(rows: Sequence[Row], cases: list[str]) -> np.ndarray:
    known = {row["case"]: row["weight"] for row in rows if "weight" in row}  # a crash has none
    return np.array([known.get(case, 1) for case in cases], dtype=float)


def _interval(count: int, statistic: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    draws = (rng.integers(count, size=(_RESAMPLES // 10, count)) for _ in range(10))  # for memory
    means = np.concatenate([statistic(draw) for draw in draws])
    # Resampling understates the spread of a few cases, so it is widened as Student's t would be.
    freedom = max(count - 1, 1)
    widening = (count / freedom) ** 0.5 * _beyond_normal(freedom)
    centre = statistic(np.arange(count))
    low, high = centre + widening * (np.quantile(means, [0.025, 0.975]) - centre)
    return float(low), float(high)


def format_estimate(comparison: Comparison, measure: Measure) -> str:
    """Write an estimate with its interval."""
    spec = number_format(measure.scale)
    return f"{comparison.estimate:{spec}} ({comparison.low:{spec}} to {comparison.high:{spec}})"


def verdict(comparison: Comparison, measure: Measure, policy: str, baseline: str) -> str:
    """Say in one sentence whether the policy is better, worse, no different, or too few to tell."""
    claim = {
        "better": f"{policy} is better than {baseline}",
        "worse": f"{policy} is worse than {baseline}",
        "no different": f"{policy} is no different from {baseline}, as far as these cases show",
        "too few cases": f"there are too few cases to tell {policy} from {baseline}",
    }[comparison.outcome]
    sentence = (
        f"{claim[0].upper()}{claim[1:]}: {measure.label} {measure.scale} "
        f"{format_estimate(comparison, measure).replace('(', '(95% interval ')} "
        f"over {comparison.cases} cases, with {comparison.wins} won and {comparison.losses} lost"
    )
    if comparison.unfinished or comparison.baseline_unfinished:
        sentence += (
            f"; {comparison.unfinished} of its runs did not finish, "
            f"against {comparison.baseline_unfinished}"
        )
    return sentence + "."
