"""PuLP."""

from collections.abc import Callable
from typing import Any

from pulp import SCIP_PY

from lit_rl.tasks.cutsel.solver.plugin import Attachment


class Solver(SCIP_PY):
    """`SCIP_PY`, with a selector."""

    def __init__(self, attach: Callable[..., Attachment], **options: Any) -> None:
        super().__init__(**options)
        self._attach = attach

    def callSolver(self, lp: Any) -> None:
        named = [str(option).partition("=")[0] for option in self.options]
        with self._attach(lp.solverModel, keep=named):
            super().callSolver(lp)
