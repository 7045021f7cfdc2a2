"""Paired statistics, and the one sentence that they support."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from lit_rl.errors import require
from lit_rl.evaluation.tables import format_interval, number_format
from lit_rl.task import LEARNED, Measure, Row

LEAST_CASES = 6  # with fewer, even winning every case has a two-sided p above 0.05
_RESAMPLES = 5000
_MOST_DRAWS = 2_000_000  # of cases in memory at once
_NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)
Pairs = dict[str, list[float]]  # by case, the policy's value and the baseline's
Outcome = Literal["better", "worse", "no different", "too few cases", "no verdict"]


@dataclass(frozen=True)
class Comparison:
    """A policy against a baseline: a ratio of geometric means or of sums, or a mean difference."""

    cases: int
    estimate: float | None  # None if no case has a value for both sides
    low: float | None  # the 95% bootstrap interval, which takes two cases
    high: float | None
    wins: int
    losses: int
    worst_case: str | None
    worst: float | None
    unfinished: int  # runs of the policy that hit a limit or crashed
    baseline_unfinished: int
    outcome: Outcome
    left_out: int  # cases, beyond `cases`, that gave nothing to compare


@dataclass(frozen=True)
class Mean:
    """One policy's own mean, of the kind that its measure compares, with its 95% interval."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None


def has_value(row: Row, measure: Measure) -> bool:
    """Whether a run gave the measure. One that crashed, hung or failed does not."""
    return row.get(measure.column) is not None and math.isfinite(row[measure.column])


def mean_of(rows: Sequence[Row], policy: str, measure: Measure) -> Mean:
    """Average a policy's rows. Its failures count as the worst, and a baseline's are left out."""
    by_run, valued = scaled_values(rows, measure)[policy], _valued(rows, policy, measure)
    if not valued:
        return Mean()
    runs = sorted(by_run if policy == LEARNED else valued)
    values = np.array([by_run[run] for run in runs])
    if measure.summed:
        weights = _weights(rows, [case for case, _ in runs])
        figures = np.array(_ratio_of_sums(weights * np.exp(values), weights))
    else:
        figures = np.array([values.mean(), *bootstrap_interval(values)])
    if measure.scale == "ratio":
        figures = np.exp(figures) - measure.shift
    return Mean(*figures.tolist()) if len(runs) > 1 else Mean(float(figures[0]))


def compare(rows: Sequence[Row], policy: str, baseline: str, measure: Measure) -> Comparison:
    """Compare two policies on the cases and seeds that both ran."""
    pairs = by_case(rows, policy, baseline, measure)
    met = {row["case"] for row in rows if row["policy"] == baseline}
    rows = [row for row in rows if row["case"] in met]
    unfinished, baseline_unfinished = (
        sum(not row["finished"] for row in rows if row["policy"] == name)
        for name in (policy, baseline)
    )
    if not pairs:
        counts = unfinished, baseline_unfinished
        return Comparison(0, None, None, None, 0, 0, None, None, *counts, "no verdict", len(met))
    own, theirs = np.array(list(pairs.values())).T
    differences = own if measure.head_to_head else own - theirs
    if measure.summed:
        weights = _weights(rows, list(pairs))
        estimate, low, high = _ratio_of_sums(weights * np.exp(own), weights * np.exp(theirs))
    else:
        estimate, (low, high) = differences.mean(), bootstrap_interval(differences)
    lost_by = np.array(list(regrets(pairs, measure).values()))
    unscale = np.exp if measure.scale == "ratio" else float
    outcome: Outcome = "no different"
    if len(pairs) < LEAST_CASES:
        outcome = "too few cases"
    elif high < 0 or low > 0:
        outcome = "better" if (low > 0) == measure.higher_is_better else "worse"
    return Comparison(
        cases=len(pairs),
        estimate=float(unscale(estimate)),
        low=float(unscale(low)) if len(pairs) > 1 else None,
        high=float(unscale(high)) if len(pairs) > 1 else None,
        wins=int((lost_by < 0).sum()),
        losses=int((lost_by > 0).sum()),
        worst_case=list(pairs)[lost_by.argmax()],
        worst=float(unscale(differences[lost_by.argmax()])),
        unfinished=unfinished,
        baseline_unfinished=baseline_unfinished,
        outcome=outcome,
        left_out=len(met) - len(pairs),
    )


def by_case(rows: Sequence[Row], policy: str, baseline: str, measure: Measure) -> Pairs:
    """Return both sides' `scaled_values`. A case's seeds are no independent evidence.

    A run for which the baseline has no value is left out, since any stand-in could flatter the
    policy. A failed game stays, as the policy's failure. If no run is whole, there are no pairs.
    """
    met = {row["case"] for row in rows if row["policy"] == baseline}
    rows = [row for row in rows if row["policy"] in (policy, baseline) and row["case"] in met]
    values, seeds = scaled_values(rows, measure), defaultdict(list)
    valued = _valued(rows, baseline, measure)
    if not valued & _valued(rows, policy, measure):
        return {}
    for (case, seed), value in sorted(values[policy].items()):
        if measure.head_to_head or (case, seed) in valued:
            seeds[case].append((value, values[baseline][case, seed]))
    return {case: np.mean(pairs, 0).tolist() for case, pairs in seeds.items()}


def _valued(rows: Sequence[Row], policy: str, measure: Measure) -> set[tuple[str, int]]:
    return {(r["case"], r["seed"]) for r in rows if r["policy"] == policy and has_value(r, measure)}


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
            if has_value(row, measure):
                most[row["case"], row["seed"]] = max(most[row["case"], row["seed"]], value)
        raised = np.maximum(values, [most[row["case"], row["seed"]] for row in rows])
        values = np.where([row["finished"] for row in rows], values, raised)
    if measure.scale == "ratio":
        values = np.log(np.maximum(values + measure.shift, 1e-12))
    result: dict[str, dict[tuple[str, int], float]] = defaultdict(dict)
    for row, value in zip(rows, values.tolist(), strict=True):
        result[row["policy"]][row["case"], row["seed"]] = value
    return result


def bootstrap_interval(differences: np.ndarray) -> tuple[float, float]:
    """Return a 95% interval for the mean. The same values always give the same interval."""
    return _bootstrap(np.mean, differences)


def student_interval(values: np.ndarray) -> tuple[float, float]:
    """Return a 95% interval for the mean of two or more values, too few to be resampled."""
    margin = _t_quantile(len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5
    return float(values.mean() - margin), float(values.mean() + margin)


def _t_quantile(freedom: int) -> float:
    from scipy.special import stdtrit  # late, as is all of SciPy: no worker needs it

    return float(stdtrit(freedom, 0.975))


def _ratio_of_sums(above: np.ndarray, below: np.ndarray) -> tuple[float, float, float]:
    """Return the logarithms of the ratio and of its interval."""

    def log_ratio(above: np.ndarray, below: np.ndarray, axis: int) -> np.ndarray:
        return np.log(above.sum(axis) / below.sum(axis))

    return float(log_ratio(above, below, -1)), *_bootstrap(log_ratio, above, below)


def _weights(rows: Sequence[Row], cases: list[str]) -> np.ndarray:
    known = {row["case"]: row["weight"] for row in rows if "weight" in row}  # a crash has none
    return np.array([known.get(case, 1) for case in cases], dtype=float)


def _bootstrap(statistic: Callable[..., Any], *samples: np.ndarray) -> tuple[float, float]:
    """Return the percentile interval of a statistic of paired samples, each with a value a case."""
    count, centre = len(samples[0]), float(statistic(*samples, axis=-1))
    if count == 1:
        return centre, centre
    from scipy.stats import bootstrap  # late: it takes most of a second, unless Lightning has it

    low, high = bootstrap(
        samples,
        statistic,
        n_resamples=_RESAMPLES,
        batch=max(1, _MOST_DRAWS // count),
        vectorized=True,
        paired=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    # Resampling understates the spread of a few cases, so it is widened as Student's t would be.
    widening = (count / (count - 1)) ** 0.5 * _t_quantile(count - 1) / _NORMAL_QUANTILE
    return float(centre + widening * (low - centre)), float(centre + widening * (high - centre))


def format_estimate(comparison: Comparison, measure: Measure) -> str:
    """Write an estimate with its interval."""
    if comparison.estimate is None:
        return "unknown"
    estimate = f"{comparison.estimate:{number_format(measure.scale)}}"
    interval = format_interval(comparison.low, comparison.high, measure.scale)
    return f"{estimate} ({interval})" if interval else estimate


def verdict(comparison: Comparison, measure: Measure, policy: str, baseline: str) -> str:
    """Say in one sentence whether the policy is better, worse, no different, or too few to tell."""
    if comparison.outcome == "no verdict":
        return (
            f"There is no verdict on {policy} against {baseline}: none of {comparison.left_out} "
            f"cases gave a result for both; {comparison.unfinished} of its runs did not finish, "
            f"against {comparison.baseline_unfinished}."
        )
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
    if comparison.left_out:
        sentence += f"; {comparison.left_out} more are left out, as the baseline gave no result"
    return sentence + "."
