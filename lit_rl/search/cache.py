"""Remembering what a network made of positions. Shapes: B batch, F features, A actions."""

from collections.abc import Callable

import numpy as np

_MOST_BYTES = 100_000_000
_ENTRY_BYTES = 150  # the dictionary's own, for each key
Network = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # [B, F] -> [B, A], [B]


class EvaluationCache:
    """Runs a network with fixed weights once for each observation, until it is full.

    A search meets a position again by another order of moves, in another game of its batch, and
    in the search for the next move.
    """

    def __init__(self, network: Network, features: int, actions: int) -> None:
        self._network, self._slots = network, dict[bytes, int]()
        capacity = _MOST_BYTES // (_ENTRY_BYTES + 4 * (features + actions))
        self._logits = np.empty((capacity, actions), np.float32)
        self._values = np.empty(capacity, np.float32)

    def __call__(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(observations) > len(self._values):
            return self._network(observations)
        if len(self._slots) + len(observations) > len(self._values):
            self._slots.clear()
        rows = np.packbits(observations, axis=1) if observations.dtype == bool else observations
        keys = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}")[:, 0].tolist()
        known = len(self._slots)
        slots = np.array([self._slots.setdefault(key, len(self._slots)) for key in keys])
        if len(self._slots) > known:
            distinct, firsts = np.unique(slots, return_index=True)
            new = slice(known, len(self._slots))
            outputs = self._network(observations[firsts[distinct >= known]])
            self._logits[new], self._values[new] = outputs
        return self._logits[slots], self._values[slots]
