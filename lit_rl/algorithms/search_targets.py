"""The mathematics of learning from a search. Shapes: B batch, A actions, R rows of whole games."""

import numpy as np
import torch
from torch import Tensor


def masked_kl(logits: Tensor, target: Tensor, legal: Tensor) -> Tensor:  # all [B, A] -> [B]
    """Return KL(target ‖ softmax of the legal logits). An illegal logit has no effect at all."""
    log_policy = logits.masked_fill(~legal, -torch.inf).log_softmax(-1).masked_fill(~legal, 0)
    return (torch.xlogy(target, target) - target * log_policy).sum(-1)


def rmse(value: Tensor, target: Tensor) -> Tensor:  # [B], [B] -> []
    """Return the root mean squared error, with a gradient of 0 where it is 0."""
    if value.shape != target.shape:
        raise ValueError(f"values {value.shape} would broadcast against targets {target.shape}")
    return torch.linalg.vector_norm(value - target) / len(value) ** 0.5


def rearranged(rows: Tensor, orders: Tensor, first: int) -> Tensor:  # [B, N], [K, N] -> [B, N]
    """Gather the rows by each of K orders in turn, beginning with number `first`."""
    turns = (first + torch.arange(len(rows), device=rows.device)) % len(orders)
    return rows.gather(1, orders[turns])


def value_targets(
    best_value: np.ndarray,  # [R] the search's, for the team to move
    action_value: np.ndarray,  # [R] of the action then taken
    to_play: np.ndarray,  # [R]
    reward: np.ndarray,  # [R] of the action that led here, for the team that took it
    terminated: np.ndarray,  # [R]
    trace: float,
) -> np.ndarray:  # [R]
    """Return the points to come for each row's team (Q(λ), Harutyunyan et al., arXiv:1602.04951).

    That is the search's value, plus `trace` times how much better than expected the game then
    went. So a move that only explored is not held against the position.
    """
    best, taken, team, gain = (a.tolist() for a in (best_value, action_value, to_play, reward))
    targets = [0.0] * len(best)
    for row in np.flatnonzero(~terminated)[::-1].tolist():
        later = targets[row + 1] if team[row + 1] == team[row] else -targets[row + 1]
        targets[row] = best[row] + trace * (gain[row + 1] + later - taken[row])
    return np.array(targets, np.float32)
