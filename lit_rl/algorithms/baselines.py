"""What a return is compared with, to cut the variance of a policy gradient."""

from typing import Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from lit_rl.algorithms.policy_gradient import episode_returns, leave_one_out, returns_to_go
from lit_rl.errors import require
from lit_rl.networks.mlp import mlp
from lit_rl.parallel import ranks
from lit_rl.policies.base import StochasticPolicy

BaselineName = Literal["leave_one_out", "moving_average", "critic"]


class Baseline(nn.Module):
    """Turns a batch's rewards into advantages."""

    average: Tensor

    def __init__(self, name: BaselineName, average_decay: float, summary_size: int) -> None:
        super().__init__()
        require(0 <= average_decay < 1, "model.average_decay must be at least 0 and below 1")
        require(
            name != "critic" or summary_size, "model.baseline: this policy has no critic's view"
        )
        self.name, self.average_decay = name, average_decay
        self.least_samples = 2 if name == "leave_one_out" else 1  # of each case
        self.critic = mlp(summary_size, 64, 1) if name == "critic" else None
        self.register_buffer("average", torch.tensor(torch.nan))

    def advantages(self, batch: TensorDict, policy: StochasticPolicy) -> Tensor:  # [S]
        """Return each step's advantage, and move the moving average on."""
        return self._of_returns(batch, policy) + batch["steps"].get("credit", 0)

    def _of_returns(self, batch: TensorDict, policy: StochasticPolicy) -> Tensor:  # [S]
        steps, episodes = batch["steps"], batch["episodes"]
        if self.critic is not None:
            with torch.no_grad():
                return self._errors(batch, policy)
        returns = episode_returns(steps["reward"], steps["episode"], len(episodes))
        if self.name == "leave_one_out":
            return (returns - leave_one_out(returns, episodes["group"]))[steps["episode"]]
        trained = returns[episodes["trains"]]
        total, count = ranks.totals(float(trained.sum()), len(trained))
        mean = returns.new_tensor(total / count)
        expected = torch.where(self.average.isnan(), mean, self.average)
        self.average.copy_(torch.lerp(mean, expected, self.average_decay))
        return (returns - expected)[steps["episode"]]

    def loss(self, batch: TensorDict, policy: StochasticPolicy, wanted: Tensor) -> Tensor:
        """Return the critic's mean squared error over the wanted steps [S], or 0 with no critic."""
        if self.critic is None:
            return self.average.new_zeros(())
        return self._errors(batch, policy)[wanted].square().sum() / ranks.mean(int(wanted.sum()))

    def _errors(self, batch: TensorDict, policy: StochasticPolicy) -> Tensor:  # [S]
        assert self.critic is not None
        steps = batch["steps"]
        returns = returns_to_go(steps["reward"], steps["episode"], len(batch["episodes"]))
        return returns - self.critic(policy.summarise(batch).detach())[:, 0]
