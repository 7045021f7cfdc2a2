"""What the ranks of a DDP run work out together. In a single process each call returns at once.

Every rank must make the same calls in the same order.
"""

import threading
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
# Rank 0 may calibrate, and any rank may solve, for far longer than torch's half hour.
PATIENCE = timedelta(days=7)


def count() -> int:
    """Return the number of ranks."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def totals(*numbers: float) -> list[float]:
    """Add each number up over the ranks."""
    return _reduce(numbers, "SUM")


def mean(number: float) -> float:
    """Average a number over the ranks."""
    return totals(number)[0] / count()


def most(*numbers: float) -> list[float]:
    """Return each number's highest value on any rank."""
    return _reduce(numbers, "MAX")


def from_first(value: T) -> T:
    """Return rank 0's value: itself there, and a pickled copy elsewhere."""
    if count() == 1:
        return value
    dist.broadcast_object_list(box := [value], 0, _on_cpu(dist.group.WORLD))
    return box[0] if dist.get_rank() else value


def average(tensors: Sequence[Tensor]) -> None:
    """Replace tensors of one type and device by their means, in one message."""
    if count() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors]).div_(count())
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))


def _reduce(numbers: Sequence[float], operation: str) -> list[float]:
    if count() == 1:
        return list(numbers)
    values, done = torch.tensor(numbers, dtype=torch.float64), threading.Event()
    group = _on_cpu(dist.group.WORLD)
    work = dist.all_reduce(values, getattr(dist.ReduceOp, operation), group, async_op=True)
    # Another rank may be in a long solve, and torch's own wait would hold Ctrl-C back.
    work.get_future().add_done_callback(lambda _: done.set())
    done.wait()
    work.wait()
    return values.tolist()


@lru_cache(1)
def _on_cpu(world: Any) -> Any:
    """Through NCCL each of these numbers would make the host wait for its GPU."""
    return world if dist.get_backend() == "gloo" else dist.new_group(None, PATIENCE, "gloo")
