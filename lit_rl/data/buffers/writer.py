"""A TorchRL writer with one head for each actor."""

from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torchrl.data import Writer

from lit_rl.data.buffers.storage import COLUMN, RingStorage


class ColumnWriter(Writer):
    """Appends rows [T, N] to the N columns from their `column` on. The storage holds the heads."""

    _storage: RingStorage

    def extend(self, data: TensorDict) -> torch.Tensor:  # [T, N]
        indices = self._storage.next_indices(int(data.get(COLUMN)[0, 0]), *data.shape)
        self._storage.set(indices, data)
        return torch.from_numpy(indices)

    def add(self, data: TensorDict) -> torch.Tensor:
        return self.extend(data.reshape(1, 1))[0, 0]

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It has no state of its own."""

    def dumps(self, path: Path) -> None:
        """It has no state of its own."""

    def loads(self, path: Path) -> None:
        """It has no state of its own."""

    def _empty(self, empty_write_count: bool = True) -> None:
        """It has no state of its own."""
