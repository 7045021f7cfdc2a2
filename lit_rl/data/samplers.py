"""Which transitions make a batch: uniform, prioritised, or one cluster as likely as another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from lit_rl.data.clusters import greedy_clusters, neighbours
from lit_rl.data.placement import sent
from lit_rl.data.ring import Ring
from lit_rl.data.sum_tree import SumTree
from lit_rl.errors import require, require_positive


@dataclass(frozen=True)
class Source:
    """What a sampler draws from."""

    ring: Ring
    n_step: int
    rng: np.random.Generator
    describe: Callable[[TensorDict], tuple[Tensor, Tensor]]  # features [B, F], TD targets [B]


class Sampler:
    """Draw every stored transition equally often."""

    def start(self, source: Source) -> None:
        """Begin on an empty buffer."""
        self._source = source

    def written(self, tickets: np.ndarray) -> None:
        """Take note of rows that are new, or have lost their history."""

    def sample(self, batch_size: int, frames: int) -> TensorDict:
        """Return a batch."""
        source = self._source
        return source.ring.read(source.ring.draw(batch_size, source.rng), source.n_step)

    def learned(self, td_error: Tensor) -> None:
        """Take note of the errors [B] of the latest batch."""

    def state_dict(self) -> dict[str, Any]:
        """Return what it knows of the buffer, as arrays and plain values."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from there, after `start`."""


class PrioritisedSampler(Sampler):
    """Draw in proportion to a power of the TD error (Schaul et al., arXiv:1511.05952).

    TorchRL's sampler needs a compiled extension that loads with one version of torch alone.

    Args:
        alpha: The power. At 0 all are equally likely.
        beta: How much of the bias the importance weights take back at the start.
        beta_frames: It rises to 1 over this many frames; null keeps it.
    """

    def __init__(
        self, *, alpha: float = 0.6, beta: float = 0.4, beta_frames: int | None = None
    ) -> None:
        require(0 <= alpha <= 1 and 0 <= beta <= 1, "data.sampler: alpha and beta must be 0 to 1")
        require_positive("data.sampler", beta_frames=beta_frames)
        self.alpha, self.beta, self.beta_frames = alpha, beta, beta_frames

    def start(self, source: Source) -> None:
        super().start(source)
        self._tree, self._highest = SumTree(source.ring.size), 1.0
        self._tickets = np.empty(0, np.int64)
        self._newest = np.full(source.ring.columns, -1)

    def written(self, tickets: np.ndarray) -> None:
        ring = self._source.ring
        holds, is_new = ring.holds(tickets), tickets > self._newest[tickets % ring.columns]
        np.maximum.at(self._newest, tickets % ring.columns, tickets)
        changed = is_new | ~holds
        self._tree.set(tickets[changed] % ring.size, self._highest * holds[changed])

    def sample(self, batch_size: int, frames: int) -> TensorDict:
        ring, rng = self._source.ring, self._source.rng
        slots, priorities = self._tree.find(rng.random(batch_size))
        self._tickets = ring.ticket_of(slots)
        batch = ring.read(self._tickets, self._source.n_step)
        risen = min(frames / self.beta_frames, 1) if self.beta_frames else 0
        weight = (priorities.min() / priorities) ** (self.beta + (1 - self.beta) * risen)
        return batch.set("weight", sent(torch.as_tensor(weight, dtype=torch.float32), ring.device))

    def learned(self, td_error: Tensor) -> None:
        ring = self._source.ring
        priorities = (td_error.abs().double().cpu().numpy() + 1e-6) ** self.alpha
        self._highest = max(self._highest, float(priorities.max()))
        still = ring.holds(self._tickets)  # an actor may have overwritten some since
        self._tree.set(self._tickets[still] % ring.size, priorities[still])

    def state_dict(self) -> dict[str, Any]:
        return {"priorities": self._tree.leaves(), "highest": self._highest, "newest": self._newest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tree.set(np.arange(len(state["priorities"])), state["priorities"])
        self._highest, self._newest = state["highest"], state["newest"].copy()


class ClusterSampler(Sampler):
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

    def start(self, source: Source) -> None:
        super().start(source)
        self._batches = 0

    def sample(self, batch_size: int, frames: int) -> TensorDict:
        if self._batches % self.refresh_every_steps == 0:
            self._refresh()
        self._batches += 1
        chosen = self._source.rng.choice(len(self._chances), batch_size, p=self._chances)
        return self._candidates[torch.from_numpy(chosen)]

    def state_dict(self) -> dict[str, Any]:
        if not self._batches:
            return {}
        candidates = self._candidates.cpu().numpy()
        return {"batches": self._batches, "chances": self._chances, "candidates": candidates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._batches, self._chances = state["batches"], state["chances"].copy()
            candidates = TensorDict(state["candidates"], [len(self._chances)])
            self._candidates = candidates.clone().to(self._source.ring.device)

    def _refresh(self) -> None:
        source = self._source
        tickets = np.unique(source.ring.draw(self.pool, source.rng))
        self._candidates = source.ring.read(tickets, source.n_step)  # a copy, safe from writers
        features, targets = source.describe(self._candidates)
        action = self._candidates["action"].to(features.device)
        near = neighbours(features, targets, action, self.max_squared_distance, self.max_target_gap)
        cluster = greedy_clusters(near.cpu().numpy())
        sizes = np.bincount(cluster)
        self._chances = 1 / (len(sizes) * sizes[cluster])
