"""SCIP's parameters: their defaults, their types, and its presets."""

import math
import re
import sys
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any

from pyscipopt import SCIP_PARAMEMPHASIS, SCIP_PARAMSETTING, Model

from lit_rl.errors import InputError, require

Parameters = dict[str, Any]

EMPHASES = ("easycip", "feasibility", "hardlp", "optimality")
_PARTS = {"heuristics": "setHeuristics", "presolving": "setPresolve", "separating": "setSeparating"}
_LEVELS = ("off", "fast", "aggressive")
PRESETS = (*EMPHASES, *(f"{part} {level}" for part in _PARTS for level in _LEVELS))
# A preset would keep these from the caller: their presolvers, start solutions and proposals.
_SPARED = ("presolving/maxrounds", "heuristics/completesol/freq", "heuristics/trysol/freq")
# What only steers the search is listed, so that a parameter of a later SCIP is refused until known.
_STEERS_SEARCH = re.compile(
    r"(branching|conflict|cutselection|estimation|heuristics|history|nodeselection|presolving"
    r"|propagating|separating)/.+"
    r"|constraints/\w+/(\w*sepa\w*|propfreq|maxprerounds|presol\w+|maxrounds\w*|implications"
    r"|cliquelifting)"
    r"|lp/(pricing|\w+algorithm|\w+agelimit|cleanup\w+|scaling|presolving|solutionpolishing"
    r"|rowrepswitch|refactorinterval|solvefreq)"
    r"|misc/usesymmetry"
)
# Tolerances, and propagators forced to run where a pricer makes them wrong.
_UNSAFE = re.compile(r".*(tol|tolfac|tolfactor|streps|hugebound|tolerance|/force)")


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


def require_harmless(parameters: Parameters, origin: object) -> None:
    """Refuse any parameter that could change an answer."""
    for name in parameters:
        require(
            _STEERS_SEARCH.fullmatch(name) and not _UNSAFE.fullmatch(name),
            f"{origin}: {name} is a tolerance, a limit, or otherwise no mere choice of how to "
            "search. If you want it, put it in task.settings, where it holds for all sides",
        )


def named_by_user(given: Parameters) -> Parameters:
    """Return those that are the user's. Of a file that lists all, only those that it changes."""
    return changed(given) if len(given) > len(defaults()) / 2 else given


def silent_model() -> Model:
    """Return an empty model that prints nothing but errors."""
    (model := Model()).hideOutput()
    return model


def typed_parameters(
    parameters: Mapping[str, Any], origin: object, scratch: Model | None = None
) -> Parameters:
    """Return the parameters in SCIP's own types, or say which name or value it refuses."""
    if not parameters:
        return {}
    model, typed = scratch or silent_model(), {}
    for name, value in parameters.items():
        require_known(name, defaults(), origin)
        try:
            typed[name] = _as_type_of(defaults()[name], value)
            model.setParam(name, typed[name])
        except (ValueError, TypeError, KeyError, OverflowError):
            raise InputError(f"{origin}: {value!r} is not a valid value of {name}") from None
    return typed


def _as_type_of(default: Any, value: Any) -> Any:
    if isinstance(default, bool):
        return {"true": True, "false": False}[str(value).lower()]
    if isinstance(default, int):
        if not float(value).is_integer():
            raise ValueError(value)
        return int(value) if str(value).lstrip("+-").isdecimal() else int(float(value))
    if isinstance(default, float):
        if math.isnan(float(value)):
            raise ValueError(value)
        # SCIP writes its largest number rounded up, which Python would read as infinite.
        return max(min(float(value), sys.float_info.max), -sys.float_info.max)
    return str(value)
