"""From what a plan cost to a reward for each of its joins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Shape = Literal["sqrt", "log"]
_SLACK_MS = 30.0  # so that noise and planning do not cut off a quick query
_PENALTY_MARGIN = 1.05


@dataclass(frozen=True)
class RewardScale:
    """How costs become rewards.

    Attributes:
        ms, cost: What counts as 1: PostgreSQL's median time and estimate on the training queries.
        cutoff: A plan is cut off at this many times PostgreSQL's own execution time.
    """

    shape: Shape
    ms: float
    cost: float
    cutoff: float

    def limit_ms(self, postgres_ms: float) -> float:
        """Return the time limit for a query that PostgreSQL executes in `postgres_ms`."""
        return self.cutoff * postgres_ms + _SLACK_MS

    def rewards(self, shares: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return the rewards of added costs that are already divided by their unit."""
        return -np.sqrt(shares) if self.shape == "sqrt" else -np.log1p(shares)

    def shares(self, rewards: Sequence[float]) -> np.ndarray:
        """Undo `rewards`."""
        return np.square(rewards) if self.shape == "sqrt" else np.expm1(np.negative(rewards))

    def penalty(self, limit_ms: float, estimated_work: Sequence[float]) -> np.ndarray:
        """Return rewards for a plan that was cut off, and so showed no time for any join.

        Their sum is a little below the least that a plan within the limit can get, which is with
        its time spread evenly. It falls on the joins in proportion to their estimated work.
        """
        joins = len(estimated_work)
        least = self.rewards(np.full(joins, limit_ms / self.ms / joins)).sum()
        return _PENALTY_MARGIN * least * np.array(estimated_work) / sum(estimated_work)
