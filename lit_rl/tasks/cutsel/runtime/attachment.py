"""A selector at work in one model.

Training, evaluation, the fixed baselines and `attach` all run this code; only the deciders differ.
"""

import time
from collections.abc import Collection, Sequence
from copy import copy
from types import TracebackType

from pyscipopt import SCIP_EVENTTYPE, SCIP_STAGE, Eventhdlr, Model

from lit_rl.errors import require
from lit_rl.tasks.cutsel.runtime import safety, switches
from lit_rl.tasks.cutsel.runtime.component import Component, Part
from lit_rl.tasks.cutsel.runtime.days import Days
from lit_rl.tasks.cutsel.runtime.host import Host
from lit_rl.tasks.cutsel.runtime.parameters import Parameters


class Attachment(Host):
    """Hands each component the model.

    Their parameters are in the model only from the start of a solve until `freeTransform`. So what
    the caller sets outside a solve can be told from theirs, even if the value is the same.

    Args:
        model: Where to plug in.
        parts: The components and their deciders. With none, SCIP alone solves.
        parameters: A fixed setting, applied at once wherever the caller has left SCIP's default.
        keep: Parameters to leave alone even so.
        days: What is remembered of earlier solves.
        threads: How many the components may use, with the tree's.
    """

    def __init__(
        self,
        model: Model,
        parts: Sequence[Part] = (),
        parameters: Parameters | None = None,
        keep: Collection[str] = (),
        days: Days | None = None,
        threads: int = 1,
    ) -> None:
        super().__init__(model, keep, days or Days(), threads)
        started = time.perf_counter()
        if parts or parameters:
            require(not switches.is_watched(model), "this model already has a selector attached")
            require(
                model.getStage() <= SCIP_STAGE.PROBLEM,
                "attach comes before presolve and optimize: call model.freeTransform() first",
            )
        self._setting = safety.suited(model, parameters or {})
        if self._setting:
            self.overrides.apply(model, self._setting)
            _include(model, _SettingGuard(self))
        self.components = {part.component.name: self._bound(part) for part in parts}
        if parts:
            self.overrides.watch_switches(model)
            _include(model, _Events(self))
            for component in self.components.values():
                component.plug_in(model)
            self.seconds = time.perf_counter() - started

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.end()
        super().__exit__(kind, error, trace)

    def end(self) -> None:
        """Let each component end a solve."""
        for component in self.components.values():
            component.end()

    def begin(self, model: Model) -> None:
        """Let each component start a solve."""
        self.overrides.given_back.clear()
        self.shared, self.unseen = {}, None
        for component in self.components.values():
            component.reset()
            component.begin(model)

    def report(self) -> dict[str, str]:
        """Name what the components chose."""
        return {k: choice for one in self.components.values() for k, choice in one.report().items()}

    def _bound(self, part: Part) -> Component:
        component = copy(part.component)  # one selector may serve many models at once
        component.host, component.ask = self, part.decider
        component.reset()  # a solve may be stopped before it has begun
        return component

    def _branched(self, model: Model) -> None:
        for component in self.components.values():
            component.branched(model)

    def _restore(self, model: Model) -> None:
        self.overrides.restore(model)
        self.overrides.apply(model, self._setting)

    def _check_setting(self, model: Model) -> None:
        """The caller may have added a pricer, say, since the fixed setting was applied."""
        if unsafe := self._setting.keys() - safety.suited(model, self._setting).keys():
            self.overrides.restore(model, tuple(unsafe))


def _include(model: Model, handler: Eventhdlr) -> None:
    model.includeEventhdlr(handler, f"lit_rl_{id(handler)}", "calls the selector")
    handler.model = None  # PySCIPOpt's side of a cycle


class _Events(Eventhdlr):
    def __init__(self, attachment: Attachment) -> None:
        super().__init__()
        self._attachment = attachment

    def eventinit(self) -> None:
        attachment = self._attachment
        attachment.call(attachment.begin)
        # A call into Python at each node would slow the fixed rules, which never need one.
        if any(type(one).branched != Component.branched for one in attachment.components.values()):
            attachment.call(lambda model: model.catchEvent(SCIP_EVENTTYPE.NODEBRANCHED, self))

    def eventexec(self, event: object) -> None:
        self._attachment.call(self._attachment._branched)

    def eventexit(self) -> None:
        self._attachment.end()
        self._attachment.call(self._attachment._restore)


class _SettingGuard(Eventhdlr):
    def __init__(self, attachment: Attachment) -> None:
        super().__init__()
        self._attachment = attachment

    def eventinit(self) -> None:
        self._attachment.call(self._attachment._check_setting)
