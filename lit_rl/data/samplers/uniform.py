"""Uniform sampling from a ring, and the base of the other samplers."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data.replay_buffers import Sampler

from lit_rl.data.buffers import snapshot
from lit_rl.data.buffers.storage import RingStorage

Sampled = tuple[Tensor, dict[Any, Tensor]]  # indices [B], and further keys for the batch


@dataclass(frozen=True)
class Context:
    """What a sampler may ask of its run."""

    rng: np.random.Generator
    frames: Callable[[], int] = lambda: 0
    describe: Callable[[TensorDict], tuple[Tensor, Tensor]] | None = None  # the algorithm's


class UniformSampler(Sampler):
    """Draw every stored transition equally often, with replacement."""

    uses_priorities = False

    def __init_subclass__(cls) -> None:
        # TorchRL's metaclass would otherwise show `*args, **kwargs` in place of the options.
        cls.__signature__ = inspect.signature(partial(cls.__init__, None))

    def start(self, storage: RingStorage, context: Context) -> None:
        """Begin on an empty buffer."""
        self._storage, self._context = storage, context

    def sample(self, storage: RingStorage, batch_size: int) -> Sampled:
        return torch.from_numpy(storage.draw(batch_size, self._context.rng)), {}

    def state_dict(self) -> dict[str, Any]:
        """Return what it knows of the buffer, as arrays and plain values."""
        return {}

    def state_among(self, saved: dict[str, dict[str, Any]]) -> dict[str, Any] | None:
        """Pick what it can go on from, of a snapshot's states by their sampler's class."""
        return saved.get(type(self).__name__)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from there, after `start`."""

    def dumps(self, path: Path) -> None:
        snapshot.write({"state": self.state_dict()}, Path(path, "sampler.pt"))

    def loads(self, path: Path) -> None:
        self.load_state_dict(snapshot.read(Path(path, "sampler.pt"))["state"])

    def _empty(self) -> None:
        self.start(self._storage, self._context)
