"""What the search needs to know of a game.

Shapes: B batch, S numbers in a state, A actions, F features.
"""

from abc import ABC, abstractmethod

import numpy as np


class Game(ABC):
    """Pure functions over a batch of states [B, S] of int64, with nothing hidden in them.

    Two teams play for points, and one's gain is the other's loss. Teams need not take turns.
    """

    actions: int
    features: int
    public_features: int  # the first so many features show only what the mover can see
    longest: int  # moves
    scale: float  # the size of a typical result, in points

    @abstractmethod
    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:  # [B, S]
        """Return new games."""

    @abstractmethod
    def legal(self, states: np.ndarray) -> np.ndarray:  # [B, A] bool
        """Mark the legal actions. A game is over when it has none."""

    @abstractmethod
    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:  # [B, S]
        """Return the states after a legal action [B] each."""

    @abstractmethod
    def team(self, states: np.ndarray) -> np.ndarray:  # [B]
        """Return the team to move: 0 or 1."""

    @abstractmethod
    def lead(self, states: np.ndarray) -> np.ndarray:  # [B]
        """Return team 0's lead so far. At the end this is the result."""

    @abstractmethod
    def observe(self, states: np.ndarray) -> np.ndarray:  # [B, F] bool
        """Describe the states for a network, from the mover's side."""

    def observe_public(self, states: np.ndarray) -> np.ndarray:  # [B, public_features] bool
        """Describe what the mover can see. Override this if the rest can be skipped."""
        return self.observe(states)[:, : self.public_features]


def sign_of(game: Game, states: np.ndarray) -> np.ndarray:  # [B]
    """Return what turns team 0's points into those of the team to move, and back."""
    return 1.0 - 2.0 * game.team(states)


def play_forced_moves(game: Game, states: np.ndarray) -> np.ndarray:
    """Advance states in place until each offers a choice or is over. Return the legal actions."""
    legal = latest = game.legal(states)
    rows = np.arange(len(states))
    while len(rows := rows[np.count_nonzero(latest, axis=1) == 1]):
        states[rows] = after = game.step(states[rows], legal[rows].argmax(1))
        legal[rows] = latest = game.legal(after)
    return legal
