"""Instances that a user's own function builds, so that training sees their callbacks."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyscipopt import SCIP_STAGE, Model

from lit_rl.errors import InputError, require
from lit_rl.utils.files import digest
from lit_rl.utils.imports import import_module


def is_function(source: str) -> bool:
    """Whether a source is written as `module:function`, and names no file."""
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", source)) and not Path(source).exists()


@dataclass(frozen=True)
class FunctionInstance:
    """What `module:function` returns for one seed."""

    function: str
    seed: int
    family = ""

    @property
    def name(self) -> str:
        """Its name as a case."""
        return f"{self.function.partition(':')[2]}({self.seed})"

    path = name  # what an error calls it

    @property
    def content(self) -> str:
        """What tells it from other instances."""
        return digest(self.function, self.seed)

    def open(self, parameters: dict[str, Any]) -> Model:
        """Build it. The task's parameters go on top of those that the function has set."""
        module, _, name = self.function.partition(":")
        build = getattr(import_module(module, "task.instances"), name, None)
        if not callable(build):
            raise InputError(f"task.instances: {module} has no function {name}")
        try:
            model = build(self.seed)
        except Exception as error:  # a user's function may raise anything
            raise InputError(f"{module}.{self.name} raised {error!r}") from None
        require(
            isinstance(model, Model) and model.getStage() == SCIP_STAGE.PROBLEM,
            f"{module}.{self.name} must return a pyscipopt.Model that has not been solved",
        )
        model.hideOutput()
        model.setParams({**parameters, "misc/catchctrlc": False})  # see `new_model`
        return model
