"""A ring and its sampler, safe to write to and draw from in different threads."""

import threading
from collections.abc import Mapping

import numpy as np
from tensordict import TensorDict
from torch import Tensor

from lit_rl.data.samplers import Sampler, Source


class ReplayBuffer:
    """A batch is a copy made under the writers' lock, so no write can tear it."""

    def __init__(self, source: Source, sampler: Sampler) -> None:
        self._ring, self._sampler, self._lock = source.ring, sampler, threading.Lock()
        sampler.start(source)

    def write(self, first_column: int, rows: Mapping[str, np.ndarray]) -> None:
        """Append rows [T, N, ...] to one worker's columns."""
        with self._lock:
            self._sampler.written(self._ring.write(first_column, rows))

    def sample(self, batch_size: int, frames: int) -> TensorDict:
        """Return a whole batch, with replacement. The buffer must hold a transition."""
        with self._lock:
            return self._sampler.sample(batch_size, frames)

    def learned(self, td_error: Tensor) -> None:
        """Pass on the errors of the latest batch."""
        with self._lock:
            self._sampler.learned(td_error)
