"""CVXPY."""

from collections.abc import Callable
from typing import Any

from cvxpy.reductions.solvers.conic_solvers.scip_conif import SCIP
from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime.attachment import Attachment


class Solver(SCIP):
    """CVXPY's SCIP, with a selector."""

    def __init__(self, attach: Callable[..., Attachment]) -> None:
        super().__init__()
        self._attach = attach
        self._named: set[str] = set()

    def name(self) -> str:
        return "SCIP_LIT_RL"  # CVXPY refuses a custom solver that has the name of one of its own

    def _set_params(self, model: Model, verbose: bool, options: Any, *args: Any) -> None:
        self._named = {*options, *options.get("scip_params", {})} - {"scip_params"}
        super()._set_params(model, verbose, options, *args)

    def _solve(self, model: Model, *args: Any) -> Any:
        # CVXPY has no public hook between building and solving.
        with self._attach(model, keep=self._named):
            return super()._solve(model, *args)
