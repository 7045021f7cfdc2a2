"""Passes over the latest generations of self-play."""

from collections import deque
from typing import Any

import numpy as np
from tensordict import TensorDict

from lit_rl.data.samplers import Sampler, Source
from lit_rl.errors import require_positive


class WindowSampler(Sampler):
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

    def start(self, source: Source) -> None:
        super().start(source)
        self._window: deque[np.ndarray] = deque(maxlen=self.generations * source.ring.columns)
        self._undealt = self._fresh = np.empty(0, np.int64)

    def written(self, tickets: np.ndarray) -> None:
        self._fresh = tickets[self._source.ring.holds(tickets) & (tickets >= tickets[0])]
        self._window.append(self._fresh)
        self._undealt = self._undealt[:0]

    def sample(self, batch_size: int, frames: int) -> TensorDict:
        ring, rng = self._source.ring, self._source.rng
        while len(self._undealt) < batch_size:
            # A worker that outruns the others overwrites its own older games.
            held = (tickets := np.concatenate(self._window))[ring.holds(tickets)]
            self._undealt = np.concatenate([self._undealt, rng.permutation(held)])
        batch = ring.read(self._undealt[:batch_size], 1)
        if len(self._fresh):
            batch.set("fresh", ring.read(rng.choice(self._fresh, batch_size), 1))
        self._undealt, self._fresh = self._undealt[batch_size:], self._fresh[:0]
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"window": list(self._window), "undealt": self._undealt, "fresh": self._fresh}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._window.extend(tickets.copy() for tickets in state["window"])
        self._undealt, self._fresh = state["undealt"].copy(), state["fresh"].copy()
