"""A player's view, or information set. Every player in a match gets this and no more."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lit_rl.tasks.gongzhu.engine import BEST, MOVER, WIDTH, play
from lit_rl.utils.compiling import compiled


class Views(NamedTuple):
    """Games at the same stage, each as its mover sees it."""

    hands: np.ndarray  # [B] as bits
    leaders: np.ndarray  # [B] of the first trick
    played: np.ndarray  # [B, T] in order

    def rows(self, which: np.ndarray) -> "Views":
        """Return some of the games."""
        return Views(*(array[which] for array in self))


# Returns a legal card [B] for each view, which follows from that view and its own seed alone.
Strategy = Callable[[Views], np.ndarray]


@compiled
def replay(leader: int, played: np.ndarray) -> np.ndarray:  # [T + 1, 12]
    """Return the states before each card and after the last, with empty hands."""
    states = np.zeros((len(played) + 1, WIDTH), np.int64)
    states[0, BEST], states[0, MOVER] = -1, leader
    for turn, card in enumerate(played):
        for field in range(WIDTH):
            states[turn + 1, field] = states[turn, field]
        play(states[turn + 1], card)
    return states


@compiled
def present(views: Views) -> np.ndarray:  # [B, 12]
    """Return the states now, with the mover's hand alone."""
    states = np.empty((len(views.hands), WIDTH), np.int64)
    for row, state in enumerate(states):
        last = replay(views.leaders[row], views.played[row])[-1]
        for field in range(WIDTH):
            state[field] = last[field]
        state[state[MOVER]] = views.hands[row]
    return states


@compiled
def reseed(views: Views, row: int, seed: int) -> None:
    """Seed Numba's stream by one view, so that a choice does not depend on the rest of a batch."""
    mixed = (seed * 1_000_003 + views.hands[row] % 2_147_483_629) % 2_147_483_647
    for card in views.played[row]:
        mixed = (mixed * 1_000_003 + card + 1) % 2_147_483_647
    np.random.seed(mixed)
