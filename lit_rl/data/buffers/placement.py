"""Where a replay buffer lives, decided before any of it is allocated."""

import math
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import psutil
import torch

from lit_rl.errors import InputError, require
from lit_rl.utils.files import require_writable

Storage = Literal["auto", "cpu", "cuda", "disk"]
_SHARE_OF_GPU = 0.8  # the learner needs the rest


@dataclass(frozen=True)
class Placement:
    """A device, or a folder for memory-mapped files."""

    device: torch.device
    folder: Path | None = None

    @property
    def kind(self) -> Storage:
        """The value of `data.storage` that stands for it."""
        if self.folder is not None:
            return "disk"
        return "cpu" if self.device.type == "cpu" else "cuda"

    def __str__(self) -> str:
        if self.folder is not None:
            return f"memory-mapped in {self.folder}"
        return "in main memory" if self.device.type == "cpu" else f"on {self.device}"

    def allocate(self, shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        """Return zeros. In main memory they take room only once they are written to."""
        if self.folder is not None:
            # A file with no name is gone with the process, however that ends.
            with tempfile.TemporaryFile(dir=self.folder) as file:
                if hasattr(os, "posix_fallocate"):  # or a full disk would be a bus error later
                    size = math.prod(shape) * np.dtype(dtype).itemsize
                    os.posix_fallocate(file.fileno(), 0, size)
                return torch.from_numpy(np.memmap(file, dtype, "r+", shape=shape))
        if self.device.type == "cpu":
            return torch.from_numpy(np.zeros(shape, dtype))
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=self.device)


def place(storage: Storage, needed: int, learner: torch.device, folder: Path) -> Placement:
    """Choose the place, or refuse with the bytes needed and the bytes free."""
    cpu = torch.device("cpu")
    if storage == "cuda":
        require(torch.cuda.is_available(), "data.storage is cuda, but this machine has no CUDA GPU")
    if storage == "cuda" or (storage == "auto" and learner.type == "cuda"):
        placement = Placement(learner if learner.type == "cuda" else torch.device("cuda", 0))
        free = int(_SHARE_OF_GPU * torch.cuda.mem_get_info(placement.device)[0])
        if storage == "auto" and needed > free:
            return place("cpu", needed, learner, folder)
    elif storage == "disk":
        require_writable(folder)
        placement, free = Placement(cpu, folder), shutil.disk_usage(folder).free
    else:
        placement, free = Placement(cpu), _free_memory()
    if needed > free:
        other = "data.storage_dir" if storage == "disk" else "data.storage (cpu, cuda or disk)"
        raise InputError(
            f"the replay buffer needs {size_text(needed)} {placement}, where {size_text(free)} is "
            f"free: lower data.capacity, or change {other}"
        )
    return placement


def sent(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to a device. From main memory to a GPU, the host does not wait for it."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if tensor.device == device else tensor.to(device)


def size_text(count: int) -> str:
    """Write a number of bytes."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    # A container's limit does not show in the machine's figure. "max" means that there is none.
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            allowed = int(Path("/sys/fs/cgroup", limit).read_text())
            free = min(free, allowed - psutil.Process().memory_info().rss)
    return free
