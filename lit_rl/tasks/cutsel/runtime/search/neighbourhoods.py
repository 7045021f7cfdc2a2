"""Which integer variables to free around an incumbent.

Most kinds give the I integer variables scores, and those with the lowest are freed.
"""

import math
import re
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from lit_rl.tasks.cutsel.runtime.matrix import Matrix

_SCORED = ("random", "graph", "rows", "support", "core", "rins", "crossover", "window", "slices")
KINDS = (*_SCORED, "rens", "local_branching")
_WALK_STEPS = 4


class Neighbourhood(NamedTuple):
    """The points that agree with a centre on some variables."""

    centre: np.ndarray  # [N]
    fixed: np.ndarray  # indices
    radius: int | None = None  # the most binaries that may differ from the centre


class Neighbourhoods:
    """Makes those of each of the `KINDS`. The points that its methods take are [N].

    Attributes:
        relaxation: The integer variables' values [I] in the tree's latest LP.
        reduced_costs: The sizes of their reduced costs [I] there.
        earlier: Their values [I] in earlier incumbents.
    """

    def __init__(self, matrix: Matrix, names: Sequence[str], rng: np.random.Generator) -> None:
        self.integers = np.flatnonzero(matrix.is_integer & (matrix.lower < matrix.upper))
        self.relaxation: np.ndarray | None = None
        self.reduced_costs = np.zeros(len(self.integers))
        self.earlier: list[np.ndarray] = []
        self._matrix, self._rng = matrix, rng
        self._indices = name_indices([names[place] for place in self.integers.tolist()])
        self._lengths = np.bincount(matrix.rows, minlength=len(matrix.lhs))  # [M]
        self._degrees = np.bincount(matrix.columns, minlength=len(names))  # [N]
        self._integer_entries = np.flatnonzero(matrix.is_integer[matrix.columns])

    def twin(self, rng: np.random.Generator) -> "Neighbourhoods":
        """Make a copy that draws its own numbers."""
        (twin := copy(self))._rng = rng
        return twin

    def available(self, has_incumbent: bool) -> list[str]:
        """Name the kinds that have what they need."""
        needs = {
            "rows": self._integer_entries.size > 0,
            "core": self.relaxation is not None,
            "rins": self.relaxation is not None,
            "rens": self.relaxation is not None,
            "crossover": bool(self.earlier),
            "window": self._indices.size > 0,
            "slices": self._indices.size > 0,
            "local_branching": self._matrix.is_binary.any(),
        }
        kinds = KINDS if has_incumbent else ["rens"]
        return [kind for kind in kinds if needs.get(kind, True) and self.integers.size]

    def around(self, kind: str, point: np.ndarray, size: int) -> Neighbourhood:
        """Return one that frees about `size` integer variables."""
        if kind == "local_branching":  # Fischetti and Lodi, 2003
            return Neighbourhood(point, self.integers[:0], math.isqrt(size))
        if kind == "rens":
            return self._around_relaxation(point, size)
        order = np.lexsort([self.random(point), getattr(self, kind)(point)])
        return Neighbourhood(point, self.integers[order[size:]])

    def random(self, point: np.ndarray) -> np.ndarray:
        """Any."""
        return self._rng.random(len(self.integers))

    def graph(self, point: np.ndarray) -> np.ndarray:
        """Those where a short random walk through the matrix ends, from two that are on."""
        return self._walk(self.integers[np.argsort(self.random(point) - self._is_on(point))[:2]])

    def rows(self, point: np.ndarray) -> np.ndarray:
        """Whole rows of like length, which are mostly constraints of one family."""
        rows = self._matrix.rows[self._integer_entries]
        unlikeness = abs(np.log2(self._lengths.clip(1) / self._lengths[self._rng.choice(rows)]))
        ranks = unlikeness.round() + self._rng.random(len(unlikeness))  # [M]
        scores = np.full(len(point), np.inf)
        np.minimum.at(scores, self._matrix.columns[self._integer_entries], ranks[rows])
        return scores[self.integers]

    def support(self, point: np.ndarray) -> np.ndarray:
        """Some that are on, and as many of the cheaper ones that could replace them."""
        is_on, cost = self._is_on(point), self._matrix.cost[self.integers]
        cheapness = np.argsort(np.lexsort([self.random(point), cost]))
        ranks = np.where(is_on, is_on.sum(), 2 * cheapness + 1)
        return ranks * self.random(point)

    def core(self, point: np.ndarray) -> np.ndarray:
        """Those of small reduced cost, and those on which the LP disagrees with the incumbent."""
        agrees = abs(self.relaxation - point[self.integers]) < 1e-6
        return np.where(agrees, self.reduced_costs * (1 + self.random(point)), -1)

    def rins(self, point: np.ndarray) -> np.ndarray:
        """Those on which the LP disagrees with the incumbent (Danna et al., 2005)."""
        return -abs(self.relaxation - point[self.integers]).round(6) * self.random(point)

    def crossover(self, point: np.ndarray) -> np.ndarray:
        """Those on which an earlier incumbent disagrees with it (Rothberg, 2007)."""
        return self.earlier[self._rng.integers(len(self.earlier))] == point[self.integers]

    def window(self, point: np.ndarray) -> np.ndarray:
        """Those with one index in a range, such as some hours on end."""
        index = self._rng.choice(self._indices)
        return abs(index - self._rng.choice(index[np.isfinite(index)]))

    def slices(self, point: np.ndarray) -> np.ndarray:
        """Those with one index in a random set, such as all of a few machines."""
        values, places = np.unique(self._rng.choice(self._indices), return_inverse=True)
        return self._rng.random(len(values))[places]

    def _around_relaxation(self, point: np.ndarray, size: int) -> Neighbourhood:
        """Fix the LP's integral values (Berthold, 2014), but for some near the fractional ones."""
        assert self.relaxation is not None
        centre = point.copy()
        centre[self.integers] = self.relaxation.round()
        is_fractional = abs(self.relaxation - centre[self.integers]) > 1e-6
        scores = np.where(is_fractional, -np.inf, self._walk(self.integers[is_fractional]))
        return Neighbourhood(
            centre, self.integers[np.argsort(scores)[is_fractional.sum() + size :]]
        )

    def _walk(self, starts: np.ndarray) -> np.ndarray:
        rows, columns = self._matrix.rows, self._matrix.columns
        mass = np.bincount(starts, minlength=len(self._degrees)).astype(float)
        for _ in range(_WALK_STEPS):
            in_rows = np.bincount(rows, (mass / self._degrees.clip(1))[columns], len(self._lengths))
            mass += np.bincount(columns, (in_rows / self._lengths.clip(1))[rows], len(mass))
        return -mass[self.integers] * (1 + self.random(mass))

    def _is_on(self, point: np.ndarray) -> np.ndarray:
        return point[self.integers] > self._matrix.lower[self.integers]


def name_indices(names: Sequence[str]) -> np.ndarray:  # [places, names]
    """Return the numbers in names such as `u(7_13)`, by place. Where there is none it is inf.

    A place counts if most names have it, and it parts them into several groups.
    """
    numbers = [re.findall(r"\d{1,9}", name) for name in names]
    table = np.full((max(map(len, numbers), default=0), len(names)), np.inf)
    for column, own in zip(table.T, numbers, strict=True):
        column[: len(own)] = own
    return table[[np.isfinite(index).mean() > 0.5 and len(set(index)) > 2 for index in table]]
