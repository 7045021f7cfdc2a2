"""Changing parameters in a caller's model, and taking those changes back."""

import re
from collections.abc import Collection
from contextlib import suppress

from pyscipopt import Model

from lit_rl.tasks.cutsel.solver.parameters import Parameters, defaults

PLUGIN_NAME = "lit_rl"
GATE_FREQUENCY = f"separating/{PLUGIN_NAME}/freq"
# SCIP keeps no trace of a parameter being set to the value that it has. But `setHeuristics`,
# `setPresolve` and `setSeparating` also reach one that we never switch off. For each switch: that
# parameter, its value when off, and the others that the switch sets.
_SWITCHES = (
    ("heuristics/trysol/freq", -1, re.compile(r"heuristics/.*")),
    ("presolving/maxrounds", 0, re.compile(r"presolving/.*|.*/maxprerounds|.*/presol\w+")),
    (GATE_FREQUENCY, -1, re.compile(r"separating/.*|.*/sepafreq")),
)


class Overrides:
    """Our changes to one model. A value that is neither ours nor the default is the caller's.

    Args:
        keep: Parameters that are the caller's whatever their value.
    """

    def __init__(self, keep: Collection[str] = ()) -> None:
        self._own: Parameters = {}
        self._callers = set(keep)

    def apply(self, model: Model, parameters: Parameters) -> None:
        """Set those of the parameters that the caller has left alone."""
        for name, value in parameters.items():
            # This model may lack a plugin, and SCIP refuses to change a parameter that is fixed.
            with suppress(KeyError, ValueError):
                if self.is_ours(model, name):
                    model.setParam(name, value)
                    self._own[name] = value

    def restore(self, model: Model, prefixes: tuple[str, ...] = ("",)) -> None:
        """Take back our changes to the parameters whose names start so."""
        self._cede_to_switches(model)
        names = [name for name in self._own if name.startswith(prefixes)]
        self.apply(model, {name: defaults()[name] for name in names})
        for name in names:
            del self._own[name]

    def has_changed(self, prefixes: tuple[str, ...]) -> bool:
        """Whether `restore` would have anything to do."""
        return any(name.startswith(prefixes) for name in self._own)

    def is_ours(self, model: Model, name: str) -> bool:
        """Whether the caller has left a parameter alone."""
        if model.getParam(name) != self._own.get(name, defaults()[name]):
            self._callers.add(name)
        return name not in self._callers

    def _cede_to_switches(self, model: Model) -> None:
        """Where the caller may have used a switch on top of our changes, all of them are theirs."""
        for witness, off, pattern in _SWITCHES:
            names = list(filter(pattern.fullmatch, self._own))
            is_changed = any(model.getParam(name) != self._own[name] for name in names)
            with suppress(KeyError):  # a fixed setting has no gate
                if is_changed or model.getParam(witness) == off:
                    self._callers.update(names)
