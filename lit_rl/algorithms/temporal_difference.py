"""The mathematics of DQN. Shapes: B batch, n steps of a return."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

LossName = Literal["huber", "squared"]


def td_targets(
    rewards: Tensor,  # [B, n]
    steps: Tensor,  # [B] how many rewards lie before the next state
    terminated: Tensor,  # [B] bool; false after a truncation, which bootstraps
    next_value: Tensor,  # [B] of the action that is chosen in the next state
    gamma: float,
) -> Tensor:  # [B]
    """Return each transition's n-step target."""
    if not steps.shape == terminated.shape == rewards.shape[:1] == next_value.shape:
        # A [B, 1] flag would broadcast to [B, B] and still appear to train.
        raise ValueError(f"steps, terminated and next_value must each have shape [{len(rewards)}]")
    powers = torch.arange(rewards.shape[1] + 1.0, device=rewards.device)
    discounts = gamma**powers
    future = (discounts[steps] * next_value).masked_fill_(terminated, 0)
    # The padding is zero as it is stored, but a transform may have shifted it.
    is_padding = powers[:-1] >= steps[:, None]
    return (rewards * discounts[:-1]).masked_fill_(is_padding, 0).sum(1) + future


def td_loss(taken: Tensor, target: Tensor, name: LossName, weight: Tensor | None) -> Tensor:
    """Return the mean loss of values [B] against targets [B], weighted if there are weights [B]."""
    function = F.huber_loss if name == "huber" else F.mse_loss
    if weight is None:
        return function(taken, target)
    return (weight * function(taken, target, reduction="none")).mean()
