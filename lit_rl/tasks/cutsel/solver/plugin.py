"""The SCIP plugins that put questions to a decider and carry out its answers.

Training, evaluation, the fixed baselines and `attach` all run this code; only the decider differs.
"""

import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, Protocol

import numpy as np
from pyscipopt import SCIP_RESULT, Model, Sepa
from pyscipopt.scip import Cutsel, Row

from lit_rl.errors import require
from lit_rl.tasks.cutsel.policy.terms import ALL_ROUNDS, Plan, Ranker, cuts_to_keep
from lit_rl.tasks.cutsel.solver import features

MOST_CANDIDATES = 2000  # the pointer sees the most efficacious ones: its memory is quadratic
_NAME = "lit_rl"
_FIRST = 10**8  # a priority above that of every stock plugin
_LEAVE_TO_SCIP = {"result": SCIP_RESULT.DIDNOTFIND}


class Decider(Protocol):
    """Answers the solver's questions."""

    def plan(self, context: np.ndarray, at_start: bool) -> Plan:
        """Decide the next rounds, given `CONTEXT_FEATURES`."""

    def pick(self, context: np.ndarray, cuts: np.ndarray, share: float, room: int) -> list[int]:
        """Return at most `room` distinct indices into the cuts [N, 13], in the order to add."""


class Attachment:
    """A decider at work in one model. It changes none of the model's parameters.

    PySCIPOpt turns an error in a plugin into a printed traceback and "SCIP: unspecified error!".
    Inside a `with` block on this object, the error is raised as itself when the block ends.

    Args:
        model: Where to plug in.
        decider: Who answers. With None, SCIP runs untouched.
        rounds: How many root rounds it decides; SCIP has the rest, unless it was stopped.
    """

    def __init__(self, model: Model, decider: Decider | None, rounds: int = ALL_ROUNDS) -> None:
        self._model, self._decider, self._rounds = model, decider, rounds
        self._error: BaseException | None = None
        self._in_block = False
        self._begin_solve()
        if decider is None:
            return
        require(not _is_attached(model), "this model already has a selector attached")
        model.includeCutsel(_Selector(self), _NAME, "learned cut selection", _FIRST)
        model.includeSepa(_Gate(self), _NAME, "ends separation", _FIRST, freq=1, maxbounddist=1.0)
        model.setParam(f"separating/{_NAME}/expbackoff", 1)  # at every depth, not at 1, 4, 16...

    def __enter__(self) -> "Attachment":
        self._in_block = True
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        kept, self._error, self._in_block = self._error, None, False
        if kept is not None:
            raise kept

    def _begin_solve(self) -> None:
        self.bounds: list[float] = []  # the dual bound at the start of each root round
        self.most_candidates = 0  # in any round that was the decider's
        self.last_decided_round = -1  # an index into `bounds`
        self.stopped = False
        self.seconds = 0.0  # spent in these plugins, the decider included
        self._plan, self._rounds_left, self._rounds_decided = Plan(), 0, 0
        self._shape: list[float] | None = None
        self._objective: tuple[int, np.ndarray] | None = None

    def _guarded(
        self, callback: Callable[..., dict[str, Any]], *args: Any
    ) -> dict[str, Any] | None:
        started = time.perf_counter()
        try:
            return None if self._error else callback(*args)
        except BaseException as error:
            if not self._in_block:
                raise
            self._error = error
            self._model.interruptSolve()
            return None
        finally:
            self.seconds += time.perf_counter() - started

    def _before_separators(self) -> dict[str, Any]:
        model = self._model
        if not self.stopped:
            if model.getDepth() > 0:
                self.stopped = self._plan.stop
            elif self._shape is not None or model.getNLPBranchCands():
                self.bounds.append(model.getDualbound())
                if self._shape is None:
                    self._shape = features.shape_features(model)
                    self._ask_for_plan(candidates=0, at_start=True)
                self.stopped = self._plan.stop and not self._rounds_left
        # NEWROUND makes SCIP skip every later separator and constraint handler. Unlike setting
        # their frequencies to -1, it leaves nothing to put back after the solve.
        return {"result": SCIP_RESULT.NEWROUND if self.stopped else SCIP_RESULT.DIDNOTRUN}

    def _select(self, cuts: list[Row], root: bool, room: int) -> dict[str, Any]:
        if self.stopped or (self._plan.stop and not root):
            return {"nselectedcuts": 0, "result": SCIP_RESULT.SUCCESS}  # the pool still offers cuts
        if not root or self._shape is None or self._rounds_decided >= self._rounds:
            return _LEAVE_TO_SCIP
        self.most_candidates = max(self.most_candidates, len(cuts))
        has_choice = len(cuts) > 1 and room > 0
        if not self._rounds_left:
            if not has_choice or self._plan.stop:
                return _LEAVE_TO_SCIP
            self._ask_for_plan(len(cuts), at_start=False)
        self._rounds_left = max(self._rounds_left - 1, 0)
        self._rounds_decided += 1
        self.last_decided_round = len(self.bounds) - 1
        if not has_choice or self._plan.ranker == Ranker.SCIP:
            return _LEAVE_TO_SCIP
        order = self._order(cuts, room)
        kept = set(order)
        ordered = [cuts[i] for i in order] + [cut for i, cut in enumerate(cuts) if i not in kept]
        return {"cuts": ordered, "nselectedcuts": len(order), "result": SCIP_RESULT.SUCCESS}

    def _ask_for_plan(self, candidates: int, at_start: bool) -> None:
        assert self._decider is not None
        self._plan = self._decider.plan(self._context(candidates), at_start)
        self._rounds_left = min(self._plan.rounds, self._rounds - self._rounds_decided)

    def _order(self, cuts: list[Row], room: int) -> list[int]:
        model, plan = self._model, self._plan
        if plan.ranker == Ranker.POINTER:
            return self._ask_pointer(cuts, room)
        if plan.ranker == Ranker.EFFICACY:
            merit = np.fromiter(map(model.getCutEfficacy, cuts), float, len(cuts))
        elif plan.ranker == Ranker.VIOLATION:
            merit = features.normalised_violations(model, cuts)
        else:
            seed = model.getParam("randomization/randomseedshift")
            merit = np.random.default_rng([seed, self._rounds_decided]).random(len(cuts))
        return (-merit).argsort(kind="stable")[: cuts_to_keep(plan.share, len(cuts), room)].tolist()

    def _ask_pointer(self, cuts: list[Row], room: int) -> list[int]:
        assert self._decider is not None
        model, shown = self._model, list(range(len(cuts)))
        if len(cuts) > MOST_CANDIDATES:
            shown.sort(key=lambda i: -model.getCutEfficacy(cuts[i]))
            shown = sorted(shown[:MOST_CANDIDATES])
        if self._objective is None or self._objective[0] != model.getNRuns():
            self._objective = model.getNRuns(), features.objective_statistics(model)
        described = features.cut_features(model, [cuts[i] for i in shown], self._objective[1])
        order = self._decider.pick(self._context(len(cuts)), described, self._plan.share, room)
        # A repeated row would corrupt SCIP's memory.
        if len(order) > room or len(set(order) & set(range(len(shown)))) != len(order):
            raise ValueError(
                f"expected at most {room} distinct indices below {len(shown)}: {order}"
            )
        return [shown[i] for i in order]

    def _context(self, candidates: int) -> np.ndarray:
        assert self._shape is not None
        progress = features.progress_features(self._model, self.bounds, candidates)
        return np.array(self._shape + progress, dtype=np.float32)


def _is_attached(model: Model) -> bool:
    try:
        model.getParam(f"cutselection/{_NAME}/priority")
    except KeyError:
        return False
    return True


class _Selector(Cutsel):
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment

    def cutselinit(self) -> None:
        self._attachment._begin_solve()

    def cutselselect(self, cuts: list[Row], forced: list[Row], root: bool, room: int) -> Any:
        attachment = self._attachment
        return attachment._guarded(attachment._select, cuts, root, room) or _LEAVE_TO_SCIP


class _Gate(Sepa):
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment

    def sepaexeclp(self) -> Any:
        attachment = self._attachment
        return attachment._guarded(attachment._before_separators) or self.sepaexecsol(None)

    def sepaexecsol(self, solution: object) -> Any:
        return {"result": SCIP_RESULT.DIDNOTRUN}
