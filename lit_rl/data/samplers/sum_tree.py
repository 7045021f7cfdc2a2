"""Drawing slots in proportion to their priorities."""

import numpy as np

_FAN = 16  # wide and shallow, since each level costs a few NumPy calls


class SumTree:
    """Each node is the sum of its children, taken afresh so that rounding cannot pile up."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # each [nodes above, _FAN], the leaves first
        while not self._levels or size > 1:
            size = -(-size // _FAN)
            self._levels.append(np.zeros((size, _FAN)))

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """Assign priorities of 0 or more."""
        for level in self._levels:
            level.reshape(-1)[slots] = priorities
            slots = np.unique(slots // _FAN)
            priorities = level[slots].sum(1)

    def leaves(self) -> np.ndarray:
        """Return every slot's priority, and some zeros after them."""
        return self._levels[0].reshape(-1)

    def find(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots at these shares [B] of the total, and their priorities, never 0."""
        mass, each = shares * self._levels[-1].sum(), np.arange(len(shares))
        slots = np.zeros(len(shares), np.int64)
        for level in reversed(self._levels):
            children = level[slots]
            ends = children.cumsum(1)
            mass = mass.clip(0, np.nextafter(ends[:, -1], 0))
            child = (ends <= mass[:, None]).sum(1)
            priorities = children[each, child]
            mass, slots = mass - (ends[each, child] - priorities), slots * _FAN + child
        return slots, priorities
