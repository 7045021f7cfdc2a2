"""Training for the best solution by a deadline: the reward of a solve, and of each action."""

import math
from typing import cast

import numpy as np
import torch
from tensordict import TensorDict
from torch import nn

from lit_rl.episodes import Outcome
from lit_rl.evaluation.anytime import INCUMBENTS, primal_gaps, primal_integral
from lit_rl.policies.base import Level
from lit_rl.task import Row
from lit_rl.tasks.cutsel.runtime.search import Search
from lit_rl.tasks.cutsel.training.env import SolveEnv
from lit_rl.tasks.cutsel.training.heads import Heads

_NO_SOLUTION = -100.0  # below the reward of any cost that SCIP takes for finite
_NEARBY = 0.15  # of the solve's time: an action is compared with those this close to it
_LEAST_GAP = 1e-4
_CREDIT_WEIGHT = 5  # against the whole solve's reward, which sees further but is far noisier


class SearchHeads(Heads):
    """A solve holds dozens of its decisions, so it learns at a pace of its own."""

    def levels(self) -> dict[Level, nn.Module]:
        return {"low": self}


class DeadlineEnv(SolveEnv):
    """Rewards good solutions that come early, and credits each action of the search."""

    is_deadline = True

    def finish(self, episode: TensorDict) -> Outcome:
        steps, solve = episode["steps"], self._running
        steps["credit"] = torch.zeros(len(steps))
        search = cast(Search | None, solve.attachment.components.get("search"))
        if search and search.history and solve.row and solve.row.get(INCUMBENTS):
            ends = [*search.history, (solve.row["time"], solve.row[INCUMBENTS][-1][1])]
            own = _CREDIT_WEIGHT * torch.tensor(credits(ends)).float()
            steps["credit"][steps[search.key("asks")]] = own
        return super().finish(episode)

    def _reward(self) -> float:
        row = self._running.row
        return 0.0 if row is None else deadline_reward(row)

    def _penalty(self) -> float:
        return _NO_SOLUTION


def deadline_reward(row: Row) -> float:
    """Return about minus the sum of the last and the mean primal gap, up to a case's constant.

    A worker does not know the best cost. But samples of one case are only compared with each
    other, and logarithms of costs differ by about their gap.
    """
    if not row.get(INCUMBENTS):
        return 0.0 if row["finished"] else _NO_SOLUTION
    cost = row[INCUMBENTS][-1][1]
    return -2 * math.asinh(cost) - primal_integral(row, cost) / row["deadline_s"]


def credits(turns: list[tuple[float, float]]) -> np.ndarray:  # [actions]
    """Return each action's progress, less what its time bought in the actions around it.

    `turns` has the seconds and the cost as each action began, and at the end. Progress is in the
    logarithm of the gap to the last solution, or the first few steps would outweigh all others.
    """
    times, costs = np.array(turns).T
    gaps = primal_gaps(costs, costs[-1])
    floor = max(np.interp(times[-1] / 4, times, gaps) / 4, _LEAST_GAP)
    progress, seconds = -np.diff(np.log(gaps + floor)), np.diff(times).clip(1e-6)
    nearness = np.exp(-abs(times[:-1, None] - times[:-1]) / (_NEARBY * times[-1]))
    return progress - seconds * (nearness @ progress) / (nearness @ seconds)
