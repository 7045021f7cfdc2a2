"""How large a replay buffer is and where it lies, settled before any worker starts."""

from dataclasses import dataclass
from pathlib import Path

import torch

from lit_rl.collectors.streams import Stream
from lit_rl.data.buffers.placement import Placement, Storage, place, size_text
from lit_rl.data.buffers.storage import RingStorage, bytes_per_row
from lit_rl.errors import require
from lit_rl.utils.files import cache_folder
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)


def least_capacity(stream: Stream, columns: int, steps_per_job: int) -> int:
    """Return the rows that hold one job of each actor, with the frames that it refers to."""
    return columns * (stream.most_rows(steps_per_job) + (stream.stacked_frames() or 1) + 2)


@dataclass(frozen=True)
class BufferSize:
    """The options of `ReplayData` that shape its storage."""

    stream: Stream
    columns: int
    capacity: int
    storage: Storage
    storage_dir: str | None
    learner: torch.device

    def check(self, steps_per_job: int) -> None:
        """Refuse a buffer that is too small for its actors, or too large for the machine."""
        least = least_capacity(self.stream, self.columns, steps_per_job)
        require(
            self.capacity >= least,
            f"data.capacity must be at least {least} for {self.columns} environments",
        )
        self._place(self.storage, self.capacity * bytes_per_row(self.stream))

    def new_storage(self, n_step: int, announces: bool) -> RingStorage:
        """Return an empty ring. What it stores, and so its true size, shows at the first write."""
        placement = self._place(self.storage, self.capacity * bytes_per_row(self.stream))
        rows = self.capacity // self.columns

        def on_allocate(size: int) -> None:
            self._place(placement.kind, size)
            if announces:
                count = rows * self.columns
                log.info(f"Replay buffer: {count:,} rows, {size_text(size)}, {placement}.")

        return RingStorage(self.stream, self.columns, rows, placement, n_step, on_allocate)

    def _place(self, storage: Storage, size: int) -> Placement:
        folder = Path(self.storage_dir).expanduser() if self.storage_dir else cache_folder()
        return place(storage, size, self.learner, folder)
