"""The mathematics of DQN. Shapes: B batch, A actions, n steps of a return."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_rl.policies.greedy import best_legal

LossName = Literal["huber", "squared"]


def td_targets(
    rewards: Tensor,  # [B, n]
    steps: Tensor,  # [B] how many rewards lie before the next state
    terminated: Tensor,  # [B] bool; false after a truncation, which bootstraps
    gamma: float,
    *,
    next_online_q: Tensor,  # [B, A] the online values for Double DQN, else `next_target_q`
    next_target_q: Tensor,  # [B, A] the target network's values
    next_legal: Tensor | None,  # [B, A] bool; may be all false after a termination
) -> Tensor:  # [B]
    """Return each transition's n-step target."""
    if not steps.shape == terminated.shape == rewards.shape[:1] == next_target_q.shape[:1]:
        # A [B, 1] flag would broadcast to [B, B] and still appear to train.
        raise ValueError(f"steps and terminated must each have shape [{len(rewards)}]")
    powers = torch.arange(rewards.shape[1] + 1.0, device=rewards.device)
    discounts = gamma**powers
    # The mask is on the choice, never on the value, which must stay finite.
    value = next_target_q.gather(1, best_legal(next_online_q, next_legal)[:, None])[:, 0]
    future = (discounts[steps] * value).masked_fill_(terminated, 0)
    # The padding is zero as it is stored, but a transform may have shifted it.
    is_padding = powers[:-1] >= steps[:, None]
    return (rewards * discounts[:-1]).masked_fill_(is_padding, 0).sum(1) + future


def td_loss(taken: Tensor, target: Tensor, name: LossName, weight: Tensor | None) -> Tensor:
    """Return the mean loss of values [B] against targets [B], weighted if there are weights [B]."""
    function = F.huber_loss if name == "huber" else F.mse_loss
    if weight is None:
        return function(taken, target)
    return (weight * function(taken, target, reduction="none")).mean()
