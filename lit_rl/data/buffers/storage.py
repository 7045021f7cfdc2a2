"""A ring over time × environments that stores each frame once, as a TorchRL storage.

TorchRL's own have one write head, where each asynchronous actor needs its own, and cannot keep a
truncated episode's last frame without storing every frame twice.

It takes rows as `lit_rl.collectors.streams` lays them out, and returns transitions [B]:

    the observation keys, and the policy's `out_keys`
    next     the observation keys, up to n steps later; `terminated`; `reward` [B, n], zero-padded
    steps    how many steps later that is
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import Storage

from lit_rl.collectors.streams import Stream
from lit_rl.data.buffers.placement import Placement, sent

COLUMN = "column"  # the key that tells the writer whose rows these are
_STEP_BYTES = 18  # a discrete action, its reward, its flag, and the host's metadata
OnAllocate = Callable[[int], None]


def bytes_per_row(stream: Stream) -> int:
    """Return what one stored transition takes, not counting a policy's outputs but its action."""
    fields = stream.observations.values()
    return _STEP_BYTES + sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in fields)


class RingStorage(Storage):
    """The latest rows of each environment's stream. The first write settles their keys.

    A row's index is `time × columns + column`, where time counts all that its column was ever
    given. An index is never reused, so it tells whether its row is still there.

    Args:
        stream: Names the keys that describe a state.
        columns: The environments of all workers.
        rows: How many each column holds.
        placement: Where they lie.
        n_step: How many rewards a transition spans.
        on_allocate: Is told the bytes needed, and may refuse them.
    """

    def __init__(
        self,
        stream: Stream,
        columns: int,
        rows: int,
        placement: Placement,
        n_step: int = 1,
        on_allocate: OnAllocate = lambda size: None,
    ) -> None:
        # Otherwise it would keep its counters in shared memory, which no other process reads.
        super().__init__(columns * rows, compilable=True)
        self.columns, self.rows, self.n_step = columns, rows, n_step
        self._observations, self._stack = stream.observations, stream.stacked_frames()
        # It has no `device`: TorchRL would move the indices there, and the host needs them.
        self.placement, self._on_allocate = placement, on_allocate
        self._written = np.zeros(columns, np.int64)
        # The host's own metadata, so that finding what to read never waits for a GPU.
        self._step_count = np.zeros(self.max_size, np.int32)
        self._terminated = np.zeros(self.max_size, bool)
        self._stored: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return int(np.minimum(self._written, self.rows).sum())

    def next_indices(self, first_column: int, steps: int, envs: int) -> np.ndarray:  # [T, N]
        """Return the indices that come next in neighbouring columns, which advance together."""
        assert steps <= self.rows, "a write would overwrite itself"
        times = self._written[first_column] + np.arange(steps)
        return times[:, None] * self.columns + first_column + np.arange(envs)

    def set(self, cursor: Any, data: TensorDict, *, set_cursor: bool = True) -> None:
        """Write rows [T, N] at their `next_indices`."""
        indices = np.asarray(cursor)
        slots = indices.ravel() % self.max_size
        rows = {key: value.flatten(0, 1) for key, value in data.items() if key != COLUMN}
        self._step_count[slots] = rows.pop("step_count").numpy()
        self._terminated[slots] = rows["terminated"].numpy()
        if not self._stored:
            self._allocate(rows)
        (where,) = self._tensors(slots)
        for key, stored in self._stored.items():
            stored.index_copy_(0, where, sent(rows[key], self.placement.device))
        self._written[indices[0] % self.columns] += len(indices)

    def get(self, index: Any) -> TensorDict:
        """Rebuild transitions. A return is cut short at an episode's end and at the write head."""
        indices = np.asarray(index)
        ahead = indices[:, None] + self.columns * np.arange(self.n_step)  # [B, n]
        slots = ahead % self.max_size
        counts = ahead // self.columns < self._written[indices % self.columns, None]
        counts &= self._step_count[slots] > 0
        counts[:, 1:] &= ~self._terminated[slots[:, :-1]]
        counts = np.logical_and.accumulate(counts, axis=1)
        steps = counts.sum(1)
        last = (indices + (steps - 1) * self.columns) % self.max_size
        before = (indices - self.columns) % self.max_size
        rewarded = np.where(counts, slots, self.max_size)
        reads = before, self._frames(before), last, self._frames(last), slots[:, 0], rewarded, steps
        start, start_frames, end, end_frames, arrivals, rewards, spans = self._tensors(*reads)
        first, after = self._states(start, start_frames), self._states(end, end_frames)
        for key in self._stored.keys() - self._observations.keys() - {"reward", "terminated"}:
            first[key] = self._stored[key].index_select(0, arrivals)
        first["steps"] = spans
        after["reward"] = self._stored["reward"].take(rewards)
        after["terminated"] = self._stored["terminated"].take(end)
        size = [len(indices)]
        return TensorDict({**first, "next": TensorDict(after, size)}, size)

    def contains(self, item: Any) -> np.ndarray:
        """Tell which indices are transitions with every frame of their first state still here."""
        indices = np.asarray(item)
        time, column = np.divmod(indices, self.columns)
        written, count = self._written[column], self._step_count[indices % self.max_size]
        first_needed = time - np.minimum(count, self._stack or 1)
        return (count > 0) & (time < written) & (first_needed >= written - self.rows)

    def oldest_beside(self, written: np.ndarray) -> np.ndarray:  # [T, N] -> [any]
        """Return the older rows that may have lost their history to this write."""
        start, columns = written[0, 0] // self.columns, written[0] % self.columns
        if (oldest := start + len(written) - self.rows) <= 0:
            return np.empty(0, np.int64)
        times = np.arange(oldest, min(oldest + (self._stack or 1), start))
        return (times[:, None] * self.columns + columns).ravel()

    def index_of(self, slots: np.ndarray) -> np.ndarray:
        """Return the indices of the rows that now lie in these slots."""
        newest = (self._written[slots % self.columns] - 1) * self.columns + slots % self.columns
        return newest - (newest - slots) % self.max_size

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return indices of transitions, all equally likely."""
        ends = np.minimum(self._written, self.rows).cumsum()
        indices = np.empty(0, np.int64)
        while len(indices) < count:
            places = rng.integers(ends[-1], size=count + count // 4 + 8)
            column = ends.searchsorted(places, side="right")
            drawn = (self._written[column] - (ends[column] - places)) * self.columns + column
            indices = np.concatenate([indices, drawn[self.contains(drawn)]])
        return indices[:count]

    def state_dict(self) -> dict[str, Any]:
        """Return the part that has been written to, as arrays that share its memory if they can."""
        used = min(int(self._written.max()) * self.columns, self.max_size)
        arrays = {key: stored[:used].cpu().numpy() for key, stored in self._stored.items()}
        arrays["step_count"] = self._step_count[:used]
        return {"shape": self._shapes(), "written": self._written, "arrays": arrays}

    def fits(self, state: dict[str, Any]) -> bool:
        """Whether a saved state is of a ring of this size, and of these observations."""
        return all(state["shape"].get(key, own) == own for key, own in self._shapes().items())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Fill an empty ring."""
        self._written[:] = state_dict["written"]
        rows = {key: torch.from_numpy(array) for key, array in state_dict["arrays"].items()}
        if used := len(step_count := rows.pop("step_count")):
            self._step_count[:used], self._terminated[:used] = step_count, rows["terminated"]
            self._allocate(rows)
            for key, stored in self._stored.items():
                stored[:used] = rows[key]

    def _empty(self) -> None:
        self._written[:] = 0

    def _shapes(self) -> dict[str, list[int]]:
        sizes = {key: list(field.shape) for key, field in self._observations.items()}
        return sizes | {"ring": [self.rows, self.columns]}

    def _allocate(self, rows: Mapping[str, Tensor]) -> None:
        self._on_allocate(self.max_size * sum(one[0].nbytes for one in rows.values()))
        # One more slot stays zero: it pads rewards, and a stack's time before a reset.
        for key, one in rows.items():
            dtype = str(one.dtype).removeprefix("torch.")
            self._stored[key] = self.placement.allocate((self.max_size + 1, *one.shape[1:]), dtype)

    def _frames(self, slots: np.ndarray) -> np.ndarray:  # [B] -> [B * stack]
        """Return the slots of each state's stack of frames, if `observation` is one."""
        if not self._stack:
            return slots
        back = np.arange(self._stack)[::-1]
        frames = (slots[:, None] - back * self.columns) % self.max_size  # [B, stack]
        frames[back > self._step_count[slots, None]] = self.max_size
        return frames.ravel()

    def _states(self, slots: Tensor, frames: Tensor) -> dict[str, Tensor]:
        states = {}
        for key, stored in self._stored.items():
            if key == "observation" and self._stack:
                states[key] = stored.index_select(0, frames).unflatten(0, (-1, self._stack))
            elif key in self._observations:
                states[key] = stored.index_select(0, slots)
        return states

    def _tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        """Put integers where the rows lie. A copy to a GPU costs the same for one array or all."""
        if self.placement.device.type == "cpu":
            return [torch.from_numpy(np.ascontiguousarray(array)) for array in arrays]
        joined = torch.from_numpy(np.concatenate([array.ravel() for array in arrays]))
        parts = sent(joined, self.placement.device).split([array.size for array in arrays])
        return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]
