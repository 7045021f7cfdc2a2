"""A component that acts as a heuristic in SCIP, and so can only ever propose solutions."""

import fnmatch
import warnings
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pyscipopt import SCIP_HEURTIMING, SCIP_LPSOLSTAT, SCIP_RESULT, Heur, Model, Presol

from lit_rl.tasks.cutsel.runtime import safety
from lit_rl.tasks.cutsel.runtime.chooser import Chooser
from lit_rl.tasks.cutsel.runtime.parameters import defaults
from lit_rl.tasks.cutsel.runtime.problem import name_of
from lit_rl.tasks.cutsel.runtime.search.searcher import Searcher

_AFTER_LP = SCIP_HEURTIMING.DURINGLPLOOP | SCIP_HEURTIMING.AFTERLPNODE
_LATEST_OPENING = 0.9  # of the deadline, which reading a large model could overrun
Find = Callable[[], np.ndarray | None]  # looks for a point [N]
Offer = Callable[[Find], None]


class Proposer(Chooser):
    """SCIP checks all that it finds: the bound and the status are the tree's."""

    priority: int  # among SCIP's heuristics
    precedes_presolving = False

    @abstractmethod
    def is_active(self, model: Model) -> bool:
        """Whether it may want a turn in this solve."""

    @abstractmethod
    def wants_turn(self, model: Model, has_relaxation: bool) -> bool:
        """Whether it does now. The tree asks before each node, and after each LP."""

    @abstractmethod
    def take_turn(self, model: Model, searcher: Searcher, offer: Offer) -> None:
        """Search, for as long as `goes_on` and it likes."""

    def open(self, model: Model) -> Searcher | None:
        """Read the model, at the first turn. With None it stands aside."""
        if "searcher" not in (shared := self.host.shared):
            shared["searcher"] = Searcher.of(model, partial(self.host.call, _is_unstopped))
        return shared["searcher"]

    def goes_on(self, model: Model) -> bool:
        """Whether there may be another step."""
        is_in_time = model.getSolvingTime() < self.host.deadline_s(model)
        return is_in_time and not self._stands_aside and _is_unstopped(model)

    def plug_in(self, model: Model) -> None:
        super().plug_in(model)
        self._finder = _Turn(self)  # SCIP's presolving crashes on a solution with none
        model.includeHeur(self._finder, f"lit_rl_{self.name}", self.name, "L", self.priority)
        model.includePresol(watch := _Presolved(self), f"lit_rl_{self.name}", self.name, 0, 0)
        self._finder.model = watch.model = None  # PySCIPOpt's side of a cycle

    def begin(self, model: Model) -> None:
        # A call at each node would slow a quick solve.
        turns = (SCIP_HEURTIMING.BEFORENODE | _AFTER_LP) * self.is_active(model)
        model.setHeurTiming(f"lit_rl_{self.name}", SCIP_HEURTIMING.BEFOREPRESOL | turns)

    def reset(self) -> None:
        super().reset()
        self._searcher: Searcher | None = None
        self._stands_aside = False
        self._constraints: set[str] | None = None  # after presolving

    def _execute(self, model: Model, timing: int) -> bool:
        """Return whether it found a better solution."""
        if timing & SCIP_HEURTIMING.BEFOREPRESOL:
            if self._constraints is not None:  # a restart, whose presolving would hide added ones
                self._knows_all_constraints(model)
                return False
            may_grow = not model.getParam("misc/allowstrongdualreds")
            if may_grow or not (self.precedes_presolving and self.is_active(model)):
                return False
            self._note_constraints(model)
        has_lp = bool(timing & _AFTER_LP) and model.getLPSolstat() == SCIP_LPSOLSTAT.OPTIMAL
        if self._stands_aside or not self.wants_turn(model, has_lp):
            return False
        if self._searcher is None and self._may_open(model):
            self._searcher = self.open(model)
        if (searcher := self._searcher) is None:
            self._stands_aside = True
            return False
        if has_lp:
            searcher.read_relaxation(model)

        def offer(find: Find) -> None:
            self._offer(model, find)
            if exchange := self.host.shared.get("exchange"):  # with other threads
                exchange(model)

        solutions = model.getNBestSolsFound()
        self.take_turn(model, searcher, offer)
        return model.getNBestSolsFound() > solutions

    def _offer(self, model: Model, find: Find) -> None:
        try:
            point = find()
        except OSError as error:
            message = f"The {self.name} needs a temporary folder, so it ends: {error}"
            warnings.warn(message, stacklevel=1)
            self._stands_aside = True
            return
        if point is not None and self._searcher and self._knows_all_constraints(model):
            self._searcher.offer(model, self._finder, point)

    def _note_constraints(self, model: Model) -> None:
        if self.is_active(model):
            self._constraints = _checked_constraints(model)

    def _knows_all_constraints(self, model: Model) -> bool:
        """SCIP would not check an offer against those that the caller has added in the solve."""
        if self._constraints is None or not _checked_constraints(model) <= self._constraints:
            self._stands_aside = True
        return not self._stands_aside

    def _may_open(self, model: Model) -> bool:
        is_in_time = model.getSolvingTime() < _LATEST_OPENING * self.host.deadline_s(model)
        return is_in_time and safety.takes_solutions(model) and not self._is_unwanted(model)

    def _is_unwanted(self, model: Model) -> bool:
        """Whether the caller had switched all heuristics off before this one was there."""
        names = [n for n in fnmatch.filter(defaults(), "heuristics/*/freq") if defaults()[n] != -1]
        return all(
            model.getParam(n) == -1 and not self.host.overrides.is_ours(model, n) for n in names
        )


def _checked_constraints(model: Model) -> set[str]:
    return {name_of(one) for one in model.getConss() if one.isChecked()}


def _is_unstopped(model: Model) -> bool:
    """PySCIPOpt lacks `SCIPisStopped`. Propagating calls it, and that sets the status."""
    model.startProbing()
    model.propagateProbing(1)
    model.endProbing()
    return model.getStatus() == "unknown"


class _Presolved(Presol):
    """The tree's start would be too late: the caller may add constraints after `presolve`."""

    def __init__(self, component: Proposer) -> None:
        self._component = component

    def presolexitpre(self) -> None:
        self._component.host.call(self._component._note_constraints)


class _Turn(Heur):
    def __init__(self, component: Proposer) -> None:
        self._component = component

    def heurexec(self, timing: int, is_node_infeasible: bool) -> Any:
        own = self._component
        has_found = not is_node_infeasible and own.host.call(own._execute, timing)
        return {"result": SCIP_RESULT.FOUNDSOL if has_found else SCIP_RESULT.DIDNOTRUN}
