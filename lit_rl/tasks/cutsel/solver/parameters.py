"""SCIP's parameters: their defaults, its presets, and changing them in a caller's model."""

from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from typing import Any

from pyscipopt import SCIP_PARAMEMPHASIS, SCIP_PARAMSETTING, Model

from lit_rl.errors import InputError

Parameters = dict[str, Any]

EMPHASES = ("easycip", "feasibility", "hardlp", "optimality")
_PARTS = {"heuristics": "setHeuristics", "presolving": "setPresolve", "separating": "setSeparating"}
_LEVELS = ("off", "fast", "aggressive")
PRESETS = (*EMPHASES, *(f"{part} {level}" for part in _PARTS for level in _LEVELS))
# A preset would keep these from the caller: their presolvers, start solutions and proposals.
_SPARED = ("presolving/maxrounds", "heuristics/completesol/freq", "heuristics/trysol/freq")


@cache
def defaults() -> Parameters:
    """Return every parameter of stock SCIP. Do not change the result."""
    return Model().getParams()


def preset(name: str) -> Parameters:
    """Return what one of the `PRESETS` changes."""
    model = Model()
    if name in EMPHASES:
        model.setEmphasis(getattr(SCIP_PARAMEMPHASIS, name.upper()))
    else:
        part, level = name.split()
        getattr(model, _PARTS[part])(getattr(SCIP_PARAMSETTING, level.upper()))
    return {key: value for key, value in changed(model.getParams()).items() if key not in _SPARED}


def changed(parameters: Parameters) -> Parameters:
    """Keep the parameters that differ from SCIP's defaults."""
    # A run may come from another SCIP, whose parameters this one lacks.
    return {n: value for n, value in parameters.items() if value != defaults().get(n, value)}


def require_known(name: str, known: Collection[str], origin: object) -> None:
    """Refuse the name of a parameter that SCIP lacks."""
    if name not in known:
        hint = "".join(f"; did you mean {near}?" for near in get_close_matches(name, known, 1))
        raise InputError(f"{origin}: SCIP has no parameter {name}{hint}")


def named_by_user(given: Parameters) -> Parameters:
    """Return those that are the user's. Of a file that lists all, only those that it changes."""
    return changed(given) if len(given) > len(defaults()) / 2 else given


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
        names = [name for name in self._own if name.startswith(prefixes)]
        self.apply(model, {name: defaults()[name] for name in names})
        self._own = {name: value for name, value in self._own.items() if name not in names}

    def has_changed(self, prefixes: tuple[str, ...]) -> bool:
        """Whether `restore` would have anything to do."""
        return any(name.startswith(prefixes) for name in self._own)

    def is_ours(self, model: Model, name: str) -> bool:
        """Whether the caller has left a parameter alone."""
        if model.getParam(name) != self._own.get(name, defaults()[name]):
            self._callers.add(name)
        return name not in self._callers
