"""A MILP as arrays. Shapes: N variables, M rows, Z nonzeros."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime.problem import is_integer

_PASSES = 3  # of fixing: a binary closes an arc, whose flows then leave rows with one variable
_TOLERANCE, _FEASIBILITY = 1e-9, 1e-6


class Restriction(NamedTuple):
    """What is left of a `Matrix` once some variables are fixed."""

    lower: np.ndarray  # [N] equal to `upper` where a variable is fixed
    upper: np.ndarray  # [N]
    lhs: np.ndarray  # [M] less the fixed variables' part; -inf where it cannot bind
    rhs: np.ndarray  # [M]
    entries: np.ndarray  # the nonzeros of free variables, in order


@dataclass(frozen=True)
class Matrix:
    """Minimise `cost @ x`, with `lhs <= A @ x <= rhs` and `lower <= x <= upper`."""

    cost: np.ndarray  # [N]
    lower: np.ndarray  # [N]
    upper: np.ndarray  # [N]
    is_integer: np.ndarray  # [N] bool
    lhs: np.ndarray  # [M]
    rhs: np.ndarray  # [M]
    rows: np.ndarray  # [Z] ascending
    columns: np.ndarray  # [Z]
    values: np.ndarray  # [Z]

    @classmethod
    def of(cls, model: Model) -> "Matrix | None":
        """Read the original problem, or return None if it has any but linear constraints."""
        variables, constraints = model.getVars(transformed=False), model.getConss(transformed=False)
        if not all(one.isLinear() and not one.isModifiable() for one in constraints):
            return None
        constraints = [one for one in constraints if one.isChecked()]  # the others are mere cuts
        places = {variable.ptr(): place for place, variable in enumerate(variables)}
        terms = [model.getConsVars(one) for one in constraints]
        columns = np.array([places.get(variable.ptr(), -1) for variable in chain(*terms)], int)
        if (columns < 0).any():  # a negated variable
            return None

        def bounds(values: list[float]) -> np.ndarray:
            array = np.array(values, float)
            return np.where(abs(array) < model.infinity(), array, np.copysign(np.inf, array))

        rows = np.repeat(np.arange(len(terms)), [len(row) for row in terms])
        values = np.fromiter(chain.from_iterable(map(model.getConsVals, constraints)), float)
        sign = -1 if model.getObjectiveSense() == "maximize" else 1
        return cls(
            cost=sign * np.array([one.getObj() for one in variables]),
            lower=bounds([one.getLbOriginal() for one in variables]),
            upper=bounds([one.getUbOriginal() for one in variables]),
            is_integer=np.array([is_integer(one) for one in variables], bool),
            lhs=bounds([model.getLhs(one) for one in constraints]),
            rhs=bounds([model.getRhs(one) for one in constraints]),
            rows=rows[values != 0],
            columns=columns[values != 0],
            values=values[values != 0],
        )

    @cached_property
    def is_binary(self) -> np.ndarray:  # [N] bool
        """Which variables are integers from 0 to 1."""
        return self.is_integer & (self.lower == 0) & (self.upper == 1)

    def restricted(self, fixed: np.ndarray, point: np.ndarray) -> Restriction:  # indices, [N]
        """Fix variables as in a solution of the LP. Rows left with one variable become bounds."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[fixed] = upper[fixed] = point[fixed]
        lhs, rhs, entries = self.lhs, self.rhs, np.arange(len(self.rows))
        for passes_left in reversed(range(_PASSES + 1)):
            is_fixed = (lower == upper)[self.columns[entries]]
            constant = self._activity(entries[is_fixed], lower[self.columns[entries[is_fixed]]])
            lhs, rhs, entries = lhs - constant, rhs - constant, entries[~is_fixed]
            lengths = np.bincount(self.rows[entries], minlength=len(lhs))
            is_alone = lengths[self.rows[entries]] == 1
            if not (passes_left and is_alone.any()):
                break
            self._tighten(entries[is_alone], lhs, rhs, lower, upper)
            entries = entries[~is_alone]
        least, most = self._range(entries, lower, upper)
        lhs = np.where((lengths > 0) & (least < lhs - _TOLERANCE), lhs, -np.inf)
        rhs = np.where((lengths > 0) & (most > rhs + _TOLERANCE), rhs, np.inf)
        return Restriction(lower, upper, lhs, rhs, entries)

    def holds(self, point: np.ndarray) -> bool:  # [N]
        """Whether it meets every bound and row, within SCIP's default tolerance."""
        activity = self._activity(np.arange(len(self.rows)), point[self.columns])
        slack = _FEASIBILITY * abs(activity).clip(1)
        is_within = (self.lower <= point + _FEASIBILITY) & (point - _FEASIBILITY <= self.upper)
        is_met = (self.lhs <= activity + slack) & (activity - slack <= self.rhs)
        return bool(is_within.all() and is_met.all())

    def without_conflicts(self, fixed: np.ndarray, point: np.ndarray) -> np.ndarray:  # indices
        """Leave out of `fixed` those that break a bound, or a row whatever the others are."""
        fixed = fixed[(self.lower[fixed] <= point[fixed]) & (point[fixed] <= self.upper[fixed])]
        lower, upper, entries = self.lower.copy(), self.upper.copy(), np.arange(len(self.rows))
        lower[fixed] = upper[fixed] = point[fixed]
        least, most = self._range(entries, lower, upper)
        is_broken = (least > self.rhs + _FEASIBILITY) | (most < self.lhs - _FEASIBILITY)  # [M]
        return fixed[np.isin(fixed, self.columns[is_broken[self.rows]], invert=True, kind="table")]

    def _range(
        self, entries: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:  # [M], [M]
        columns, is_positive = self.columns[entries], self.values[entries] > 0
        least = self._activity(entries, np.where(is_positive, lower[columns], upper[columns]))
        return least, self._activity(entries, np.where(is_positive, upper[columns], lower[columns]))

    def _activity(self, entries: np.ndarray, at: np.ndarray) -> np.ndarray:  # [M]
        return np.bincount(self.rows[entries], self.values[entries] * at, len(self.lhs))

    def _tighten(
        self,
        entries: np.ndarray,
        lhs: np.ndarray,
        rhs: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
    ) -> None:
        rows, columns, values = self.rows[entries], self.columns[entries], self.values[entries]
        low, high = np.sort([lhs[rows] / values, rhs[rows] / values], 0)
        is_integer = self.is_integer[columns]
        np.maximum.at(lower, columns, np.where(is_integer, np.ceil(low - 1e-6), low))
        np.minimum.at(upper, columns, np.where(is_integer, np.floor(high + 1e-6), high))
        np.minimum(lower, upper, out=lower)  # a point is feasible only within SCIP's tolerance
