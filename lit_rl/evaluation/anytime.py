"""Runs that improve a solution until a deadline, judged by the best that any of them found.

Such a row holds `deadline_s`, and under `incumbents` each new solution's seconds and cost.
The primal gap and its integral are those of Berthold, "Measuring the impact of primal
heuristics", 2013.
"""

from collections.abc import Iterable

import numpy as np

from lit_rl.task import Row

INCUMBENTS = "incumbents"
_ROUNDING = 1e-6  # solvers' tolerances make equal solutions differ by this much


def add_primal_measures(scores: Iterable[Row]) -> None:
    """Give the runs of one case their `primal_gap` and `primal_integral`."""
    rows = [row for row in scores if INCUMBENTS in row]
    best = min((cost for row in rows for _, cost in row[INCUMBENTS]), default=0.0)
    for row in rows:
        row["best_cost"] = best
        row["primal_gap"] = float(gaps_at(row, best, np.array(np.inf)))
        row["primal_integral"] = primal_integral(row, best)
        if row.get("finished") and not row[INCUMBENTS]:  # it has proved that there is none
            row["primal_gap"] = 0.0


def primal_gaps(costs: np.ndarray, best: float) -> np.ndarray:
    """Return gaps from 0 to 1, which is that of an infinite cost or one of the other sign."""
    costs = costs.clip(-1e30, 1e30)
    gaps = abs(costs - best) / np.maximum(abs(costs), max(abs(best), _ROUNDING))
    return np.where(gaps < _ROUNDING, 0, gaps.clip(max=1))


def gaps_at(row: Row, best: float, seconds: np.ndarray) -> np.ndarray:
    """Return a run's primal gap at each of these times."""
    times, costs = np.array([(0, np.inf), *row[INCUMBENTS]]).T
    return primal_gaps(costs, best)[np.searchsorted(times, seconds, "right") - 1]


def primal_integral(row: Row, best: float) -> float:
    """Return the area under the gap, up to the deadline, in seconds."""
    times = np.array([0, *(seconds for seconds, _ in row[INCUMBENTS]), np.inf])
    times = times.clip(max=row["deadline_s"])
    return float(np.diff(times) @ gaps_at(row, best, times[:-1]))


def seconds_to_match(row: Row, other: Row) -> float | None:
    """Return when a run first had a solution as good as another's last, if it ever did."""
    last = other[INCUMBENTS][-1][1] if other[INCUMBENTS] else np.inf
    aim = last + _ROUNDING * abs(last)
    return next((seconds for seconds, cost in row[INCUMBENTS] if cost <= aim), None)
