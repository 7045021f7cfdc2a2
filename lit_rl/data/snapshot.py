"""A replay buffer in a file beside `last.ckpt`, with all that decides its next batches."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl import checkpoint
from lit_rl.errors import InputError, require

FORMAT_VERSION = 1


def path_in(folder: Path, rank: int) -> Path:
    """Name a rank's file."""
    return folder / f"replay-{rank}.pt"


def write(content: dict[str, Any], path: Path) -> None:
    """Replace a snapshot in one step. It may hold NumPy arrays, which are not copied."""
    checkpoint.write(
        {"format": FORMAT_VERSION, **_mapped(content, np.ndarray, torch.from_numpy)}, path
    )


def read(path: Path) -> dict[str, Any]:
    """Open a snapshot without running code from it. Its arrays stay in the file until used."""
    try:
        content = torch.load(path, weights_only=True, mmap=True)
        version = int(content["format"])
    except Exception:  # a damaged archive raises whatever its parser trips over
        raise InputError(f"{path}: not a replay snapshot, or a truncated one") from None
    require(version <= FORMAT_VERSION, f"{path}: written by a newer lit_rl; upgrade to read it")
    return _mapped(content, torch.Tensor, torch.Tensor.numpy)


def _mapped(value: Any, kind: type, convert: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, kind, convert) for item in value]
    return convert(value) if isinstance(value, kind) else value
