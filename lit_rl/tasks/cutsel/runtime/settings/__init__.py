"""SCIP's parameters for each instance, chosen from a table before presolving."""

from collections.abc import Mapping
from functools import cached_property

from pyscipopt import Model

from lit_rl.errors import require
from lit_rl.tasks.cutsel.runtime import safety
from lit_rl.tasks.cutsel.runtime.chooser import Chooser
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE, Freedom, Spec
from lit_rl.tasks.cutsel.runtime.export import stored_choice
from lit_rl.tasks.cutsel.runtime.parameters import Parameters

_STOCK_ODDS = 1.5  # against each other choice of its group


class Settings(Chooser):
    """Takes one choice from each group. Its spec holds the `groups`."""

    # These win on small models and can ruin others.
    risky = ("heuristics", "off"), ("branching", "pscost")

    def __init__(self, name: str, spec: Spec) -> None:
        super().__init__(name, spec)
        self.groups: dict[str, dict[str, Parameters]] = spec["groups"]

    @cached_property
    def heads(self) -> dict[str, dict[str, float]]:
        return {
            group: {choice: _STOCK_ODDS if choice == STOCK_CHOICE else 1 for choice in choices}
            for group, choices in self.groups.items()
        }

    @classmethod
    def configure(cls, freedom: Freedom) -> Spec:
        return {"groups": freedom.groups}

    def checked_spec(self, origin: object) -> Spec:
        groups = {}
        for group, choices in self.groups.items():
            groups[group] = {
                name: stored_choice(parameters, f"{origin}, choice {group}.{name}")
                for name, parameters in choices.items()
            }
            is_first = next(iter(choices.items()), None) == (STOCK_CHOICE, {})
            require(is_first, f"{origin}: the group {group} must begin with an empty `stock`")
        return {"groups": groups}

    def parameters(self, chosen: Mapping[str, str]) -> Parameters:
        """Join the parameters of one choice from each group. A later group wins."""
        parameters: Parameters = {}
        for group, choice in chosen.items():
            parameters |= self.groups[group][choice]
        return parameters

    def begin(self, model: Model) -> None:
        parameters = self.parameters(self.choose(model))
        self.host.overrides.apply(model, safety.suited(model, parameters))
