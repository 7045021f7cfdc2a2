"""Noticing that the caller has used `setHeuristics`, `setPresolve` or `setSeparating`.

SCIP keeps no trace of a parameter being set to the value that it has. But each switch, at any
level, sets every plugin of its kind. So we add one that does nothing, with a value that no level
gives it.
"""

import re
from typing import Any

from pyscipopt import SCIP_HEURTIMING, SCIP_RESULT, Heur, Model, Presol, Sepa

_NAME, _LAST = "lit_rl_witness", -(10**8)
_WHAT = "shows whether a switch was used"
_ROOT_ONLY = 65534  # as a frequency, since no tree is deeper
_PRESOLVES = r"maxprerounds|presol\w+|implications"
# For each switch: the parameter that shows it, its value until then, and all that the switch sets.
_SWITCHES = (
    (f"heuristics/{_NAME}/freq", 0, re.compile(r"heuristics/.*")),
    (f"presolving/{_NAME}/maxrounds", 1, re.compile(rf"presolving/.*|.*/({_PRESOLVES})")),
    (f"separating/{_NAME}/freq", _ROOT_ONLY, re.compile(r"separating/.*|.*/sepafreq")),
    (f"separating/{_NAME}/priority", _LAST - 1, re.compile(r".*")),  # `resetParams`
)


def watch(model: Model) -> None:
    """Notice the switches that are used from here on."""
    heuristic, presolver, separator = _Heuristic(), _Presolver(), _Separator()
    timing = SCIP_HEURTIMING.BEFOREPRESOL
    model.includeHeur(heuristic, _NAME, _WHAT, "?", _LAST, freq=-1, timingmask=timing)
    model.includePresol(presolver, _NAME, _WHAT, _LAST, maxrounds=0)
    model.includeSepa(separator, _NAME, _WHAT, _LAST, freq=0)
    heuristic.model = presolver.model = separator.model = None  # PySCIPOpt's cycle
    model.setParams({name: value for name, value, _ in _SWITCHES})


def is_watched(model: Model) -> bool:
    """Whether `watch` has been called on it."""
    try:
        model.getParam(_SWITCHES[0][0])
    except KeyError:
        return False
    return True


def used(model: Model) -> list[re.Pattern[str]]:
    """Return a pattern of the parameters of each switch that was used since `watch`."""
    return [names for witness, value, names in _SWITCHES if model.getParam(witness) != value]


class _Heuristic(Heur):
    def heurexec(self, timing: object, is_infeasible: bool) -> Any:
        return {"result": SCIP_RESULT.DIDNOTRUN}


class _Presolver(Presol):
    def presolexec(self, rounds: int, timing: object) -> Any:
        return {"result": SCIP_RESULT.DIDNOTRUN}


class _Separator(Sepa):
    def sepaexeclp(self) -> Any:
        return {"result": SCIP_RESULT.DIDNOTRUN}

    def sepaexecsol(self, solution: object) -> Any:
        return {"result": SCIP_RESULT.DIDNOTRUN}
