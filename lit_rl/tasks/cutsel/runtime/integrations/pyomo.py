"""Pyomo."""

from collections.abc import Callable
from typing import Any

from pyomo.contrib.solver.solvers.scip.scip_direct import ScipDirect

from lit_rl.tasks.cutsel.runtime.attachment import Attachment

_OPTIONS = {
    "rel_gap": "limits/gap",
    "abs_gap": "limits/absgap",
    "time_limit": "limits/time",
    "threads": "lp/threads",
}


class Solver(ScipDirect):
    """`scip_direct`, with a selector."""

    def __init__(self, attach: Callable[..., Attachment], **options: Any) -> None:
        super().__init__(**options)
        self._attach = attach

    def _create_solver_model(self, model: Any, config: Any) -> Any:
        # Pyomo has no public hook between building and solving. It sets its options later.
        created = super()._create_solver_model(model, config)
        named = [name for option, name in _OPTIONS.items() if config[option] is not None]
        self._attach(created[0], keep=[*named, *config.solver_options])
        return created
