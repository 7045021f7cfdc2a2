"""REINFORCE with one optimiser."""

import torch
from lightning import LightningModule
from tensordict import TensorDict
from torch import Tensor

from lit_rl.algorithms.baselines import Baseline, BaselineName
from lit_rl.algorithms.policy_gradient import reinforce_loss
from lit_rl.algorithms.updates import exponential_decay, log_episodes, optimiser_step
from lit_rl.data.needs import Episodes
from lit_rl.errors import require_positive
from lit_rl.parallel import ranks
from lit_rl.policies.base import Likelihood, StochasticPolicy


class Reinforce(LightningModule):
    """Train all levels of a policy together, with one step for each batch of episodes.

    Args:
        policy: What is trained.
        lr: Adam's starting rate.
        lr_half_life_batches: The rate halves every so many batches; null keeps it.
        baseline: What returns are compared with. `leave_one_out` needs `data.samples` of 2 or more.
        average_decay: The share of the moving average that each batch keeps.
        entropy_bonus: The starting weight of entropy, in units of reward.
        entropy_half_life_batches: The bonus halves every so many batches; null keeps it.
        max_grad_norm: Longer gradients are scaled down to this; null leaves them.
    """

    batches: Tensor

    def __init__(
        self,
        policy: StochasticPolicy,
        *,
        lr: float = 1e-3,
        lr_half_life_batches: float | None = None,
        baseline: BaselineName = "leave_one_out",
        average_decay: float = 0.9,
        entropy_bonus: float = 0.0,
        entropy_half_life_batches: float | None = None,
        max_grad_norm: float | None = 2.0,
    ) -> None:
        super().__init__()
        require_positive(
            "model",
            lr=lr,
            lr_half_life_batches=lr_half_life_batches,
            entropy_half_life_batches=entropy_half_life_batches,
            max_grad_norm=max_grad_norm,
        )
        # Manual, so that a batch with nothing to learn from takes no step.
        self.automatic_optimization = False
        self.policy = policy
        self.baseline = Baseline(baseline, average_decay, policy.summary_size)
        self.lr, self.lr_half_life_batches = lr, lr_half_life_batches
        self.entropy_bonus = entropy_bonus
        self.entropy_half_life_batches = entropy_half_life_batches
        self.max_grad_norm = max_grad_norm
        self.register_buffer("batches", torch.tensor(0))

    def needs(self) -> Episodes:
        return Episodes(self.baseline.least_samples)

    def training_step(self, batch: TensorDict, batch_idx: int) -> None:
        log_episodes(self, batch)
        wanted = batch["steps", "trains"]
        if not (episodes := ranks.mean(int(batch["episodes", "trains"].sum()))):
            return
        lr = exponential_decay(self.lr, int(self.batches), self.lr_half_life_batches)
        bonus = exponential_decay(
            self.entropy_bonus, int(self.batches), self.entropy_half_life_batches
        )
        likelihood = self._likelihood(batch, wanted)
        advantage = self.baseline.advantages(batch, self.policy)
        loss = reinforce_loss(likelihood, advantage, episodes, bonus)
        critic_loss = self.baseline.loss(batch, self.policy, wanted)
        if ranks.mean(bool(likelihood.acted.any())):
            norm = optimiser_step(self, loss + critic_loss, lr, self.max_grad_norm)
            self.log_dict({"train/loss": loss, "train/grad_norm": norm, "train/lr": lr})
            self.log("train/entropy", likelihood.entropy[likelihood.acted].mean(), prog_bar=True)
            if self.baseline.critic is not None:
                self.log("train/critic_loss", critic_loss)
        self.policy.observe(batch)
        self.batches += 1

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.lr)

    def _likelihood(self, batch: TensorDict, wanted: Tensor) -> Likelihood:
        levels = [self.policy.likelihood(batch, level, wanted) for level in self.policy.levels()]
        log_prob, entropy, acted = (torch.stack(parts) for parts in zip(*levels, strict=True))
        return Likelihood(log_prob.sum(0), entropy.sum(0), acted.any(0))
