"""Grouping transitions that would teach the same thing. Shapes: P candidates, F features."""

import numpy as np
import torch
from torch import Tensor


def neighbours(
    features: Tensor,  # [P, F]
    targets: Tensor,  # [P]
    action: Tensor,  # [P]
    max_squared_distance: float,
    max_target_gap: float,
) -> Tensor:  # [P, P] bool
    """Tell which pairs are alike. Each transition is its own neighbour, whatever the rounding."""
    features = features.float() - features.float().mean(0)  # less cancels in the products below
    squares = features.square().sum(1)
    distance = torch.addmm(squares[:, None] + squares, features, features.T, alpha=-2)
    near = (distance <= max_squared_distance) & (action[:, None] == action)
    near &= (targets[:, None] - targets).abs_() <= max_target_gap
    return near.fill_diagonal_(True)


def greedy_clusters(near: np.ndarray) -> np.ndarray:  # [P, P] -> [P]
    """Number the clusters: each is the transition with the most remaining neighbours, with them."""
    cluster, remaining = np.full(len(near), -1), near.sum(1)
    count = 0
    while remaining[centre := remaining.argmax()] > 1:
        members = near[centre] & (cluster < 0)
        cluster[members], count = count, count + 1
        remaining -= near[members].sum(0)
        remaining[members] = 0
    alone = cluster < 0
    cluster[alone] = count + np.arange(alone.sum())
    return cluster
