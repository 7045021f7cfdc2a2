"""Who gets the next second, with no training: Thompson sampling on improvements per second."""

from collections.abc import Sequence

import numpy as np

from lit_rl.tasks.cutsel.runtime.layers import FORBIDDEN

_PRIOR_WINS, _PRIOR_SHARE = 0.3, 0.005  # each action starts with so many, in so much time
_MEMORY = 0.2  # of the deadline: older results fade, as what works changes during a solve


class Bandit:
    """Takes each action's improvements for a Poisson process with a rate of its own.

    An action's share of the time settles in proportion to its wins. The first is the tree, whose
    work pays late, so it is credited with all the others' wins too, and keeps half of the time.
    """

    def __init__(self, actions: Sequence[str]) -> None:
        self._places = {action: place for place, action in enumerate(actions)}
        self._gains, self._wins = np.zeros(len(actions)), np.zeros(1)
        self.spent = np.zeros(len(actions))  # as shares of the deadline

    @property
    def wins(self) -> np.ndarray:  # [actions]
        """Each action's recent gains, in units of the mean improvement."""
        return self._gains * self._wins / (self._gains.sum() + 1e-30)

    def record(self, action: str, gain: float, share: float) -> None:
        """Take note of an action that took this share of the deadline."""
        for totals in self._gains, self._wins, self.spent:
            totals *= np.exp(-share / _MEMORY)
        self._gains[self._places[action]] += gain
        self.spent[self._places[action]] += share
        self._wins += gain > 0

    def draw(self, rng: np.random.Generator, is_open: np.ndarray) -> np.ndarray:  # [actions]
        """Return the logarithm of a plausible rate for each action that is open."""
        wins = (_PRIOR_WINS + self.wins) * is_open
        wins[0] = wins.sum()
        rates = rng.gamma(wins) / (_PRIOR_SHARE + self.spent)
        return np.where(is_open, np.log(rates + 1e-30), FORBIDDEN)
