"""Predicting whether a learned plan will beat PostgreSQL's, without asking for PostgreSQL's.

Planning is often most of what there is to save, so the guard cannot compare the two plans. It is a
ridge regression of the measured gain on the query's size and the network's own forecast.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lit_rl.tasks.joinorder.planning.search import BeamEntry
from lit_rl.tasks.joinorder.training.rewards import RewardScale

_RIDGE = 1.0
_LOSS_WEIGHT = 2.0  # time lost on a query counts this many times as much as time won


class Trial(NamedTuple):
    """One query under both plans: in milliseconds of planning and execution, or in estimates."""

    features: list[float]
    postgres: float
    learned: float
    weight: int
    deciding: float = 0.0  # the milliseconds that the learned plan took to choose


def guard_features(found: Sequence[BeamEntry], scale: RewardScale) -> list[float]:
    """Return the regression's inputs for a query and its learned plan."""
    problems = [one.forest.problem for one in found]
    predicted = sum(scale.shares(one.rewards).sum() for one in found)
    return [
        float(np.log(predicted + 0.01)),
        float(np.log(sum(problem.scan_cost.sum() for problem in problems) / scale.cost + 0.01)),
        float(np.log(max(len(problem.rows) for problem in problems))),
        float(np.log(sum(problem.linked.sum() for problem in problems) + 1)),
    ]


@dataclass(frozen=True)
class Guard:
    """Lets a plan through if the logarithm of its predicted speed-up reaches the threshold."""

    weights: list[float]
    bias: float
    threshold: float

    def allows(self, features: Sequence[float]) -> bool:
        gain = float(np.dot(self.weights, features)) + self.bias
        return gain >= self.threshold

    @classmethod
    def tuned(cls, training: Sequence[Trial], validation: Sequence[Trial]) -> "Guard":
        """Fit the forecast on all trials, and choose the threshold on the validation ones."""
        trials = [*training, *validation]
        features = np.array([trial.features for trial in trials])
        gains = np.log([trial.postgres / trial.learned for trial in trials])
        centred = features - features.mean(0)
        gram = centred.T @ centred + _RIDGE * np.eye(features.shape[1])
        weights = np.linalg.solve(gram, centred.T @ gains)
        # Plans do better on the queries they were trained on, so the level is the validation's.
        held_out = slice(len(training), None)
        forecasts = features[held_out] @ weights
        bias = float((gains[held_out] - forecasts).mean())
        saved = np.array([t.weight * (t.postgres - t.learned) for t in trials[held_out]])
        worth = np.where(saved < 0, _LOSS_WEIGHT * saved, saved)
        # Never below 0, where no gain is predicted. On a tie the lowest wins.
        thresholds = np.append(np.linspace(0, 2, 21), 1e9)
        totals = [worth[forecasts + bias >= threshold].sum() for threshold in thresholds]
        return cls(weights.tolist(), bias, float(thresholds[np.argmax(totals)]))
