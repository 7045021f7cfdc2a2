"""Pyomo."""

from collections.abc import Callable
from typing import Any

from pyomo.contrib.solver.solvers.scip.scip_direct import ScipDirect
from pyscipopt import Model

from lit_rl.tasks.cutsel.solver.plugin import Attachment


class Solver(ScipDirect):
    """`scip_direct`, with a selector."""

    def __init__(self, attach: Callable[[Model], Attachment], **options: Any) -> None:
        super().__init__(**options)
        self._attach = attach

    def _create_solver_model(self, *args: Any) -> Any:
        # Pyomo has no public hook between building and solving. It sets `solver_options` later.
        created = super()._create_solver_model(*args)
        self._attach(created[0])
        return created
