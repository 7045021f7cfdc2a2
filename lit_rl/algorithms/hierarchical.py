"""REINFORCE for a policy of two levels that learn at their own pace."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from tensordict import TensorDict
from torch import Tensor

from lit_rl.algorithms.baselines import Baseline, BaselineName
from lit_rl.algorithms.policy_gradient import reinforce_loss
from lit_rl.algorithms.updates import exponential_decay, log_episodes, optimiser_step
from lit_rl.data.needs import Episodes
from lit_rl.episodes import concatenate
from lit_rl.errors import require_positive
from lit_rl.parallel import ranks
from lit_rl.policies.base import Level, StochasticPolicy


@dataclass(frozen=True)
class _LevelOptions:
    lr: float
    batch_size: int | None
    every_batches: int
    entropy_bonus: float


class HierarchicalReinforce(LightningModule):
    """Train each level with its own optimiser, on the episodes that came since its last turn.

    Args:
        policy: What is trained. It has a high level, a low one, or both.
        high_lr: The high level's starting rate.
        high_batch_size: Episodes in each of its steps; null takes all that wait in one step.
        high_every_batches: It has a turn after this many batches.
        high_entropy_bonus: The starting weight of its entropy, in units of reward.
        low_lr: The low level's starting rate.
        low_batch_size: Episodes in each of its steps; null takes all that wait in one step.
        low_every_batches: It has a turn after this many batches.
        low_entropy_bonus: The starting weight of its entropy, in units of reward.
        lr_half_life_batches: Both rates halve every so many batches; null keeps them.
        entropy_half_life_batches: Both bonuses halve every so many batches; null keeps them.
        baseline: What returns are compared with. `leave_one_out` needs `data.samples` of 2 or more.
        average_decay: The share of the moving average that each batch keeps.
        max_grad_norm: Longer gradients are scaled down to this; null leaves them.
        hint_weight: Has no effect. Stored runs' configs hold it.
    """

    batches: Tensor

    def __init__(
        self,
        policy: StochasticPolicy,
        *,
        high_lr: float = 1e-2,
        high_batch_size: int | None = None,
        high_every_batches: int = 1,
        high_entropy_bonus: float = 0.0,
        low_lr: float = 1e-3,
        low_batch_size: int | None = None,
        low_every_batches: int = 1,
        low_entropy_bonus: float = 0.0,
        lr_half_life_batches: float | None = None,
        entropy_half_life_batches: float | None = None,
        baseline: BaselineName = "leave_one_out",
        average_decay: float = 0.9,
        max_grad_norm: float | None = 2.0,
        hint_weight: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(
            "model",
            high_lr=high_lr,
            high_batch_size=high_batch_size,
            high_every_batches=high_every_batches,
            low_lr=low_lr,
            low_batch_size=low_batch_size,
            low_every_batches=low_every_batches,
            lr_half_life_batches=lr_half_life_batches,
            entropy_half_life_batches=entropy_half_life_batches,
            max_grad_norm=max_grad_norm,
        )
        self.automatic_optimization = False
        self.policy = policy
        self.baseline = Baseline(baseline, average_decay, policy.summary_size)
        self.lr_half_life_batches = lr_half_life_batches
        self.entropy_half_life_batches = entropy_half_life_batches
        self.max_grad_norm = max_grad_norm
        self._options = {
            "high": _LevelOptions(high_lr, high_batch_size, high_every_batches, high_entropy_bonus),
            "low": _LevelOptions(low_lr, low_batch_size, low_every_batches, low_entropy_bonus),
        }
        self._levels = sorted(policy.levels())  # the high one first
        self._waiting: dict[Level, list[TensorDict]] = {level: [] for level in self._levels}
        self._parts_done: int | None = None  # of a turn that `max_steps` has cut short
        self.register_buffer("batches", torch.tensor(0))

    def needs(self) -> Episodes:
        unfinished = None if self._parts_done is None else self._waiting[self._levels[-1]][-1]
        return Episodes(self.baseline.least_samples, unfinished)

    def training_step(self, batch: TensorDict, batch_idx: int) -> None:
        if self._parts_done is None:
            log_episodes(self, batch)
            if not ranks.mean(bool(batch["steps", "trains"].any())):
                return
            batch = batch.select("steps", "episodes", "ragged").copy()
            batch["steps", "advantage"] = self.baseline.advantages(batch, self.policy)
            for waiting in self._waiting.values():
                waiting.append(batch)
        for level in self._levels:
            waiting = self._waiting[level]
            if len(waiting) >= self._options[level].every_batches:
                self._take_turn(level, concatenate([b.to(self.device) for b in waiting]))
                if self._parts_done is not None:
                    return
                waiting.clear()
        self._parts_done = None
        self.policy.observe(batch)
        self.batches += 1

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        trained = {
            level: [*modules.parameters()] for level, modules in self.policy.levels().items()
        }
        trained[self._levels[0]] += self.baseline.parameters()
        return [torch.optim.Adam(trained[one], lr=self._options[one].lr) for one in self._levels]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["parts_done"] = self._parts_done
        checkpoint["waiting_batches"] = {
            level: [batch.cpu().to_dict() for batch in batches]
            for level, batches in self._waiting.items()
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._parts_done = checkpoint["parts_done"]
        for level, batches in checkpoint["waiting_batches"].items():
            self._waiting[level] = [TensorDict(batch) for batch in batches]
            for batch in self._waiting[level]:
                batch["steps"].auto_batch_size_(1)
                batch["episodes"].auto_batch_size_(1)

    def _take_turn(self, level: Level, batch: TensorDict) -> None:
        options, steps = self._options[level], batch["steps"]
        lr = exponential_decay(options.lr, int(self.batches), self.lr_half_life_batches)
        bonus = exponential_decay(
            options.entropy_bonus, int(self.batches), self.entropy_half_life_batches
        )
        episodes = batch["episodes", "trains"].nonzero()[:, 0]
        size = options.batch_size or len(batch["episodes"])
        first, self._parts_done = self._parts_done or 0, None
        # Ranks may have unequal numbers of episodes that train, but take equally many steps.
        for part in range(first, math.ceil(ranks.most(len(episodes))[0] / size)):
            chosen = episodes[part * size : (part + 1) * size]
            wanted = torch.isin(steps["episode"], chosen)
            likelihood = self.policy.likelihood(batch, level, wanted)
            if not ranks.mean(bool(likelihood.acted.any())):
                continue
            if self.global_step == self.trainer.max_steps:  # Lightning looks only between batches
                self._parts_done = part
                return
            count = ranks.mean(len(chosen))
            loss = reinforce_loss(likelihood, steps["advantage"], count, bonus)
            self.log_dict({f"train/{level}_loss": loss, f"train/{level}_lr": lr})
            entropy = likelihood.entropy[likelihood.acted].mean()
            self.log(f"train/{level}_entropy", entropy, prog_bar=level == "high")
            if level == self._levels[0] and self.baseline.critic is not None:
                critic_loss = self.baseline.loss(batch, self.policy, wanted)
                self.log("train/critic_loss", critic_loss)
                loss = loss + critic_loss
            norm = optimiser_step(self, loss, lr, self.max_grad_norm, self._levels.index(level))
            self.log(f"train/{level}_grad_norm", norm)
