"""Grouping transitions that would teach the same thing. Shapes: P candidates, F features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.data.buffers.storage import RingStorage
from lit_rl.data.samplers.uniform import Context, Sampled, UniformSampler
from lit_rl.errors import InputError, require, require_positive


class ClusterSampler(UniformSampler):
    """Group like transitions, then draw a cluster uniformly and a member uniformly within it.

    Args:
        max_squared_distance: Neighbours have the same action, and target-network features at most
            this far apart.
        max_target_gap: Their TD targets also differ by at most this.
        pool: How many uniform candidates are clustered. The cost grows with its square, and not
            with the buffer.
        refresh_every_steps: Batches drawn from one pool.
    """

    def __init__(
        self,
        *,
        max_squared_distance: float = 10.0,
        max_target_gap: float = 1.0,
        pool: int = 1024,
        refresh_every_steps: int = 4,
    ) -> None:
        require_positive("data.sampler", pool=pool, refresh_every_steps=refresh_every_steps)
        require(pool <= 16384, f"data.sampler.pool must be at most 16384, not {pool}")
        require(
            min(max_squared_distance, max_target_gap) >= 0,
            "data.sampler: max_squared_distance and max_target_gap must be 0 or more",
        )
        self.max_squared_distance, self.max_target_gap = max_squared_distance, max_target_gap
        self.pool, self.refresh_every_steps = pool, refresh_every_steps

    def start(self, storage: RingStorage, context: Context) -> None:
        super().start(storage, context)
        self._batches, self._pool, self._cluster = 0, *np.empty((2, 0), np.int64)

    def sample(self, storage: RingStorage, batch_size: int) -> Sampled:
        still = storage.contains(self._pool)  # an actor may have overwritten some since
        self._pool, self._cluster = self._pool[still], self._cluster[still]
        if self._batches % self.refresh_every_steps == 0 or not len(self._pool):
            self._refresh(storage)
        self._batches += 1
        chances = 1 / np.bincount(self._cluster)[self._cluster]
        chosen = self._context.rng.choice(self._pool, batch_size, p=chances / chances.sum())
        return torch.from_numpy(chosen), {}

    def state_dict(self) -> dict[str, Any]:
        return {"batches": self._batches, "pool": self._pool, "cluster": self._cluster}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._batches = state_dict["batches"]
        self._pool, self._cluster = state_dict["pool"].copy(), state_dict["cluster"].copy()

    def _refresh(self, storage: RingStorage) -> None:
        if self._context.describe is None:
            raise InputError("data.sampler: this algorithm has no features to cluster by")
        self._pool = np.unique(storage.draw(self.pool, self._context.rng))
        candidates = storage.get(self._pool)
        features, targets = self._context.describe(candidates)
        action = candidates["action"].to(features.device)
        near = neighbours(features, targets, action, self.max_squared_distance, self.max_target_gap)
        self._cluster = greedy_clusters(near.cpu().numpy())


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
