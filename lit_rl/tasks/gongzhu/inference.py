"""How well each determinization explains what the other three have played."""

import numpy as np

from lit_rl.policies.search import SearchPolicy
from lit_rl.tasks.gongzhu.cards import lowest, size
from lit_rl.tasks.gongzhu.engine import BEST, MOVER, WIDTH, playable
from lit_rl.tasks.gongzhu.views import Views, replay
from lit_rl.utils.compiling import compiled

_WHIM = 0.1  # the share of plays put down to chance, since others need not play as we would
_DETERMINIZATIONS_AT_ONCE = 512  # each can take 39 rows of features


def log_likelihoods(policy: SearchPolicy, views: Views, determinizations: np.ndarray) -> np.ndarray:
    """Return a sum [B, L] over those plays, each rated from its player's own hand at the time."""
    result = np.zeros(determinizations.shape[:2])
    games = max(_DETERMINIZATIONS_AT_ONCE // determinizations.shape[1], 1)
    for first in range(0, len(determinizations), games):
        some = np.arange(first, min(first + games, len(determinizations)))
        states, cards, owners = _earlier_choices(views.rows(some), determinizations[some])
        if len(states):
            logs = _log_chances(policy.blind_logits(states), states, cards)
            result[some] = np.bincount(owners, logs, result[some].size).reshape(len(some), -1)
    return result


def resample(log_weights: np.ndarray, count: int) -> np.ndarray:  # [B, L] -> [B, L]
    """Share `count` searches among determinizations by systematic resampling, as shares of 1."""
    reach = np.exp(log_weights - log_weights.max(1, keepdims=True)).cumsum(1)
    return np.diff(np.round(count * reach / reach[:, -1:]), axis=1, prepend=0) / count


@compiled
def _earlier_choices(views: Views, determinizations: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the states where another seat had a choice, its cards, and their determinizations."""
    games, count = determinizations.shape[:2]
    capacity, found = games * count * views.played.shape[1], 0
    states = np.empty((capacity, WIDTH), np.int64)
    cards, owners = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    for row in range(games):
        past = replay(views.leaders[row], views.played[row])
        for number in range(count):
            hands = determinizations[row, number, :4].copy()
            for turn in range(len(past) - 2, -1, -1):
                seat, card = past[turn, MOVER], views.played[row, turn]
                hands[seat] |= 1 << card
                if seat != past[-1, MOVER] and size(playable(hands[seat], past[turn, BEST])) > 1:
                    for field in range(WIDTH):
                        states[found, field] = hands[field] if field < 4 else past[turn, field]
                    cards[found], owners[found], found = card, row * count + number, found + 1
    return states[:found], cards[:found], owners[:found]


@compiled
def _log_chances(logits: np.ndarray, states: np.ndarray, cards: np.ndarray) -> np.ndarray:
    logs = np.empty(len(states))
    for row, state in enumerate(states):
        legal = rest = playable(state[state[MOVER]], state[BEST])
        odds = 0.0
        while rest:
            odds += np.exp(logits[row, lowest(rest)] - logits[row, cards[row]])
            rest &= rest - 1
        logs[row] = np.log((1 - _WHIM) / odds + _WHIM / size(legal))
    return logs
