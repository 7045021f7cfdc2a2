"""Solving a part of a problem in a second SCIP."""

import re
import time
import weakref
from collections.abc import Callable
from copy import copy
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np
from pyscipopt import SCIP_EVENTTYPE, SCIP_PARAMEMPHASIS, SCIP_PARAMSETTING, Eventhdlr, Model

from lit_rl.tasks.cutsel.runtime.matrix import Matrix, Restriction
from lit_rl.tasks.cutsel.runtime.parameters import silent_model
from lit_rl.tasks.cutsel.runtime.search.neighbourhoods import Neighbourhood

QUICK_TRIES = 2  # for a first solution, which end before the root LP
_PRESOLVING_S = 1.5e-5  # for each nonzero, with the slower heuristics that it makes possible
_WATCH_S = 0.25
_HUGE = 1e19  # and yet finite, for SCIP
_LEAST_GAIN = 1e-6  # relative: less than this is rounding
# From a cold start, the root LPs of large models took a half to a sixth of the time with this.
QUICK_START = {"lp/pricing": "q"}
_LIGHT = {  # what these leave out pays only in a longer solve
    "presolving/maxrestarts": 0,
    "misc/usesymmetry": 0,
    "conflict/enable": False,
    "branching/pscost/priority": 10**6,
    "separating/maxroundsroot": 20,
    "separating/maxrounds": 0,
    **QUICK_START,
}


class Found(NamedTuple):
    """How a sub-solve ended."""

    point: np.ndarray | None  # [N]
    is_exhausted: bool  # whether it proved that there is nothing better, beyond its gap
    has_branched: bool


class Stop(NamedTuple):
    """Where a sub-solve may end short of its optimum."""

    gap: float = 0.0
    objective: float = -np.inf
    offset: float = 0.0  # of the objective that those two go by, from a point's cost


class SubSolver:
    """Hands SCIP each sub-problem as LP text, which is far quicker than a call for each row.

    Args:
        matrix: The whole problem.
        parameters: Those that a sub-solve must share with its parent, such as tolerances.
        goes_on: Whether the parent is still to be solved.
    """

    def __init__(
        self, matrix: Matrix, parameters: dict[str, float], goes_on: Callable[[], bool]
    ) -> None:
        self._matrix, self._parameters, self._goes_on = matrix, parameters, goes_on
        self._terms = _terms(matrix.values, matrix.columns)  # [Z]
        self._costs = _terms(matrix.cost, every := np.arange(len(matrix.cost)))  # [N]
        self._bounds = _bounds(matrix.lower, every, matrix.upper)  # [N]
        self._names = np.array([f"x{column}\n" for column in every.tolist()], object)  # [N]
        self._models: dict[bool, Model] = {}  # by whether it is thorough

    def twin(self, goes_on: Callable[[], bool]) -> "SubSolver":
        """Make a copy with SCIPs of its own."""
        twin = copy(self)
        twin._goes_on, twin._models = goes_on, {}
        return twin

    def improve(
        self,
        around: Neighbourhood,
        objective: float,
        limit_s: float,
        thorough: bool,
        stop: Stop | None = None,
    ) -> Found:
        """Look in a neighbourhood for a point that costs less than `objective`."""
        part, cost = self._matrix.restricted(around.fixed, around.centre), self._matrix.cost
        if thorough not in self._models:
            self._models[thorough] = self._new_model(thorough)
        model, is_fixed = self._models[thorough], part.lower == part.upper
        self._read(model, part, self._within(around, is_fixed))
        aim = objective - _LEAST_GAIN * max(abs(objective), 1) if objective < np.inf else np.inf
        stop = stop or Stop()
        model.addObjoffset(cost[is_fixed] @ part.lower[is_fixed] + stop.offset)
        model.setObjlimit(min(aim + stop.offset, model.infinity()))
        enough = max(min(stop.objective, aim + stop.offset), -_HUGE)
        model.setParams({"limits/gap": stop.gap, "limits/primal": enough})
        found = self._solve(model, part, limit_s)
        # SCIP also keeps solutions that miss its objective limit.
        is_better = found.point is not None and cost @ found.point < aim
        return found if is_better else found._replace(point=None)

    def find_any(self, limit_s: float, attempt: int) -> Found:
        """Look for a first solution of the whole problem, in another way at each attempt."""
        model, matrix = self._new_model(thorough=False), self._matrix
        model.setHeuristics(SCIP_PARAMSETTING.DEFAULT)
        if attempt % 2:  # quicker to find one, but it is mostly a poorer one
            model.setEmphasis(SCIP_PARAMEMPHASIS.FEASIBILITY)
        if _PRESOLVING_S * len(matrix.values) > limit_s:
            model.setPresolve(SCIP_PARAMSETTING.OFF)
        if attempt < QUICK_TRIES:
            model.setParams({"lp/rootiterlim": 0, "limits/nodes": 1})
        model.setParams({"limits/solutions": 1, "randomization/randomseedshift": attempt})
        self._read(model, part := matrix.restricted(np.array([], int), matrix.lower), [])
        return self._solve(model, part, limit_s)

    def _new_model(self, thorough: bool) -> Model:
        model = silent_model()
        model.setPresolve(SCIP_PARAMSETTING.FAST)
        if not thorough:
            model.setSeparating(SCIP_PARAMSETTING.OFF)
            model.setHeuristics(SCIP_PARAMSETTING.FAST)
        model.setParams(self._parameters)
        model.setParams(_LIGHT)
        # It then stops on the parent's Ctrl-C, and leaves the signal for the parent to see too.
        model.setParam("misc/catchctrlc", False)
        model.includeEventhdlr(watch := _Watch(model, self._goes_on), "watch", "asks the parent")
        watch.model = None  # PySCIPOpt's side of a cycle
        return model

    def _solve(self, model: Model, part: Restriction, limit_s: float) -> Found:
        model.setParam("limits/time", max(limit_s, 0))
        try:
            model.optimizeNogil()
        except Exception as error:
            if "error in LP solver" not in str(error):  # that is no reason to end the parent
                raise
            model.freeProb()
            return Found(None, is_exhausted=False, has_branched=True)
        point = None
        if model.getNLimSolsFound():
            point = np.where(part.lower == part.upper, part.lower, 0)
            for column, value in _nonzeros_of_best(model):
                point[int(column)] = value
            point[self._matrix.is_integer] = point[self._matrix.is_integer].round()
        is_exhausted = model.getStatus() in ("optimal", "infeasible", "gaplimit")
        found = Found(point, is_exhausted, model.getNNodes() > 1)
        model.freeProb()
        return found

    def _within(self, around: Neighbourhood, is_fixed: np.ndarray) -> list[str]:
        """Write the row that keeps the binaries within the neighbourhood's radius."""
        columns = np.flatnonzero(self._matrix.is_binary & ~is_fixed)
        if around.radius is None or not columns.size:
            return []
        values = around.centre[columns]
        return [*_terms(1 - 2 * values, columns), f"<= {around.radius - values.sum()}\n"]

    def _read(self, model: Model, part: Restriction, more_rows: list[str]) -> None:
        matrix, is_free, is_equation = self._matrix, part.lower < part.upper, part.lhs == part.rhs
        is_tighter = (part.lower > matrix.lower) | (part.upper < matrix.upper)
        tighter = np.flatnonzero(is_free & is_tighter)
        sections = [
            ["Minimize\n", *self._costs[is_free].tolist(), "Subject To\n", *more_rows],
            self._rows(part.entries, "=", part.lhs, is_equation),
            self._rows(part.entries, ">=", part.lhs, np.isfinite(part.lhs) & ~is_equation),
            self._rows(part.entries, "<=", part.rhs, np.isfinite(part.rhs) & ~is_equation),
            ["Bounds\n", *self._bounds[is_free & ~is_tighter].tolist()],
            _bounds(part.lower[tighter], tighter, part.upper[tighter]).tolist(),
            ["Generals\n", *self._names[is_free & matrix.is_integer].tolist(), "End\n"],
        ]
        with NamedTemporaryFile("w", suffix=".lp") as file:
            file.writelines(map("".join, sections))
            file.flush()
            model.readProblem(file.name)

    def _rows(
        self, entries: np.ndarray, sense: str, sides: np.ndarray, is_wanted: np.ndarray
    ) -> list[str]:
        entries = entries[is_wanted[self._matrix.rows[entries]]]
        rows = self._matrix.rows[entries]
        lasts = np.flatnonzero(np.diff(rows, append=-1))
        distinct, places = np.unique(sides[rows[lasts]], return_inverse=True)
        ends = np.array([f"{sense} {side}\n" for side in distinct.tolist()], object)
        return np.insert(self._terms[entries], lasts + 1, ends[places]).tolist()


class _Watch(Eventhdlr):
    """Passes `interruptSolve` on from the parent."""

    def __init__(self, model: Model, goes_on: Callable[[], bool]) -> None:
        self._model, self._goes_on, self._due = weakref.proxy(model), goes_on, 0.0

    def eventinit(self) -> None:
        self._model.catchEvent(SCIP_EVENTTYPE.NODEFOCUSED | SCIP_EVENTTYPE.LPEVENT, self)

    def eventexec(self, event: object) -> None:
        if time.monotonic() > self._due:
            self._due = time.monotonic() + _WATCH_S
            if not self._goes_on():
                self._model.interruptSolve()


def _terms(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    pairs = zip(values.tolist(), columns.tolist(), strict=True)
    return np.array([f"{value:+} x{column}\n" for value, column in pairs], object)


def _bounds(lower: np.ndarray, columns: np.ndarray, upper: np.ndarray) -> np.ndarray:
    triples = zip(lower.tolist(), columns.tolist(), upper.tolist(), strict=True)
    return np.array([f"{low} <= x{column} <= {high}\n" for low, column, high in triples], object)


def _nonzeros_of_best(model: Model) -> list[tuple[str, str]]:
    with NamedTemporaryFile("r", suffix=".sol") as file:
        model.writeBestSol(file.name)
        return re.findall(r"^x(\d+)\s+(\S+)", file.read(), re.MULTILINE)
