"""A ring and its sampler, safe to write to and draw from in different threads."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensordict import TensorDict
from torch import Tensor

from lit_rl.data import snapshot
from lit_rl.data.samplers import Sampler, Source
from lit_rl.errors import require


class ReplayBuffer:
    """A batch is a copy made under the writers' lock, so no write can tear it."""

    def __init__(self, source: Source, sampler: Sampler) -> None:
        self._ring, self._sampler, self._lock = source.ring, sampler, threading.Lock()
        self._rng, self.device = source.rng, source.ring.device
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

    def save(self, path: Path, extras: dict[str, Any]) -> None:
        """Write a snapshot. Actors that arrive meanwhile wait."""
        with self._lock:
            own = {"ring": self._ring.state_dict(), "rng": self._rng.bit_generator.state}
            sampler = {type(self._sampler).__name__: self._sampler.state_dict()}
            snapshot.write(own | {"sampler": sampler, "extras": extras}, path)

    def load(self, path: Path) -> dict[str, Any]:
        """Fill the empty buffer from a snapshot, and return the extras that were saved with it."""
        content, kind = snapshot.read(path), type(self._sampler).__name__
        require(
            content["ring"]["shape"] == self._ring.shape() and kind in content["sampler"],
            f"{path}: saved with another capacity, sampler or number of environments. To resume "
            "with an empty buffer, add --data.save_buffer=false",
        )
        self._ring.load_state_dict(content["ring"])
        self._sampler.load_state_dict(content["sampler"][kind])
        self._rng.bit_generator.state = content["rng"]
        return content["extras"]
