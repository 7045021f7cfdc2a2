"""TorchRL's replay buffer, on a ring and a sampler of ours."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torchrl.data import TensorDictReplayBuffer
from torchrl.envs import Transform

from lit_rl.data.buffers import snapshot
from lit_rl.data.buffers.storage import COLUMN, RingStorage
from lit_rl.data.buffers.transforms import BatchTransforms
from lit_rl.data.buffers.writer import ColumnWriter
from lit_rl.data.samplers.uniform import Context, UniformSampler
from lit_rl.errors import require


class ReplayBuffer(TensorDictReplayBuffer):
    """A batch is a copy made under the writers' lock, so no actor's thread can tear it."""

    def __init__(
        self,
        storage: RingStorage,
        sampler: UniformSampler,
        context: Context,
        transforms: Sequence[Transform] = (),
    ) -> None:
        sampler.start(storage, context)
        super().__init__(
            storage=storage,
            writer=ColumnWriter(),
            sampler=sampler,
            collate_fn=lambda batch: batch,
            # A transform can have one parent, and a DataModule may be fitted twice.
            transform=BatchTransforms(*(transform.clone() for transform in transforms)),
        )
        self._draws = context.rng

    def write(self, first_column: int, rows: TensorDict) -> None:
        """Append rows [T, N] to one worker's columns."""
        self.extend(rows.copy().set(COLUMN, torch.tensor(first_column).expand(rows.shape)))

    def update_tensordict_priority(self, data: TensorDict) -> None:
        """Pass a batch's `td_error` on. TorchRL's own does so for its own sampler alone."""
        if self.sampler.uses_priorities:
            self.update_priority(data.get("index"), data.get(self.priority_key))

    def write_snapshot(self, path: Path, extras: dict[str, Any]) -> None:
        """Save it, with these values. Actors that arrive meanwhile wait."""
        with self._replay_lock:
            own = {"ring": self.storage.state_dict(), "rng": self._draws.bit_generator.state}
            sampler = {type(self.sampler).__name__: self.sampler.state_dict()}
            snapshot.write(own | {"sampler": sampler, "extras": extras}, path)

    def read_snapshot(self, path: Path) -> dict[str, Any]:
        """Fill the empty buffer, and return the values that were saved with it."""
        content = snapshot.read(path)
        state = self.sampler.state_among(content["sampler"])
        require(
            self.storage.fits(content["ring"]) and state is not None,
            f"{path}: saved with another capacity, sampler or number of environments. To resume "
            "with an empty buffer, add --data.save_buffer=false",
        )
        self.storage.load_state_dict(content["ring"])
        self.sampler.load_state_dict(state or {})
        self._draws.bit_generator.state = content["rng"]
        return content["extras"]
