"""A policy with one of its parts left to SCIP, to measure what that part is worth."""

from dataclasses import dataclass, replace

import numpy as np

from lit_rl.checkpoint import SavedPolicy
from lit_rl.task import Contender
from lit_rl.tasks.cutsel.policy.terms import ALL_ROUNDS, Decider, Ranker, Schedule

# No group can have these names, which are no identifiers.
ESCALATION, CUT_DECISIONS, RANKING = "the escalation", "the cut decisions", "the ranking of cuts"
POINTER = "the pointer"  # its rounds are ranked by efficacy instead


@dataclass(frozen=True)
class Ablation:
    """The recipe of a contender: a policy, and the groups or parts that it goes without."""

    policy: SavedPolicy
    parts: tuple[str, ...]

    def contender(self, name: str) -> Contender:
        """Enter it in an evaluation."""
        return Contender(name, name, self, f"{self.policy.contender().key} without {self.parts}")


class Ablated:
    """A `Decider` that goes without some parts."""

    def __init__(self, decider: Decider, parts: tuple[str, ...]) -> None:
        self._decider, self._parts, self.table = decider, parts, decider.table

    def settings(self, problem: np.ndarray) -> list[int]:
        assert self.table is not None
        pairs = zip(self.table.groups, self._decider.settings(problem), strict=True)
        return [0 if group in self._parts else choice for group, choice in pairs]

    def escalate(self, problem: np.ndarray, tree: np.ndarray) -> list[int]:
        moves = self._decider.escalate(problem, tree)
        return [0] * len(moves) if ESCALATION in self._parts else moves

    def plan(self, context: np.ndarray, at_start: bool) -> Schedule:
        if CUT_DECISIONS in self._parts:
            return Schedule(ALL_ROUNDS)
        plan = self._decider.plan(context, at_start)
        if RANKING in self._parts:
            return replace(plan, ranker=Ranker.SCIP)
        if POINTER in self._parts and plan.ranker == Ranker.POINTER:
            return replace(plan, ranker=Ranker.EFFICACY)
        return plan

    def pick(
        self, context: np.ndarray, cuts: np.ndarray, share: float, max_selected: int
    ) -> list[int]:
        return self._decider.pick(context, cuts, share, max_selected)
