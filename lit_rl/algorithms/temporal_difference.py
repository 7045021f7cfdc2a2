"""The mathematics of DQN. Shapes: B batch, A actions, n steps of a return."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_rl.policies.greedy import best_legal

LossName = Literal["huber", "squared"]


def td_targets(
    rewards: Tensor,  # [B, n] zero after `steps`
    steps: Tensor,  # [B] how many rewards lie before the next state
    terminated: Tensor,  # [B] bool; false after a truncation, which bootstraps
    gamma: float,
    *,
    next_choosing: Tensor,  # [B, A] the online values for Double DQN, else `next_pricing`
    next_pricing: Tensor,  # [B, A] the target network's values
    next_legal: Tensor | None,  # [B, A] bool; may be all false after a termination
) -> Tensor:  # [B]
    """Return each transition's n-step target."""
    if not steps.shape == terminated.shape == rewards.shape[:1] == next_pricing.shape[:1]:
        # A [B, 1] flag would broadcast to [B, B] and still appear to train.
        raise ValueError(f"steps and terminated must each have shape [{len(rewards)}]")
    discounts = gamma ** torch.arange(rewards.shape[1] + 1.0, device=rewards.device)
    # The mask is on the choice, never on the price, which must stay finite.
    price = next_pricing.gather(1, best_legal(next_choosing, next_legal)[:, None])[:, 0]
    future = (discounts[steps] * price).masked_fill_(terminated, 0)
    return (rewards * discounts[:-1]).sum(1) + future


def td_loss(taken: Tensor, target: Tensor, name: LossName, weight: Tensor | None) -> Tensor:
    """Return the mean loss of values [B] against targets [B], weighted if there are weights [B]."""
    function = F.huber_loss if name == "huber" else F.mse_loss
    if weight is None:
        return function(taken, target)
    return (weight * function(taken, target, reduction="none")).mean()
