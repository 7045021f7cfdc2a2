"""A line on the terminal that shows how a solve is going."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyscipopt import SCIP_EVENTTYPE, Eventhdlr, Model

from lit_rl.tasks.cutsel.runtime.problem import bounded_gap

_EVERY_S = 0.2
_CLEAR = "\r\x1b[K"


@contextmanager
def progress(model: Model) -> Iterator[None]:
    """Show it on the standard error stream, and take it away after the block."""
    model.includeEventhdlr(_Line(), "progress", "shows the bounds")
    try:
        yield
    finally:
        _show("")


def _show(text: str) -> None:
    with suppress(OSError):  # the terminal is closed, and the solution is still to be written
        print(_CLEAR + text, end="", file=sys.stderr, flush=True)


class _Line(Eventhdlr):
    def eventinit(self) -> None:
        self._due = 0.0
        events = SCIP_EVENTTYPE.BESTSOLFOUND | SCIP_EVENTTYPE.NODESOLVED | SCIP_EVENTTYPE.LPEVENT
        self.model.catchEvent(events, self)

    def eventexec(self, event: object) -> None:
        if time.monotonic() < self._due:
            return
        self._due, model = time.monotonic() + _EVERY_S, self.model
        bound, parts = model.getDualbound(), [f"{model.getSolvingTime():.0f} s"]
        if model.getNSols():
            objective = model.getSolObjVal(model.getBestSol())  # the primal bound lags this event
            gap = bounded_gap(objective, bound, model.infinity())
            parts += [f"objective {objective:.8g}", f"gap {gap:.2%}"]
        else:
            parts.append("no solution yet")
        parts.append(f"{model.getNTotalNodes():,} nodes")
        _show(", ".join(parts))
