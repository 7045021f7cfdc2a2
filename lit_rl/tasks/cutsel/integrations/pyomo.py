"""Pyomo."""

from collections.abc import Callable
from typing import Any

from pyomo.contrib.solver.solvers.scip.scip_direct import ScipDirect

from lit_rl.tasks.cutsel.solver.plugin import Attachment


class Solver(ScipDirect):
    """`scip_direct`, with a selector."""

    def __init__(self, attach: Callable[..., Attachment], **options: Any) -> None:
        super().__init__(**options)
        self._attach = attach

    def _create_solver_model(self, model: Any, config: Any) -> Any:
        # Pyomo has no public hook between building and solving. It sets `solver_options` later.
        created = super()._create_solver_model(model, config)
        self._attach(created[0], keep=list(config.solver_options))
        return created
