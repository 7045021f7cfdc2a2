"""Determinizations: uniform deals of the unseen cards that fit the hand sizes and shown voids."""

import math

import numpy as np

from lit_rl.tasks.gongzhu.cards import DECK, any_of, in_suit, size
from lit_rl.tasks.gongzhu.engine import BEST, MOVER, WIDTH
from lit_rl.tasks.gongzhu.views import Views, replay, reseed
from lit_rl.utils.compiling import compiled

_FACTORIAL = np.array([math.factorial(n) for n in range(14)], np.float64)


@compiled
def sample(views: Views, count: int, seed: int) -> np.ndarray:  # [B, count, 12]
    """Return whole states for each view. Where no deal fits, the other hands stay empty."""
    result = np.empty((len(views.hands), count, WIDTH), np.int64)
    for row in range(len(result)):
        reseed(views, row, seed)
        states = replay(views.leaders[row], views.played[row])
        mover = states[-1, MOVER]
        unseen = DECK & ~views.hands[row]
        needs, voids = np.full(4, 13), np.zeros((4, 4), np.bool_)  # by place after the mover
        for turn, card in enumerate(views.played[row]):
            place, best = (states[turn, MOVER] - mover) % 4, states[turn, BEST]
            unseen, needs[place] = unseen & ~(1 << card), needs[place] - 1
            if best >= 0 and card // 13 != best // 13:
                voids[best // 13, place] = True
        ways = _count_ways(unseen, needs[1], needs[2], voids)
        for state in result[row]:
            for field in range(WIDTH):
                state[field] = states[-1, field]
            state[mover] = views.hands[row]
            if ways[0, needs[1], needs[2]] > 0:
                _deal(state, unseen, needs[1], needs[2], voids, ways)
    return result


@compiled
def _splits(cards: int, first: int, second: int, void: np.ndarray) -> float:
    """Count the ways to give so many of a suit's cards to two players, and the rest to a third."""
    third = cards - first - second
    if (first and void[1]) or (second and void[2]) or (third and void[3]):
        return 0.0
    return _FACTORIAL[cards] / (_FACTORIAL[first] * _FACTORIAL[second] * _FACTORIAL[third])


@compiled
def _count_ways(unseen: int, first: int, second: int, voids: np.ndarray) -> np.ndarray:
    """Count the deals of the suits from s on, as [s, cards to the next seat, to the partner]."""
    ways = np.zeros((5, first + 1, second + 1))
    ways[4, 0, 0] = 1
    for suit in range(3, -1, -1):
        cards = size(in_suit(unseen, suit))
        for one in range(min(cards, first) + 1):
            for two in range(min(cards - one, second) + 1):
                splits = _splits(cards, one, two, voids[suit])
                for a in range(one, first + 1):
                    for b in range(two, second + 1):
                        ways[suit, a, b] += splits * ways[suit + 1, a - one, b - two]
    return ways


@compiled
def _deal(
    state: np.ndarray, unseen: int, first: int, second: int, voids: np.ndarray, ways: np.ndarray
) -> None:
    for suit in range(4):
        rest = in_suit(unseen, suit)
        cards, left, shares = size(rest), np.random.random() * ways[suit, first, second], (0, 0)
        for one in range(min(cards, first) + 1):
            for two in range(min(cards - one, second) + 1):
                deals = _splits(cards, one, two, voids[suit])
                deals *= ways[suit + 1, first - one, second - two]
                if left >= 0 and deals > 0:
                    left, shares = left - deals, (one, two)
        for place, share in enumerate(shares):
            for _ in range(share):
                card = 1 << any_of(rest)
                state[(state[MOVER] + 1 + place) % 4] |= card
                rest &= ~card
        state[(state[MOVER] + 3) % 4] |= rest
        first, second = first - shares[0], second - shares[1]
