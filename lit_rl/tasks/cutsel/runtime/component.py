"""A component: one idea for making SCIP better. CONTRIBUTING.md shows how to add one."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pyscipopt import Model

from lit_rl.errors import require
from lit_rl.tasks.cutsel.runtime.host import Host
from lit_rl.tasks.cutsel.runtime.layers import Arrays, Shapes
from lit_rl.tasks.cutsel.runtime.parameters import Parameters

Spec = dict[str, Any]  # a component's part of a stored selector, in plain values
Question = dict[str, np.ndarray]  # some of its `observations`
Answer = Mapping[str, list[Any]]  # some of its `actions`
Decider = Callable[[Question], Answer]
STOCK_CHOICE = "stock"  # to leave something to SCIP


@dataclass(frozen=True)
class Freedom:
    """What a task lets its components change."""

    groups: dict[str, dict[str, Parameters]]  # the table of settings, by group and choice
    reserved: Collection[str]  # the user's parameters, and those of frozen groups
    for_deadline: bool = False  # the aim is the best solution by then, and not to finish


class Component(ABC):
    """Puts its own questions to the policy during a solve, and carries out the answers.

    Each model gets a copy, on which `host` and `ask` are set.

    Args:
        name: That of its folder.
        spec: What `configure` returned, and the values of its `options`.
    """

    network: str  # the path of the `Network` that is trained for it, as that imports torch
    options: tuple[str, ...] = ()  # the arguments of the policy, or `rounds`, that it needs
    ragged: tuple[str, ...] = ()  # observations and actions whose length varies
    host: Host
    ask: Decider

    def __init__(self, name: str, spec: Spec) -> None:
        self.name, self.spec = name, spec

    @classmethod
    def configure(cls, freedom: Freedom) -> Spec:
        """Return what it must remember of the task."""
        return {}

    def checked_spec(self, origin: object) -> Spec:
        """Return a stored spec in the right types, or refuse an edit that no config could make."""
        return self.spec

    @abstractmethod
    def observations(self) -> Arrays:
        """Return its keys, as they are in a step in which it asks nothing."""

    @abstractmethod
    def actions(self) -> Arrays:
        """Return zeros of the shapes and types of its answers."""

    @abstractmethod
    def shapes(self, weights: Arrays) -> Shapes:
        """Return the shapes that stored weights must have, at the width that these have."""

    @abstractmethod
    def decider(self, weights: Arrays) -> Decider:
        """Return its trained network in NumPy."""

    def is_slow(self, question: Question) -> bool:
        """Whether answering takes time even when deployed. Training then charges for it."""
        return False

    def plug_in(self, model: Model) -> None:
        """Include plugins of its own, once for each model. They call back through `host.call`."""

    def reset(self) -> None:
        """Forget the last solve."""

    def begin(self, model: Model) -> None:
        """Start a solve, before presolving."""

    def branched(self, model: Model) -> None:
        """Act after SCIP has branched on a node."""

    def end(self) -> None:
        """Stop any work of its own: the solve is over. It may be called more than once."""

    @abstractmethod
    def report(self) -> dict[str, str]:
        """Name what it chose in this solve, under its own name or as `NAME: HEAD`."""


class Part(NamedTuple):
    """A component, and who answers it. A selector is a list of these."""

    component: Component
    decider: Decider


@cache
def _folders() -> list[str]:
    found = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [module.name for module in found if module.ispkg and module.name != "integrations"]


def component_class(name: str, origin: object = "task.components") -> type[Component]:
    """Return the class of a folder beside this file: `node_order` holds `NodeOrder`."""
    require(
        name in _folders(),
        f"{origin}: {name!r} is not one of {', '.join(_folders())}. If it is a component of your "
        "own, install lit_rl from the source that has its folder",
    )
    package, kind = import_module(f"{__package__}.{name}"), name.title().replace("_", "")
    require(hasattr(package, kind), f"{origin}: the folder {name} defines no class {kind}")
    return getattr(package, kind)


def build(specs: Mapping[str, Spec], origin: object = "task.components") -> list[Component]:
    """Make the components of a list."""
    return [component_class(name, origin)(name, spec) for name, spec in specs.items()]


def specs_of(init_args: Mapping[str, Any], rounds: int | None = None) -> dict[str, Spec]:
    """Return the components of a `CutPolicy`, given its arguments and the task's `rounds`."""
    options = {**init_args, "rounds": rounds}
    spaces = (
        init_args["spaces"] if init_args["high_level"] == "solver" else {"cuts": {"stop": None}}
    )
    return {
        name: spec | {option: options[option] for option in component_class(name).options}
        for name, spec in spaces.items()
    }
