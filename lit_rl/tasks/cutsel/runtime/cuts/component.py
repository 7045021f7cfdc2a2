"""The plugins that carry out the decisions on cuts."""

import math
from fnmatch import filter as matching
from typing import Any

import numpy as np
from pyscipopt import SCIP_RESULT, Model, Sepa
from pyscipopt.scip import Cutsel, Row

from lit_rl.errors import require
from lit_rl.tasks.cutsel.runtime import safety
from lit_rl.tasks.cutsel.runtime.component import (
    STOCK_CHOICE,
    Component,
    Decider,
    Freedom,
    Question,
    Spec,
)
from lit_rl.tasks.cutsel.runtime.cuts.decider import CutDecider, weight_shapes
from lit_rl.tasks.cutsel.runtime.cuts.features import CONTEXT_FEATURES, CUT_FEATURES
from lit_rl.tasks.cutsel.runtime.cuts.rounds import RootRounds
from lit_rl.tasks.cutsel.runtime.cuts.schedule import Asked
from lit_rl.tasks.cutsel.runtime.export import stored_choice
from lit_rl.tasks.cutsel.runtime.layers import Arrays, Shapes
from lit_rl.tasks.cutsel.runtime.parameters import defaults

_NAME = "lit_rl"
_FIRST = 10**8  # a priority above that of every stock plugin
_GATE_FREQUENCY = f"separating/{_NAME}/freq"


class Cuts(Component):
    """Ranks the root's cuts with a cut selector, and stops separation with a separator: the gate.

    The spec's `stop` holds the parameters that switch SCIP's own separators off. If it is None, no
    parameter is changed, and the gate skips all separation instead, the caller's too.
    """

    network = "lit_rl.tasks.cutsel.training.cuts.network.CutNetwork"
    options = "rounds", "high_level", "share", "glimpses", "tanh_clip", "beam"
    ragged = "cuts", "order"

    @classmethod
    def configure(cls, freedom: Freedom) -> Spec:
        names = matching(defaults(), "separating/*/freq")
        names += matching(defaults(), "constraints/*/sepafreq")
        return {"stop": {n: -1 for n in names if defaults()[n] != -1 and n not in freedom.reserved}}

    def checked_spec(self, origin: object) -> Spec:
        spec = self.spec
        valid = {
            "rounds": spec["rounds"] is None or _is_count(spec["rounds"], 0),
            "high_level": spec["high_level"] in ("solver", "schedule", "share", "none"),
            "share": spec["share"] is None or 0 < spec["share"] <= 1,
            "glimpses": _is_count(spec["glimpses"], 0),
            "beam": _is_count(spec["beam"], 1),
            "tanh_clip": 0 < spec["tanh_clip"] < math.inf,
        }
        for name, is_valid in valid.items():
            require(is_valid, f"{origin}: {spec[name]!r} is not a valid value of {name}")
        return spec | {"stop": spec["stop"] and stored_choice(spec["stop"], f"{origin}, stop")}

    def observations(self) -> Arrays:
        return {
            "question": np.array(Asked.NOTHING),
            "context": np.zeros(len(CONTEXT_FEATURES), "f"),
            "cuts": np.zeros((0, len(CUT_FEATURES)), "f"),
            "share": np.zeros((), "f"),
            "room": np.array(0),  # the most cuts that SCIP takes
        }

    def actions(self) -> Arrays:
        # `plan` holds the fields of a `Schedule`, in order.
        return {"plan": np.zeros(4, "f"), "order": np.zeros(0, np.int64)}

    def shapes(self, weights: Arrays) -> Shapes:
        return weight_shapes(self.spec["high_level"], weights)

    def decider(self, weights: Arrays) -> Decider:
        return CutDecider(self.spec, weights)

    def is_slow(self, question: Question) -> bool:
        return "cuts" in question

    def plug_in(self, model: Model) -> None:
        selector, gate = _Selector(self), _Gate(self)
        model.includeCutsel(selector, _NAME, "learned cut selection", _FIRST)
        model.includeSepa(gate, _NAME, "ends separation", _FIRST, freq=1, maxbounddist=1.0)
        model.setParam(f"separating/{_NAME}/expbackoff", 1)  # at every depth, not at 1, 4, 16...
        selector.model = gate.model = None  # PySCIPOpt's side of a cycle

    def reset(self) -> None:
        self.root = RootRounds(self.ask, self.spec["rounds"])

    def begin(self, model: Model) -> None:
        _call_gate(model, in_tree=True)

    def report(self) -> dict[str, str]:
        return {self.name: "its own" if self.root.has_intervened else STOCK_CHOICE}

    def _before_separators(self, model: Model) -> SCIP_RESULT:
        stop, overrides = self.spec["stop"], self.host.overrides
        if stop is None:
            self.root.begin_round(model)
            # NEWROUND makes SCIP skip every later separator and constraint handler.
            return SCIP_RESULT.NEWROUND if self.root.stopped else SCIP_RESULT.DIDNOTRUN
        self.root.stopped |= overrides.has_given_back(_GATE_FREQUENCY)
        if not (self.root.stopped or overrides.has_set(stop) or safety.reoptimises(model)):
            self.root.begin_round(model)
            if self.root.stopped:
                overrides.apply(model, stop)
        if model.getDepth() > 0:
            _call_gate(model, in_tree=False)  # nothing more to decide, until a restart
        return SCIP_RESULT.DIDNOTRUN

    def _select(self, model: Model, cuts: list[Row], root: bool, max_selected: int) -> Any:
        if not self.root.is_over(root):
            return self.root.select(model, cuts, max_selected) if root else None
        if self.spec["stop"] is None:  # the pool still offers cuts
            return {"nselectedcuts": 0, "result": SCIP_RESULT.SUCCESS}
        return None


def _is_count(value: Any, least: int) -> bool:
    return type(value) is int and value >= least


def _call_gate(model: Model, in_tree: bool) -> None:
    """Set where SCIP calls the gate, unless the caller has switched all separators off."""
    if model.getParam(_GATE_FREQUENCY) >= 0:
        model.setParam(_GATE_FREQUENCY, int(in_tree))


class _Selector(Cutsel):
    def __init__(self, component: Cuts) -> None:
        self._component = component

    def cutselselect(
        self, cuts: list[Row], forced: list[Row], root: bool, max_selected: int
    ) -> Any:
        answer = self._component.host.call(self._component._select, cuts, root, max_selected)
        return answer or {"result": SCIP_RESULT.DIDNOTFIND}


class _Gate(Sepa):
    def __init__(self, component: Cuts) -> None:
        self._component = component

    def sepaexeclp(self) -> Any:
        result = self._component.host.call(self._component._before_separators)
        return {"result": result or SCIP_RESULT.DIDNOTRUN}

    def sepaexecsol(self, solution: object) -> Any:
        return {"result": SCIP_RESULT.DIDNOTRUN}
