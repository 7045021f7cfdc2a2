"""Carrying out the search's actions on one model."""

import time
from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np
from pyscipopt import Heur, Model

from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from lit_rl.tasks.cutsel.runtime.problem import name_of
from lit_rl.tasks.cutsel.runtime.search.flips import Flips, can_flip
from lit_rl.tasks.cutsel.runtime.search.neighbourhoods import KINDS, Neighbourhood, Neighbourhoods
from lit_rl.tasks.cutsel.runtime.search.subsolver import Found, Stop, SubSolver

FIRST, LOCAL = "first_solution", "local_branching"
_FIRST_SHARE, _LEAST_SIZE = 0.1, 8  # of the integer variables that are freed
_GROWTH, _SHRINKAGE, _FOLLOWING = 1.25, 1.4, 0.3
_FIRST_EFFORTS = 10  # a try for a first solution takes the whole model, but ends once it has one
_MOST_STRETCH = 3
_MARGIN_S = 2e-6  # for each nonzero: writing, reading and freeing lie outside SCIP's limit
_EASY = 0.3  # of its limit
_INSIDE = 0.98  # of the user's gap, which SCIP measures by the smaller of the two bounds
_EARLIER = 10  # incumbents that are kept for crossover


class Action(NamedTuple):
    """One step of the search."""

    kind: str  # `FIRST`, or that of a neighbourhood
    scale: float  # times the size that has suited this kind so far
    effort_s: float
    thorough: bool  # with SCIP's cuts and all its heuristics


class Searcher:
    """Takes SCIP's incumbent, looks for a better one near it, and offers SCIP what it finds."""

    def __init__(self, model: Model, matrix: Matrix, goes_on: Callable[[], bool]) -> None:
        self.nonzeros = len(matrix.values)
        self.margin_s = _MARGIN_S * self.nonzeros  # how far a step may overrun its limit
        self._seed = model.getParam("randomization/randomseedshift")
        self.rng = np.random.default_rng(self._seed)
        self._sign = -1 if model.getObjectiveSense() == "maximize" else 1
        self._offset = model.getObjoffset()
        self._variables = model.getVars(transformed=False)
        self.matrix, self.names = matrix, list(map(name_of, self._variables))
        self.near = Neighbourhoods(matrix, self.names, self.rng)
        self._solver = SubSolver(matrix, {"numerics/feastol": model.feastol()}, goes_on)
        self.flips = Flips(matrix, self.rng, goes_on) if can_flip(matrix) else None
        self._sizes = dict.fromkeys(KINDS, _FIRST_SHARE * len(self.near.integers) + _LEAST_SIZE)
        self._point = np.zeros(len(matrix.cost))  # [N] the incumbent
        self._objective, self.first_tries, self._stretch = np.inf, 0, 1.0
        self._incumbents = 0  # how many SCIP had counted, when that one was taken

    @classmethod
    def of(cls, model: Model, goes_on: Callable[[], bool]) -> "Searcher | None":
        """Make one, unless the model is more than a linear MILP."""
        matrix = Matrix.of(model)
        return None if matrix is None else cls(model, matrix, goes_on)

    def twin(self, goes_on: Callable[[], bool], number: int) -> "Searcher":
        """Make one for another thread, which shares what has been read."""
        twin = copy(self)
        twin.rng, twin._sizes = np.random.default_rng(self._seed + number), dict(self._sizes)
        twin.near, twin._solver = self.near.twin(twin.rng), self._solver.twin(goes_on)
        twin.flips = self.flips and Flips(self.matrix, twin.rng, goes_on)
        return twin

    def objective_of(self, point: np.ndarray) -> float:  # [N]
        """Return its value in the model's own objective."""
        return self._sign * float(self.matrix.cost @ point) + self._offset

    def kinds(self, model: Model) -> list[str]:
        """Name the neighbourhoods that it can search now."""
        return self.near.available(has_incumbent=model.getNSols() > 0)

    def read_relaxation(self, model: Model) -> None:
        """Take note of the tree's LP, which must be solved."""
        integers = [self._variables[place] for place in self.near.integers.tolist()]
        # Presolving may have replaced a variable, which then counts as one that the LP prices out.
        columns = map(model.getTransformedVar, integers)
        costs = [model.getVarRedcost(one) if one.isInLP() else np.inf for one in columns]
        self.near.reduced_costs = np.abs(costs)
        self.near.relaxation = np.array([model.getSolVal(None, one) for one in integers])

    def step(self, model: Model, action: Action, left_s: float) -> np.ndarray | None:  # [N]
        """Take one action, in at most `left_s`. Return a better point, if it has found one."""
        self._catch_up(model)
        return self.take(action, left_s)

    def take(self, action: Action, left_s: float) -> np.ndarray | None:  # [N]
        """Do the same from the point that it has, which needs no model."""
        left_s -= self.margin_s
        if action.kind == FIRST:
            limit_s = min(action.effort_s * _FIRST_EFFORTS, left_s)
            found = self._solver.find_any(limit_s, self.first_tries)
            self.first_tries += 1
        elif action.kind == LOCAL and self.flips:  # SCIP would need the whole model's LP for it
            return self.flips.improve(self._point, min(action.effort_s, left_s))
        else:
            found = self._search(action, min(self._stretch * action.effort_s, left_s))
        return found.point

    def adopt(self, point: np.ndarray) -> None:  # [N]
        """Search around this point from now on."""
        if point is self._point:
            return
        if self._objective < np.inf:
            self.near.earlier = [self._point[self.near.integers], *self.near.earlier][:_EARLIER]
        self._point, self._objective = point, self.matrix.cost @ point

    def incumbent(self, model: Model) -> np.ndarray:  # [N]
        """Return SCIP's best solution."""
        self._catch_up(model)
        return self._point

    def search(
        self, model: Model, around: Neighbourhood, limit_s: float, thorough: bool, gap: float
    ) -> Found:
        """Look in a neighbourhood of the caller's own, down to a gap, or until SCIP's is closed."""
        self._catch_up(model)
        bound = model.getDualbound()
        slack = _INSIDE * model.getParam("limits/gap") * abs(bound)
        stop = Stop(gap, self._sign * bound + slack, self._sign * self._offset)
        return self._solver.improve(around, self._objective, limit_s, thorough, stop)

    def offer(self, model: Model, finder: Heur, point: np.ndarray) -> None:
        """SCIP checks it against the model as written, and the caller's constraint handlers."""
        self._catch_up(model)  # or a solution that SCIP has found since would be taken for this one
        solution, nonzeros = model.createOrigSol(finder), np.flatnonzero(point)
        for place, value in zip(nonzeros.tolist(), point[nonzeros].tolist(), strict=True):
            model.setSolVal(solution, self._variables[place], value)
        model.trySol(solution, printreason=False)
        self._catch_up(model, point)

    def _search(self, action: Action, limit_s: float) -> Found:
        """A neighbourhood shrinks if it was too hard, and grows if it was easy or held nothing."""
        size, started = round(action.scale * self._sizes[action.kind]), time.perf_counter()
        around = self.near.around(action.kind, self._point, size)
        found = self._solver.improve(around, self._objective, limit_s, action.thorough)
        if not found.is_exhausted:
            self._resize(action.kind, 1 / _SHRINKAGE)
        elif found.point is None or time.perf_counter() - started < _EASY * limit_s:
            self._resize(action.kind, _GROWTH)
        # In a large model, even a small neighbourhood's LP may need more than the usual effort.
        is_stuck = not (found.is_exhausted or found.has_branched)
        stretch = self._stretch * (_GROWTH if is_stuck else _GROWTH**-0.5)
        self._stretch = min(max(stretch, 1), _MOST_STRETCH)
        return found

    def _resize(self, tried: str, factor: float) -> None:
        """The other kinds follow in part, as a solve may have time for only a few steps of each."""
        for kind, size in self._sizes.items():
            size *= factor if kind == tried else factor**_FOLLOWING
            self._sizes[kind] = min(max(size, 2), len(self.near.integers))

    def _catch_up(self, model: Model, offered: np.ndarray | None = None) -> None:
        """Take SCIP's incumbent if it is new. If a point was just offered, that is the one."""
        if not model.getNSols() or (count := model.getNBestSolsFound() + 1) == self._incumbents:
            return
        integers, best = self.near.integers, model.getBestSol()
        point = np.array([best[one] for one in self._variables]) if offered is None else offered
        point[integers] = point[integers].round()
        self.adopt(point)
        self._incumbents = count
