"""The SCIP plugins that put questions to a decider and carry out its answers.

Training, evaluation, the fixed baselines and `attach` all run this code; only the decider differs.
"""

import time
import weakref
from collections.abc import Callable, Collection
from types import TracebackType
from typing import Any

from pyscipopt import SCIP_EVENTTYPE, SCIP_RESULT, SCIP_STAGE, Eventhdlr, Model, Sepa
from pyscipopt.scip import Cutsel, Row

from lit_rl.errors import require
from lit_rl.tasks.cutsel.policy.terms import Decider
from lit_rl.tasks.cutsel.runtime import modes
from lit_rl.tasks.cutsel.runtime.overrides import Overrides
from lit_rl.tasks.cutsel.runtime.parameters import Parameters
from lit_rl.tasks.cutsel.solver.rounds import RootRounds
from lit_rl.tasks.cutsel.solver.steering import Steering

_NAME = "lit_rl"
_FIRST = 10**8  # a priority above that of every stock plugin
_GATE_FREQUENCY = f"separating/{_NAME}/freq"


class Attachment:
    """A decider at work in one model. One with no table changes none of its parameters.

    Its parameters are in the model only from the start of a solve until `freeTransform`. So what
    the caller sets outside a solve can be told from ours, even if the value is the same.

    PySCIPOpt turns an error in a plugin into a printed traceback and "SCIP: unspecified error!".
    Inside a `with` block on this object, the error is raised as itself when the block ends.

    Args:
        model: Where to plug in.
        decider: Who answers. With None, SCIP alone solves.
        rounds: How many root rounds it decides; None is all. SCIP has the rest, unless stopped.
        parameters: A fixed setting, applied wherever the caller has left SCIP's default.
        keep: Parameters to leave alone even so.
    """

    def __init__(
        self,
        model: Model,
        decider: Decider | None,
        rounds: int | None = None,
        parameters: Parameters | None = None,
        keep: Collection[str] = (),
    ) -> None:
        started = time.perf_counter()
        # Python cannot see SCIP's memory, so a cycle through the model could hold gigabytes.
        self._model = weakref.ref(model)
        self._decider, self._rounds, self._overrides = decider, rounds, Overrides(keep)
        self._error: BaseException | None = None
        self._in_block, self._is_gate_open = False, True
        self._decided_for: tuple[Any, ...] | None = None
        self.root = RootRounds(decider, rounds)
        self.steering: Steering | None = None
        if decider is not None or parameters:
            require(not _is_attached(model), "this model already has a selector attached")
            require(
                model.getStage() <= SCIP_STAGE.PROBLEM,
                "attach comes before presolve and optimize: call model.freeTransform() first",
            )
        self._setting = modes.suited(model, parameters or {})
        if self._setting:
            self._overrides.apply(model, self._setting)
            model.includeEventhdlr(guard := _SettingGuard(self), f"{_NAME}_{id(self)}", "")
            guard.model = None
        if decider is not None:
            self._plug_in(model, decider)
            self._decide(model)
        self.seconds = time.perf_counter() - started if decider else 0.0  # the decider included

    def __enter__(self) -> "Attachment":
        self._in_block = True
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        kept, self._error, self._in_block = self._error, None, False
        if kept is not None:
            raise kept

    def _plug_in(self, model: Model, decider: Decider) -> None:
        selector, gate, watch = _Selector(self), _StopSeparator(self), _NodeCounter(self)
        model.includeCutsel(selector, _NAME, "learned cut selection", _FIRST)
        model.includeSepa(gate, _NAME, "ends separation", _FIRST, freq=1, maxbounddist=1.0)
        model.setParam(f"separating/{_NAME}/expbackoff", 1)  # at every depth, not at 1, 4, 16...
        if decider.table is not None:
            model.includeEventhdlr(watch, _NAME, "escalates")
            self._overrides.watch_switches(model)
        selector.model = gate.model = watch.model = None  # PySCIPOpt's side of that cycle

    def _decide(self, model: Model) -> None:
        if self._decider is not None and self._decider.table is not None:
            self.steering = Steering(model, self._decider, self._decider.table, self._overrides)
        self.root, self._decided_for = RootRounds(self._decider, self._rounds), _outline(model)

    def _guarded(self, callback: Callable[..., Any], *args: Any) -> Any:
        started, model = time.perf_counter(), self._model()
        try:
            return None if self._error or model is None else callback(model, *args)
        except BaseException as error:
            if not self._in_block or model is None:
                raise
            self._error = error
            model.interruptSolve()
            return None
        finally:
            self.seconds += time.perf_counter() - started

    def _begin_solve(self, model: Model) -> None:
        """Decide anew for a second solve, or for a model that was built after `attach`."""
        if self._decided_for != _outline(model):
            self._decide(model)
        self._decided_for = None
        if self.steering is not None:
            self.steering.apply(model)
            self._is_gate_open = self.steering.separates and not modes.reoptimises(model)
            _call_gate(model, in_tree=self._is_gate_open)

    def _check_setting(self, model: Model) -> None:
        """The caller may have added a pricer, say, since the fixed setting was applied."""
        if unsafe := self._setting.keys() - modes.suited(model, self._setting).keys():
            self._overrides.restore(model, tuple(unsafe))

    def _close_gate(self, model: Model) -> None:
        self._is_gate_open = False
        _call_gate(model, in_tree=False)

    def _before_separators(self, model: Model) -> SCIP_RESULT:
        if not self._is_gate_open:
            return SCIP_RESULT.DIDNOTRUN
        self.root.begin_round(model)
        if self.steering is None:
            # NEWROUND makes SCIP skip every later separator and constraint handler.
            return SCIP_RESULT.NEWROUND if self.root.stopped else SCIP_RESULT.DIDNOTRUN
        if self.root.stopped:
            self.steering.stop_separating(model)
            self._close_gate(model)
        elif model.getDepth() > 0:
            _call_gate(model, in_tree=False)  # nothing more to decide, until a restart
        return SCIP_RESULT.DIDNOTRUN

    def _select(self, model: Model, cuts: list[Row], root: bool, max_selected: int) -> Any:
        if not self.root.is_over(root):
            return self.root.select(model, cuts, max_selected) if root else None
        if self.steering is None:  # the pool still offers cuts
            return {"nselectedcuts": 0, "result": SCIP_RESULT.SUCCESS}
        return None

    def _after_node(self, model: Model) -> None:
        assert self.steering is not None
        if self.steering.is_due(model):
            self.steering.escalate(model)
            if "restart" in self.steering.moves:
                self.root.stopped = True  # the new root is SCIP's own
                self._close_gate(model)


def _call_gate(model: Model, in_tree: bool) -> None:
    """Set where SCIP calls our separator, unless the caller has switched all separators off."""
    if model.getParam(_GATE_FREQUENCY) >= 0:
        model.setParam(_GATE_FREQUENCY, int(in_tree))


def _outline(model: Model) -> tuple[int, int]:
    return model.getNVars(transformed=False), model.getNConss(transformed=False)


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
        self._attachment._guarded(self._attachment._begin_solve)

    def cutselexit(self) -> None:
        self._attachment._guarded(self._attachment._overrides.restore)

    def cutselselect(
        self, cuts: list[Row], forced: list[Row], root: bool, max_selected: int
    ) -> Any:
        answer = self._attachment._guarded(self._attachment._select, cuts, root, max_selected)
        return answer or {"result": SCIP_RESULT.DIDNOTFIND}


class _StopSeparator(Sepa):
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment

    def sepaexeclp(self) -> Any:
        result = self._attachment._guarded(self._attachment._before_separators)
        return {"result": result or SCIP_RESULT.DIDNOTRUN}

    def sepaexecsol(self, solution: object) -> Any:
        return {"result": SCIP_RESULT.DIDNOTRUN}


class _SettingGuard(Eventhdlr):
    def __init__(self, attachment: Attachment) -> None:
        super().__init__()
        self._attachment = attachment

    def eventinit(self) -> None:
        self._attachment._guarded(self._attachment._check_setting)


class _NodeCounter(Eventhdlr):
    def __init__(self, attachment: Attachment) -> None:
        super().__init__()
        self._attachment = attachment

    def eventinit(self) -> None:
        self._attachment._guarded(lambda model: model.catchEvent(SCIP_EVENTTYPE.NODEBRANCHED, self))

    def eventexec(self, event: object) -> None:
        self._attachment._guarded(self._attachment._after_node)
