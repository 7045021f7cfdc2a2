"""Giving parameters back to SCIP's defaults, when the tree shows an instance to be hard."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime import safety
from lit_rl.tasks.cutsel.runtime.chooser import Chooser
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE, Freedom, Spec
from lit_rl.tasks.cutsel.runtime.layers import FORBIDDEN
from lit_rl.tasks.cutsel.runtime.problem import bounded_gap

# The parameters that each action gives back. The last also restarts the solve.
ACTIONS = {
    "branching": ("branching/", "nodeselection/", "conflict/"),
    "heuristics": ("heuristics/",),
    "restart": ("separating/", "cutselection/", "presolving/", "constraints/", "propagating/"),
}
_STAY_ODDS = {"branching": 10, "heuristics": 10, "restart": 20}  # against the action, at first
_CHECK_POINTS = [30 * 4**number for number in range(6)]  # nodes, so that a solve repeats exactly
_BIAS_PER_CHECK = 0.8  # so that a tree larger than any in training is escalated in the end
_STALLED_BIAS = 2.0  # with no training, a tree that is stalled at 480 nodes is restarted
# A tree is stalled if it has closed less of the gap, unless so few nodes are open that it will end.
_LEAST_CLOSED, _LEAST_OPEN = 0.5, 0.25
_RESTARTS = ("presolving/maxrestarts", "estimation/restarts/restartpolicy", "limits/restarts")


class Escalation(Chooser):
    """Decides on each of the `ACTIONS` at each check point. Its spec says if it may `restart`."""

    features = (
        "earlier_checks",
        "gap",
        "has_incumbent",
        "gap_closed_in_tree",
        "estimated_growth",
        "open_share",
        "iterations_per_node",
        "depth",
        *(f"can_{action}" for action in ACTIONS),
    )

    @property
    def heads(self) -> dict[str, dict[str, float]]:
        return {action: {STOCK_CHOICE: _STAY_ODDS[action], "take": 1} for action in ACTIONS}

    @classmethod
    def configure(cls, freedom: Freedom) -> Spec:
        return {"restart": _RESTARTS[0] not in freedom.reserved}

    def checked_spec(self, origin: object) -> Spec:
        return {"restart": self.spec["restart"] is True}

    def reset(self) -> None:
        super().reset()
        self.taken: list[str] = []  # the actions of this solve
        self._checks = 0

    def branched(self, model: Model) -> None:
        checks, overrides = self._checks, self.host.overrides
        if checks == len(_CHECK_POINTS) or model.getNTotalNodes() < _CHECK_POINTS[checks]:
            return
        self._checks += 1
        is_open = [overrides.has_changed(prefixes) for prefixes in ACTIONS.values()]
        if not any(is_open):
            return
        features = [checks, *_tree_features(model), *is_open]
        bias = bias_at(checks, is_open)
        if checks and is_stalled(dict(zip(self.features, features, strict=True))):
            bias[list(ACTIONS).index("restart"), 1] += _STALLED_BIAS
        chosen = self.choose(model, features, bias)
        for action, can in zip(ACTIONS, is_open, strict=True):
            if can and chosen[action] != STOCK_CHOICE:
                overrides.restore(model, ACTIONS[action])
                self.taken.append(action)
                if action == "restart" and self._may_restart(model):
                    model.restartSolve()

    def report(self) -> dict[str, str]:
        return {self.name: " and ".join(self.taken) or STOCK_CHOICE}

    def _may_restart(self, model: Model) -> bool:
        """Whether restarts are the policy's to decide. Past `limits/restarts`, SCIP gives up."""
        is_ours = all(self.host.overrides.is_ours(model, name) for name in _RESTARTS)
        return self.spec["restart"] and is_ours and safety.is_restartable(model)


def bias_at(checks: float, is_open: Sequence[bool]) -> np.ndarray:  # [actions, 2]
    """Favour acting after many check points, and forbid what would change nothing."""
    return np.array([[0, _BIAS_PER_CHECK * checks if can else FORBIDDEN] for can in is_open], "f")


def is_stalled(features: Mapping[str, float]) -> bool:
    """Whether a tree neither closes its gap nor runs out of nodes."""
    return features["gap_closed_in_tree"] < _LEAST_CLOSED and features["open_share"] > _LEAST_OPEN


def _tree_features(model: Model) -> list[float]:
    primal, dual, root = model.getPrimalbound(), model.getDualbound(), model.getDualboundRoot()
    gap, root_gap = (bounded_gap(primal, bound, model.infinity()) for bound in (dual, root))
    nodes, iterations = max(model.getNNodes(), 1), model.getNLPIterations() + 1
    estimate = model.getTreesizeEstimation()  # negative until SCIP has one
    return [
        gap**0.25,
        abs(primal) < model.infinity(),
        max(1 - gap / max(root_gap, 1e-9), 0),
        min(math.log10(max(estimate / nodes, 1)), 3) if estimate > 0 else 1,
        min(model.getNNodesLeft() / nodes, 1),
        math.log10(iterations / model.getNTotalNodes() + 1),
        math.log10(1 + model.getDepth()),
    ]
