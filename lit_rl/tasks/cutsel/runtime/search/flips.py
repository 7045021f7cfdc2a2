"""Local search with no LP, for covering and packing: it flips one binary at a time.

Rows that stay broken gain weight, which leads it out of local optima (Cai et al., 2013; Gao et
al., 2015). Shapes: N variables, M rows of the form `a @ x <= b`.
"""

import time
from collections.abc import Callable

import numpy as np

from lit_rl.tasks.cutsel.runtime.matrix import Matrix

_TOLERANCE = 1e-9
_TABU = 2, 12  # the range of flips for which a variable is not flipped back
_PATIENCE, _LEAST_PATIENCE = 2, 200  # flips with no gain for each variable, and in all
_WATCH = 1024  # flips between questions to the parent


def can_flip(matrix: Matrix) -> bool:
    """Whether single flips lead from one solution to another. An equation would need two."""
    is_ranged = np.isfinite(matrix.lhs) & np.isfinite(matrix.rhs)
    return bool(matrix.is_binary[matrix.lower < matrix.upper].all() and not is_ranged.any())


class Flips:
    """Keeps the cost below the incumbent's and mends rows, until none is broken."""

    def __init__(
        self, matrix: Matrix, rng: np.random.Generator, goes_on: Callable[[], bool]
    ) -> None:
        self._rng, self._goes_on, self._cost = rng, goes_on, matrix.cost
        self._is_fixed = matrix.lower == matrix.upper
        rows, columns, count = matrix.rows, matrix.columns, len(matrix.lhs)
        largest = np.full(count, _TOLERANCE)
        np.maximum.at(largest, rows, abs(matrix.values))
        scales = np.where(np.isfinite(matrix.lhs), -1, 1) / largest  # so no entry is beyond 1
        self._sides = np.where(np.isfinite(matrix.lhs), matrix.lhs, matrix.rhs) * scales
        self._rows, self._columns, self._values = rows, columns, matrix.values * scales[rows]
        self._row_starts = np.searchsorted(rows, np.arange(count + 1))
        by_column = np.argsort(columns, kind="stable")
        self._column_starts = np.searchsorted(columns[by_column], np.arange(len(matrix.cost) + 1))
        self._column_rows, self._column_values = rows[by_column], self._values[by_column]

    def improve(self, point: np.ndarray, limit_s: float) -> np.ndarray | None:  # [N]
        """Return the best point that it finds in this time, if it is better than this one."""
        end, best, aim = time.perf_counter() + limit_s, None, self._cost @ point
        self._start_at(point)
        last = patience = max(_PATIENCE * len(point), _LEAST_PATIENCE)
        while self._flips < last and time.perf_counter() < end:
            if not (self._flips % _WATCH or self._goes_on()):
                break
            if self._objective >= aim - _TOLERANCE * max(abs(aim), 1):
                candidates = np.flatnonzero(self._prices < 0)
            elif (broken := np.flatnonzero(self._slacks < -_TOLERANCE)).size:
                self._weights[broken] += 1
                self._count(broken, np.ones(len(broken)))
                candidates = self._mending(broken[self._rng.integers(len(broken))])
            else:
                best, aim, last = self._point.copy(), self._objective, self._flips + patience
                continue
            if not candidates.size:
                break
            self._flip(self._best_of(candidates))
        return best

    def _start_at(self, point: np.ndarray) -> None:
        self._point, self._objective, self._flips = point.copy(), self._cost @ point, 0
        self._steps = np.where(self._is_fixed, 0, 1 - 2 * point)  # [N] what a flip adds
        self._prices = self._cost * self._steps  # [N] and to the cost
        activity = np.bincount(self._rows, self._values * point[self._columns], len(self._sides))
        self._slacks, self._weights = self._sides - activity, np.ones(len(activity))
        self._open_at = -self._rng.random(len(point))  # [N] the flip at which its tabu ends
        self._gains = np.zeros(len(point))  # [N] the weighted violation that a flip takes away
        tight = np.flatnonzero(self._slacks < 1)
        self._count(tight, self._weights[tight])

    def _mending(self, row: int) -> np.ndarray:
        entries = slice(*self._row_starts[row : row + 2])
        columns = self._columns[entries]
        return columns[self._values[entries] * self._steps[columns] < 0]

    def _best_of(self, columns: np.ndarray) -> int:
        """Go by the gain for each unit of cost, and then by the time since the last flip."""
        is_open = self._open_at[columns] <= self._flips
        columns = columns[is_open] if is_open.any() else columns
        ratios = self._gains[columns] / abs(self._prices[columns]).clip(_TOLERANCE)
        ties = columns[ratios >= ratios.max() - _TOLERANCE]
        return ties[self._open_at[ties].argmin()]

    def _flip(self, column: int) -> None:
        entries = slice(*self._column_starts[column : column + 2])
        rows = self._column_rows[entries]
        changes = self._column_values[entries] * self._steps[column]
        tight = rows[self._slacks[rows] - changes.clip(0) < 1]  # no flip can break the others
        self._count(tight, -self._weights[tight])
        self._slacks[rows] -= changes
        self._point[column] += self._steps[column]
        self._objective += self._prices[column]
        self._steps[column] *= -1
        self._prices[column] *= -1
        self._count(tight, self._weights[tight])
        self._flips += 1
        self._open_at[column] = self._flips + self._rng.integers(*_TABU)

    def _count(self, rows: np.ndarray, weights: np.ndarray) -> None:  # [R] indices, [R]
        """Add these rows' part to the gains."""
        starts = self._row_starts[rows]
        lengths = self._row_starts[rows + 1] - starts
        entries = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
        columns, slacks = self._columns[entries], np.repeat(self._slacks[rows], lengths)
        after = slacks - self._values[entries] * self._steps[columns]
        parts = np.repeat(weights, lengths) * (np.minimum(after, 0) - np.minimum(slacks, 0))
        np.add.at(self._gains, columns, parts)
