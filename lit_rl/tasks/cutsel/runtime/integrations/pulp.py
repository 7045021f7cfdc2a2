"""PuLP."""

from collections.abc import Callable
from copy import copy
from typing import Any

from pulp import SCIP_PY

from lit_rl.tasks.cutsel.runtime.attachment import Attachment

_GAPS = {"gapRel": "limits/gap", "gapAbs": "limits/absgap"}  # a 0 is the caller's too


class Solver(SCIP_PY):
    """`SCIP_PY`, with a selector."""

    def __init__(self, attach: Callable[..., Attachment], **options: Any) -> None:
        super().__init__(**options)
        self._attach = attach

    def copy(self) -> "Solver":
        """PuLP's own would call the constructor with no selector."""
        other = copy(self)
        other.options, other.optionsDict = list(self.options), dict(self.optionsDict)
        return other

    def callSolver(self, lp: Any) -> None:
        named = [str(option).partition("=")[0] for option in self.options]
        named += [name for option, name in _GAPS.items() if option in self.optionsDict]
        with self._attach(lp.solverModel, keep=named):
            super().callSolver(lp)
