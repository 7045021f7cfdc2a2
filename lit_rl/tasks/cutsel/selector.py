"""A trained selector in a user's own program."""

import os
from collections.abc import Collection, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pyscipopt import Model

from lit_rl.errors import require
from lit_rl.tasks.cutsel.policy.deployed import DeployedPolicy
from lit_rl.tasks.cutsel.policy.export import FILE_NAME, SHIPPED, Deployment, Export, read_export
from lit_rl.tasks.cutsel.policy.terms import Decider
from lit_rl.tasks.cutsel.solver.parameters import defaults, named_by_user, require_known
from lit_rl.tasks.cutsel.solver.plugin import Attachment
from lit_rl.utils.files import locate
from lit_rl.utils.outcome import warn_if_worse


class CutSelector:
    """What a run recommends, ready to plug into any `pyscipopt.Model`. Get one from `load`.

    Attributes:
        deploys: What `attach` applies: the `policy`, the best fixed `setting`, or `stock` SCIP.
        parameters: The best fixed setting with `settings`, for any interface to SCIP.
        settings: The SCIP parameters it was trained under, ready for `model.setParams`.
        validated: Whether these weights were ever scored on validation cases.
        falls_back: Whether it leaves SCIP alone, since validation showed no gain.
    """

    def __init__(self, export: Export, decider: Decider, fallback: bool | None = None) -> None:
        follows_validation = export.fallback if fallback is None else fallback
        self.deploys: Deployment = export.supported if follows_validation else "policy"
        self.settings = dict(export.settings)
        self.parameters = named_by_user(export.settings) | export.best
        self.validated, self.falls_back = export.validated, self.deploys == "stock"
        self._decider = decider if self.deploys == "policy" else None
        self._fixed = export.best if self.deploys == "setting" else {}
        self._rounds = export.rounds
        defaults()  # read now, and not within the first solve

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str] | None = None,
        *,
        fallback: bool | None = None,
        trust: Sequence[str] = (),
    ) -> "CutSelector":
        """Load a run folder, its `selector.npz`, or a checkpoint, which alone needs torch.

        Args:
            run: The folder or file. The default is the shipped policy.
            fallback: Whether to deploy what validation supports; false is always the policy. The
                default is the run's `task.fallback`.
            trust: Modules of your own that it may import.
        """
        path = SHIPPED if run is None else Path(run).expanduser()
        if (path / FILE_NAME).is_file():
            path /= FILE_NAME
        if path.suffix == ".npz":
            export, weights = read_export(path)
            decider: Decider = DeployedPolicy(export.init_args, weights)
        else:
            locate(path)  # refuses a wrong path before torch, which may be absent, is imported
            from lit_rl.tasks.cutsel.policy.in_torch import read_checkpoint

            export, decider = read_checkpoint(path, trust)
        selector = cls(export, decider, fallback)
        warn_if_worse(export.tests.get(selector.deploys), run)
        return selector

    def attach(self, model: Model, *, keep: Collection[str] = ()) -> Attachment:
        """Plug into a model before `optimize`. A parameter that you have changed stays yours.

        Put the call in a `with` statement around `optimize` to have an error in the selector
        raised as itself.

        Args:
            model: The model.
            keep: Names of further parameters to leave alone: those that you want at their
                defaults, or will set later.
        """
        kind = f"{type(model).__module__}.{type(model).__name__}"
        require(
            isinstance(model, Model),
            f"attach takes a pyscipopt.Model, not a {kind}: for a modelling library, solve with "
            "selector.pulp(), selector.pyomo() or selector.cvxpy()",
        )
        require(not isinstance(keep, str), f"keep takes a list of names: [{keep!r}]")
        known = model.getParams() if keep else {}  # with those of the caller's own plugins
        for name in keep:
            require_known(name, known, "keep")
        return self._attach(model, keep)

    def pulp(self, **options: Any) -> Any:
        """Return a solver for `problem.solve(...)`. The options are those of `pulp.SCIP_PY`."""
        return _integration("pulp").Solver(self._attach, **options)

    def pyomo(self, **options: Any) -> Any:
        """Return a solver with `.solve(model)`. The options are those of Pyomo's `scip_direct`."""
        return _integration("pyomo").Solver(self._attach, **options)

    def cvxpy(self) -> Any:
        """Return a solver for `problem.solve(solver=...)`."""
        return _integration("cvxpy").Solver(self._attach)

    def _attach(self, model: Model, keep: Collection[str]) -> Attachment:
        return Attachment(model, self._decider, self._rounds, self._fixed, keep)


def _integration(library: str) -> Any:
    require(find_spec(library), f"this needs {library}: pip install 'lit_rl[{library}]'")
    return import_module(f"lit_rl.tasks.cutsel.integrations.{library}")
