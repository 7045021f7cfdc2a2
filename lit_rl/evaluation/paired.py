"""Paired statistics, and the one sentence that they support."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lit_rl.errors import require
from lit_rl.evaluation.intervals import (
    Interval,
    bounded_interval,
    log_ratio_of_sums,
    mean_with_interval,
    t_quantile,
)
from lit_rl.evaluation.tables import format_interval, number_format
from lit_rl.task import LEARNED, Measure, Row
from lit_rl.verdict import Comparison, Outcome

LEAST_CASES = 6  # with fewer, even winning every case has a two-sided p above 0.05
TRAJECTORY = "trajectory_hash"  # in a row, if cases of different names can go just alike
Pairs = dict[str, list[float]]  # by case, the policy's value and the baseline's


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
        figures = np.array(log_ratio_of_sums(weights * np.exp(values), weights))
    else:
        first, alike = _first_alike(rows), defaultdict(list)
        for run, value in zip(runs, values, strict=True):
            alike[first.get(run[0], run)].append(value)
        values, counts = np.array([(np.mean(one), len(one)) for one in alike.values()]).T
        figures = np.array(mean_with_interval(values, counts, measure.bounds))
    if measure.scale == "ratio":
        figures = (np.exp(figures) - measure.shift).round(15)
    return Mean(*figures.tolist()) if len(values) > 1 else Mean(float(figures[0]))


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
        failed = unfinished, baseline_unfinished
        return Comparison(0, None, None, None, 0, 0, None, None, *failed, "no verdict", len(met))
    own, theirs = np.array(list(pairs.values())).T
    differences = own if measure.head_to_head else own - theirs
    times_met = Counter(_first_alike(rows).values())
    counts = np.array([times_met[case] or 1 for case in pairs])
    if measure.summed:
        weights = counts * _weights(rows, list(pairs))
        estimate, low, high = log_ratio_of_sums(weights * np.exp(own), weights * np.exp(theirs))
    else:
        estimate, low, high = mean_with_interval(differences, counts, measure.bounds)
    lost_by = np.array(list(regrets(pairs, measure).values()))
    unscale = np.exp if measure.scale == "ratio" else float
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
        outcome=outcome_of((low, high), len(pairs), measure.higher_is_better),
        left_out=len(met) - int(counts.sum()),
        repeats=int(counts.sum()) - len(pairs),
    )


def outcome_of(
    interval: Interval, cases: int, higher_is_better: bool, least_cases: int = LEAST_CASES
) -> Outcome:
    """Decide whether there is a gain, by the 95% interval of a difference or of a log ratio."""
    low, high = interval
    if cases < least_cases:
        return "too few cases"
    if high < 0 or low > 0:
        return "better" if (low > 0) == higher_is_better else "worse"
    return "no different"


def by_case(rows: Sequence[Row], policy: str, baseline: str, measure: Measure) -> Pairs:
    """Return both sides' `scaled_values`. A case's seeds, and its repeats, are averaged.

    A run for which the baseline has no value is left out, since any stand-in could flatter the
    policy. A failed game stays, as the policy's failure. If no run is whole, there are no pairs.
    """
    met = {row["case"] for row in rows if row["policy"] == baseline}
    first = _first_alike(rows)
    rows = [row for row in rows if row["policy"] in (policy, baseline) and row["case"] in met]
    values, seeds = scaled_values(rows, measure), defaultdict(list)
    valued = _valued(rows, baseline, measure)
    if not valued & _valued(rows, policy, measure):
        return {}
    for (case, seed), value in sorted(values[policy].items()):
        if measure.head_to_head or (case, seed) in valued:
            seeds[first.get(case, case)].append((value, values[baseline][case, seed]))
    return {case: np.mean(pairs, 0).tolist() for case, pairs in seeds.items()}


def _first_alike(rows: Sequence[Row]) -> dict[str, str]:
    """Map each case to the first with its trajectory: the policy's, as a baseline may be random."""
    own = {r["case"]: r[TRAJECTORY] for r in rows if r["policy"] == LEARNED and TRAJECTORY in r}
    first = {own[case]: case for case in sorted(own, reverse=True)}
    return {case: first[trajectory] for case, trajectory in own.items()}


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


def student_interval(values: np.ndarray, bounds: Interval | None = None) -> Interval:
    """Return a 95% interval for the mean of two or more values, too few to be resampled."""
    if bounds is not None and not np.ptp(values):
        return bounded_interval(values, np.ones(len(values)), bounds)
    margin = t_quantile(len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5
    least, most = bounds or (-math.inf, math.inf)
    return max(float(values.mean() - margin), least), min(float(values.mean() + margin), most)


def _weights(rows: Sequence[Row], cases: list[str]) -> np.ndarray:
    known = {row["case"]: row["weight"] for row in rows if "weight" in row}  # a crash has none
    return np.array([known.get(case, 1) for case in cases], dtype=float)


def format_estimate(comparison: Comparison, measure: Measure) -> str:
    """Write an estimate with its interval, and how many cases were distinct if not all were."""
    if comparison.estimate is None:
        return "unknown"
    estimate = f"{comparison.estimate:{number_format(measure.scale)}}"
    notes = [format_interval(comparison.low, comparison.high, measure.scale)]
    if comparison.repeats:
        notes.append(f"{comparison.cases} of {comparison.cases + comparison.repeats} distinct")
    return f"{estimate} ({', '.join(filter(None, notes))})" if any(notes) else estimate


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
    figures = format_estimate(replace(comparison, repeats=0), measure)
    cases = "distinct " * bool(comparison.repeats) + ("case" if comparison.cases == 1 else "cases")
    sentence = (
        f"{claim[0].upper()}{claim[1:]}: {measure.label} {measure.scale} "
        f"{figures.replace('(', '(95% interval ')} "
        f"over {comparison.cases} {cases}, with {comparison.wins} won and {comparison.losses} lost"
    )
    if comparison.repeats:
        sentence += f"; {comparison.repeats} more repeated those, and equal episodes count once"
    if (comparison.unfinished or comparison.baseline_unfinished) and not measure.anytime:
        sentence += (
            f"; {comparison.unfinished} of its runs did not finish, "
            f"against {comparison.baseline_unfinished}"
        )
    if comparison.left_out:
        sentence += f"; {comparison.left_out} more are left out, as the baseline gave no result"
    return sentence + "."
