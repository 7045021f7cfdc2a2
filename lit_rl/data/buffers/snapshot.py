"""A replay buffer in a file beside `last.ckpt`, with all that decides its next batches."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl import checkpoint
from lit_rl.errors import InputError, require

FORMAT_VERSION = 2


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
    content = _mapped(content, torch.Tensor, torch.Tensor.numpy)
    if version == 1:
        _upgrade_format_1(content)
    return content


def _upgrade_format_1(content: dict[str, Any]) -> None:
    arrays, samplers = content["ring"]["arrays"], content["sampler"]
    arrays["action"] = arrays["action"].astype(np.int64)
    # What a search made of a position lay in that position's row, and not in the next.
    for key in arrays.keys() & {"search_policy", "value_target"}:
        arrays[key] = np.roll(arrays[key], content["ring"]["shape"]["ring"][1], axis=0)
    if "Sampler" in samplers:
        samplers["UniformSampler"] = samplers.pop("Sampler")
    if (state := samplers.get("ClusterSampler")) is not None:
        # Its pool was a copy of transitions. An empty one is drawn anew with the first batch.
        nothing = np.empty(0, np.int64)
        state.update(batches=state.get("batches", 0), pool=nothing, cluster=nothing)


def _mapped(value: Any, kind: type, convert: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, kind, convert) for item in value]
    return convert(value) if isinstance(value, kind) else value
