"""A ring over time × environments that stores each frame once.

TorchRL's own buffers have one write head, where each asynchronous actor needs its own, and cannot
keep a truncated episode's last frame without storing every frame twice.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from lit_rl.data.placement import sent
from lit_rl.streams import Field, Layout

Allocate = Callable[[tuple[int, ...], str], torch.Tensor]  # zeros of a shape and a dtype
# These stay in NumPy, so that finding what to read never waits for a GPU.
_BOOKS = {"step_count": "int32", "action": "int32", "reward": "float32", "terminated": "bool"}


def bytes_per_row(layout: Layout) -> int:
    """Return what one stored transition takes."""
    fields = [*layout.state.values(), *(Field((), dtype) for dtype in _BOOKS.values())]
    return sum(math.prod(field.shape) * np.dtype(field.dtype).itemsize for field in fields)


class Ring:
    """The latest rows of each environment's stream, laid out as in `lit_rl.streams`.

    A row is named by its ticket, `time × columns + column`, where time counts all that its column
    was ever given. A ticket is never reused, so it tells whether its row is still there.
    """

    def __init__(self, layout: Layout, columns: int, rows: int, allocate: Allocate) -> None:
        self.columns, self.rows, self.size = columns, rows, columns * rows
        self._stack, self._history = layout.stack, layout.stack or 1
        self._written = np.zeros(columns, np.int64)
        self._books = {key: np.zeros(self.size, dtype) for key, dtype in _BOOKS.items()}
        # One more slot stays zero: it is what a stack shows of the time before a reset.
        slots = self.size + 1
        states = {k: allocate((slots, *f.shape), f.dtype) for k, f in layout.state.items()}
        self._stored = TensorDict(states, [slots])
        self.device = next(iter(states.values())).device

    def write(self, first_column: int, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Append rows [T, N, ...] to N neighbouring columns, which always advance together.

        Return the tickets of the new rows, and of the old ones that may have lost their history.
        """
        steps, envs = rows["step_count"].shape
        assert steps <= self.rows, "a write would overwrite itself"
        start, columns = int(self._written[first_column]), first_column + np.arange(envs)
        tickets = (np.arange(start, start + steps)[:, None] * self.columns + columns).ravel()
        slots = tickets % self.size
        for key, book in self._books.items():
            book[slots] = rows[key].ravel()
        index = self._tensor(slots)
        for key, stored in self._stored.items():
            stored.index_copy_(0, index, self._tensor(rows[key]).flatten(0, 1))
        self._written[columns] += steps
        if (oldest := start + steps - self.rows) <= 0:
            return tickets
        bereft = np.arange(oldest, min(oldest + self._history, start))
        return np.concatenate([tickets, (bereft[:, None] * self.columns + columns).ravel()])

    def holds(self, tickets: np.ndarray) -> np.ndarray:
        """Tell which tickets are transitions with every frame of their first state still here."""
        time, column = np.divmod(tickets, self.columns)
        written, count = self._written[column], self._books["step_count"][tickets % self.size]
        first_needed = time - np.minimum(count, self._history)
        return (count > 0) & (time < written) & (first_needed >= written - self.rows)

    def ticket_of(self, slots: np.ndarray) -> np.ndarray:
        """Return the tickets of the rows that now lie in these slots."""
        newest = (self._written[slots % self.columns] - 1) * self.columns + slots % self.columns
        return newest - (newest - slots) % self.size

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return tickets of transitions, all equally likely."""
        ends = np.minimum(self._written, self.rows).cumsum()
        tickets = np.empty(0, np.int64)
        while len(tickets) < count:
            places = rng.integers(ends[-1], size=count + count // 4 + 8)
            column = ends.searchsorted(places, side="right")
            drawn = (self._written[column] - (ends[column] - places)) * self.columns + column
            tickets = np.concatenate([tickets, drawn[self.holds(drawn)]])
        return tickets[:count]

    def read(self, tickets: np.ndarray, n_step: int) -> TensorDict:
        """Rebuild transitions. A return is cut short at an episode's end and at the write head."""
        books, size = self._books, [len(tickets)]
        ahead = tickets[:, None] + self.columns * np.arange(n_step)  # [B, n]
        slots = ahead % self.size
        counts = ahead // self.columns < self._written[tickets % self.columns, None]
        counts &= books["step_count"][slots] > 0
        counts[:, 1:] &= ~books["terminated"][slots[:, :-1]]
        counts = np.logical_and.accumulate(counts, axis=1)
        steps = counts.sum(1)
        last = (tickets + (steps - 1) * self.columns) % self.size
        first, after = self._states((tickets - self.columns) % self.size), self._states(last)
        first["action"] = self._tensor(books["action"][slots[:, 0]].astype(np.int64))
        first["steps"] = self._tensor(steps)
        after["reward"] = self._tensor(books["reward"][slots] * counts)
        after["terminated"] = self._tensor(books["terminated"][last])
        return TensorDict({**first, "next": TensorDict(after, size)}, size)

    def state_dict(self) -> dict[str, Any]:
        """Return the part that has been written to, as arrays that share its memory if they can."""
        used = min(int(self._written.max()) * self.columns, self.size)
        arrays = {key: stored[:used].cpu().numpy() for key, stored in self._stored.items()}
        arrays |= {key: book[:used] for key, book in self._books.items()}
        return {"shape": self.shape(), "written": self._written, "arrays": arrays}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Fill an empty ring of the same `shape`."""
        self._written[:] = state["written"]
        for key, array in state["arrays"].items():
            if key in self._books:
                self._books[key][: len(array)] = array
            else:
                self._stored[key][: len(array)] = torch.from_numpy(array)

    def shape(self) -> dict[str, list[int]]:
        """Return the sizes that a saved state must have."""
        sizes = {key: list(stored.shape[1:]) for key, stored in self._stored.items()}
        return sizes | {"ring": [self.rows, self.columns]}

    def _states(self, slots: np.ndarray) -> dict[str, torch.Tensor]:
        index, states = self._tensor(slots), {}
        for key, stored in self._stored.items():
            if key == "observation" and self._stack:
                back = np.arange(self._stack)[::-1]
                frames = (slots[:, None] - back * self.columns) % self.size  # [B, stack]
                frames[back > self._books["step_count"][slots, None]] = self.size
                flat = stored.index_select(0, self._tensor(frames.ravel()))
                states[key] = flat.unflatten(0, frames.shape)
            else:
                states[key] = stored.index_select(0, index)
        return states

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return sent(torch.from_numpy(array), self.device)
