"""Finding the best of several baselines without running each on every case."""

import math
from collections.abc import Sequence

import numpy as np

from lit_rl.evaluation.paired import LEAST_CASES, has_value, scaled_values
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Case, Contender, Measure, Row

_HEAT = 4  # cases between eliminations
_STANDARD_ERRORS = 2.5
_LEAST_CAP_S = 0.05


def race(
    runner: Runner,
    contenders: Sequence[Contender],
    cases: Sequence[Case],
    measure: Measure,
    cap: float | None = None,
    survivor: Contender | None = None,
) -> Contender:
    """Return the contender with the best mean.

    A contender leaves only once it is clearly behind the leader on the same cases.

    Args:
        runner: What scores them.
        contenders: The entries, with the likeliest winner first.
        cases: What they are scored on.
        measure: What they are compared by.
        cap: For a measure in seconds: a run is cut short at this many times the leader's.
        survivor: If given, an entry also leaves on its first failure, and this one wins if all do.
    """
    alive, rows, best = list(contenders), list[Row](), contenders[0]
    cases = sorted(cases, key=lambda case: case.seed)  # or early heats could be one instance's
    for start in range(0, len(cases), _HEAT):
        heat = cases[start : start + _HEAT]
        if cap is None:
            rows += runner.rows(alive, heat, measure)
        else:
            rows += _capped_heat(runner, best, alive, heat, measure, cap)
        if survivor is not None:
            alive = _without_failures(alive, rows, measure)
            if not alive:
                return survivor
        values = scaled_values(rows, measure)
        costs = np.array([[v for _, v in sorted(values[c.name].items())] for c in alive])
        costs *= -1 if measure.higher_is_better else 1  # [contenders, cases]
        leader, count = costs.mean(1).argmin(), costs.shape[1]
        best, behind = alive[leader], costs - costs[leader]
        is_out = np.zeros(len(alive), bool)
        if count >= LEAST_CASES:
            is_out = behind.mean(1) > _STANDARD_ERRORS * behind.std(1, ddof=1) / count**0.5
        if cap is not None:
            is_out |= behind.mean(1) > np.log(cap)
        alive = [c for c, out in zip(alive, is_out, strict=True) if not out]
        if len(alive) == 1:
            break
    return best


def _capped_heat(
    runner: Runner,
    leader: Contender,
    alive: list[Contender],
    heat: Sequence[Case],
    measure: Measure,
    cap: float,
) -> list[Row]:
    rows = list(runner.rows([leader], heat, measure))
    taken = {(row["case"], row["seed"]): row[measure.column] for row in rows if row["finished"]}
    capped = [c.within(cap * taken.get((c.name, c.seed), math.inf) + _LEAST_CAP_S) for c in heat]
    if others := [one for one in alive if one is not leader]:
        rows += runner.rows(others, capped, measure)
    for row in rows:
        if not row["finished"] and has_value(row, measure):
            row[measure.column] *= 2  # or a cap would hide a long tail
    return rows


def _without_failures(alive: list[Contender], rows: list[Row], measure: Measure) -> list[Contender]:
    """Drop those that gave no value on a case on which another did."""
    sound = {row["case"] for row in rows if has_value(row, measure)}
    failed = {r["policy"] for r in rows if r["case"] in sound and not has_value(r, measure)}
    return [one for one in alive if one.name not in failed]
