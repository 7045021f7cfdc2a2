"""Changing parameters in a caller's model, and taking those changes back."""

import re
from collections.abc import Collection
from contextlib import suppress

from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime import switches
from lit_rl.tasks.cutsel.runtime.parameters import Parameters, defaults


class Overrides:
    """Our changes to one model. A value that is neither ours nor the default is the caller's.

    Args:
        keep: Parameters that are the caller's whatever their value.
    """

    def __init__(self, keep: Collection[str] = ()) -> None:
        self.given_back: set[str] = set()  # the prefixes that `restore` has been given
        self._own: Parameters = {}
        self._callers = set(keep)
        self._is_watching = False
        self._switched: list[re.Pattern[str]] = []

    def watch_switches(self, model: Model) -> None:
        """From here on, all that a switch such as `setHeuristics` sets is the caller's."""
        switches.watch(model)
        self._is_watching = True

    def apply(self, model: Model, parameters: Parameters) -> None:
        """Set those of the parameters that the caller has left alone."""
        if self._is_watching:
            self._switched = switches.used(model)
        for name, value in parameters.items():
            # This model may lack a plugin, and SCIP refuses to change a parameter that is fixed.
            with suppress(KeyError, ValueError):
                if self.is_ours(model, name):
                    model.setParam(name, value)
                    self._own[name] = value

    def restore(self, model: Model, prefixes: tuple[str, ...] = ("",)) -> None:
        """Take back our changes to the parameters whose names start so."""
        names = [name for name in self._own if name.startswith(prefixes)]
        self.apply(model, {name: defaults()[name] for name in names})
        for name in names:
            del self._own[name]
        self.given_back.update(prefixes)

    def has_changed(self, prefixes: tuple[str, ...]) -> bool:
        """Whether `restore` would have anything to do."""
        return any(name.startswith(prefixes) for name in self._own)

    def has_given_back(self, name: str) -> bool:
        """Whether a parameter lies under a prefix that was restored in this solve."""
        return name.startswith(tuple(self.given_back))

    def has_set(self, parameters: Parameters) -> bool:
        """Whether there are any, and all are among our changes."""
        return bool(parameters) and parameters.items() <= self._own.items()

    def is_ours(self, model: Model, name: str) -> bool:
        """Whether the caller has left a parameter alone."""
        if any(pattern.fullmatch(name) for pattern in self._switched):
            return False
        if model.getParam(name) != self._own.get(name, defaults()[name]):
            self._callers.add(name)
        return name not in self._callers
