"""Finding the best of several baselines without running each on every case."""

from collections.abc import Sequence

import numpy as np

from lit_rl.evaluation.paired import LEAST_CASES, scaled_values
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Case, Contender, Measure, Row

_HEAT = 4  # cases between eliminations
_STANDARD_ERRORS = 2.5


def race(
    runner: Runner, contenders: Sequence[Contender], cases: Sequence[Case], measure: Measure
) -> Contender:
    """Return the contender with the best mean.

    A contender leaves only once it is clearly behind the leader on the same cases.
    """
    alive, rows = list(contenders), list[Row]()
    cases = sorted(cases, key=lambda case: case.seed)  # or early heats could be one instance's
    for start in range(0, len(cases), _HEAT):
        rows += runner.rows(alive, cases[start : start + _HEAT], measure)
        values = scaled_values(rows, measure)
        costs = np.array([[v for _, v in sorted(values[c.name].items())] for c in alive])
        costs *= -1 if measure.higher_is_better else 1  # [contenders, cases]
        leader, count = costs.mean(1).argmin(), costs.shape[1]
        best = alive[leader]
        if count >= LEAST_CASES:
            behind = costs - costs[leader]
            margin = _STANDARD_ERRORS * behind.std(1, ddof=1) / count**0.5
            alive = [c for c, out in zip(alive, behind.mean(1) > margin, strict=True) if not out]
        if len(alive) == 1:
            break
    return best
