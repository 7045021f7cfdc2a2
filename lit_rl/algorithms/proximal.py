"""The mathematics of PPO. Shapes: T time, N environments, B batch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


def generalised_advantages(
    reward: Tensor,  # [T, N]
    value: Tensor,  # [T, N]
    next_value: Tensor,  # [T, N] of the state that followed, which after a truncation is the last
    terminated: Tensor,  # [T, N] bool
    done: Tensor,  # [T, N] bool: terminated or truncated
    gamma: float,
    gae_lambda: float,
) -> Tensor:  # [T, N]
    """Return GAE(λ) (Schulman et al., arXiv:1506.02438). A truncation bootstraps."""
    if not reward.shape == value.shape == next_value.shape == terminated.shape == done.shape:
        raise ValueError(
            f"all inputs must have shape {list(reward.shape)}, or they would broadcast"
        )
    errors = reward + gamma * next_value.masked_fill(terminated, 0) - value
    return _scan(errors.flip(0), (gamma * gae_lambda * ~done).flip(0), 0).flip(0)


def discounted_so_far(
    reward: Tensor,  # [T, N]
    starts: Tensor,  # [T, N] bool: where a sum begins anew
    gamma: float,
    before: Tensor | float,  # [N] the last row of the previous batch's result
) -> Tensor:  # [T, N]
    """Return each episode's discounted sum of past rewards, whose spread scales the rewards."""
    return _scan(reward, gamma * ~starts, before)


def _scan(terms: Tensor, factors: Tensor, first: Tensor | float) -> Tensor:
    """Return x[t] = terms[t] + factors[t] × x[t − 1], in NumPy, whose calls cost less."""
    sums, weights = terms.cpu().numpy().copy(), factors.cpu().numpy()
    latest = np.asarray(torch.as_tensor(first).cpu())
    for row, weight in zip(sums, weights, strict=True):
        row += weight * latest
        latest = row
    return torch.from_numpy(sums).to(terms.device)


class Clipped(NamedTuple):
    """The policy's loss, and how far it has moved from the one that acted."""

    loss: Tensor
    kl: Tensor  # an estimate that is never negative
    share: Tensor  # of the ratios outside the clip range


def clipped_objective(
    log_prob: Tensor,  # [B]
    old_log_prob: Tensor,  # [B]
    advantage: Tensor,  # [B]
    clip: float,
) -> Clipped:
    """Return PPO's clipped surrogate, as a loss (Schulman et al., arXiv:1707.06347)."""
    if not log_prob.shape == old_log_prob.shape == advantage.shape:
        raise ValueError(f"all inputs must have shape {list(log_prob.shape)}")
    log_ratio = log_prob - old_log_prob
    ratio = log_ratio.clamp(max=20).exp()  # an overflow would make a NaN of a clipped term
    loss = -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
    change = ratio.detach() - 1
    return Clipped(loss, (change - log_ratio.detach()).mean(), (change.abs() > clip).float().mean())
