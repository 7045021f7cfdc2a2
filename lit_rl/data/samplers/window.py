"""Passes over the latest generations of self-play."""

from collections import deque
from typing import Any

import numpy as np
import torch

from lit_rl.data.buffers.storage import RingStorage
from lit_rl.data.samplers.uniform import Context, Sampled, UniformSampler
from lit_rl.errors import require_positive


class WindowSampler(UniformSampler):
    """Deal out a sliding window of generations without replacement, shuffled anew as it slides.

    A generation is one batch of games from each worker. The first batch after new games also
    holds a sample of them as `fresh`, for the loss on positions that were never trained on. These
    two options take the place of `data.capacity` and `data.samples_per_frame`.

    Args:
        generations: How many the window holds.
        passes: How often a position is trained on while it is there, on average.
    """

    def __init__(self, *, generations: int = 3, passes: float = 3) -> None:
        require_positive("data.sampler", generations=generations, passes=passes)
        self.generations, self.passes = generations, passes

    def start(self, storage: RingStorage, context: Context) -> None:
        super().start(storage, context)
        self._window: deque[np.ndarray] = deque(maxlen=self.generations * storage.columns)
        self._undealt = self._fresh = np.empty(0, np.int64)

    def extend(self, index: torch.Tensor) -> None:
        written = index.numpy().ravel()
        self._fresh = written[self._storage.contains(written)]
        self._window.append(self._fresh)
        self._undealt = self._undealt[:0]

    def sample(self, storage: RingStorage, batch_size: int) -> Sampled:
        rng, fresh = self._context.rng, {}
        while len(self._undealt) < batch_size:
            # A worker that outruns the others overwrites its own older games.
            held = (indices := np.concatenate(self._window))[storage.contains(indices)]
            self._undealt = np.concatenate([self._undealt, rng.permutation(held)])
        if len(self._fresh):
            transitions = storage.get(rng.choice(self._fresh, batch_size)).exclude("next")
            fresh = {("fresh", key): value for key, value in transitions.items()}
        dealt, self._undealt = np.split(self._undealt, [batch_size])
        self._fresh = self._fresh[:0]
        return torch.from_numpy(dealt), fresh

    def state_dict(self) -> dict[str, Any]:
        return {"window": list(self._window), "undealt": self._undealt, "fresh": self._fresh}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._window.extend(indices.copy() for indices in state_dict["window"])
        self._undealt, self._fresh = state_dict["undealt"].copy(), state_dict["fresh"].copy()
