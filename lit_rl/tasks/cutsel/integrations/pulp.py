"""PuLP."""

from collections.abc import Callable
from typing import Any

from pulp import SCIP_PY
from pyscipopt import Model

from lit_rl.tasks.cutsel.solver.plugin import Attachment


class Solver(SCIP_PY):
    """`SCIP_PY`, with a selector."""

    def __init__(self, attach: Callable[[Model], Attachment], **options: Any) -> None:
        super().__init__(**options)
        self._attach = attach

    def callSolver(self, lp: Any) -> None:
        with self._attach(lp.solverModel):
            super().callSolver(lp)
