"""Prioritised experience replay."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_rl.data.buffers.placement import sent
from lit_rl.data.buffers.storage import RingStorage
from lit_rl.data.samplers.sum_tree import SumTree
from lit_rl.data.samplers.uniform import Context, Sampled, UniformSampler
from lit_rl.errors import require, require_positive


class PrioritisedSampler(UniformSampler):
    """Draw in proportion to a power of the TD error (Schaul et al., arXiv:1511.05952).

    TorchRL's sampler needs a compiled extension that loads with one version of torch alone.

    Args:
        alpha: The power. At 0 all are equally likely.
        beta: How much of the bias the importance weights take back at the start.
        beta_frames: It rises to 1 over this many frames; null keeps it.
    """

    uses_priorities = True

    def __init__(
        self, *, alpha: float = 0.6, beta: float = 0.4, beta_frames: int | None = None
    ) -> None:
        require(0 <= alpha <= 1 and 0 <= beta <= 1, "data.sampler: alpha and beta must be 0 to 1")
        require_positive("data.sampler", beta_frames=beta_frames)
        self.alpha, self.beta, self.beta_frames = alpha, beta, beta_frames

    def start(self, storage: RingStorage, context: Context) -> None:
        super().start(storage, context)
        self._tree, self._highest = SumTree(storage.max_size), 1.0

    def extend(self, index: Tensor) -> None:
        """Give new transitions the highest priority, and none to what can no longer be read."""
        storage, written = self._storage, index.numpy()
        older = storage.oldest_beside(written)
        changed = np.concatenate([written.ravel(), older[~storage.contains(older)]])
        self._tree.set(changed % storage.max_size, self._highest * storage.contains(changed))

    def sample(self, storage: RingStorage, batch_size: int) -> Sampled:
        slots, priorities = self._tree.find(self._context.rng.random(batch_size))
        risen = min(self._context.frames() / self.beta_frames, 1) if self.beta_frames else 0
        weight = (priorities.min() / priorities) ** (self.beta + (1 - self.beta) * risen)
        weights = sent(torch.as_tensor(weight, dtype=torch.float32), storage.placement.device)
        return torch.from_numpy(storage.index_of(slots)), {"priority_weight": weights}

    def update_priority(
        self, index: Tensor, priority: Tensor, *, storage: RingStorage | None = None
    ) -> None:
        indices = index.cpu().numpy()
        priorities = (priority.abs().double().cpu().numpy() + 1e-6) ** self.alpha
        self._highest = max(self._highest, float(priorities.max()))
        still = self._storage.contains(indices)  # an actor may have overwritten some since
        self._tree.set(indices[still] % self._storage.max_size, priorities[still])

    def state_dict(self) -> dict[str, Any]:
        return {"priorities": self._tree.leaves(), "highest": self._highest}

    def state_among(self, saved: dict[str, dict[str, Any]]) -> dict[str, Any] | None:
        return super().state_among(saved) or saved.get(UniformSampler.__name__)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict:  # a uniform sampler's buffer, in which all count as new
            slots = np.arange(self._storage.max_size)
            held = self._storage.contains(self._storage.index_of(slots))
            state_dict = {"priorities": held.astype(float), "highest": 1.0}
        self._tree.set(np.arange(len(state_dict["priorities"])), state_dict["priorities"])
        self._highest = state_dict["highest"]
