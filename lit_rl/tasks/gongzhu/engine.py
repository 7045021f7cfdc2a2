"""The rules of play, on one state or a batch of them.

A state is 12 numbers: each seat's hand, each seat's pile of scoring cards, the cards of the open
trick, the best of those (or -1) and its seat, and the seat to move.
"""

import numpy as np

from lit_rl.tasks.gongzhu.cards import SCORING, has, in_suit, points, size
from lit_rl.utils.compiling import compiled

PILES, TABLE, BEST, WINNER, MOVER, WIDTH = 4, 8, 9, 10, 11, 12


def deal(decks: np.ndarray, leaders: np.ndarray) -> np.ndarray:  # [B, 52], [B] -> [B, 12]
    """Start games, with the first 13 cards of each deck in seat 0."""
    states = np.zeros((len(decks), WIDTH), np.int64)
    states[:, :PILES] = (1 << decks.reshape(-1, 4, 13)).sum(-1)
    states[:, BEST], states[:, MOVER] = -1, leaders
    return states


@compiled
def playable(hand: int, best: int) -> int:
    """Return the cards of a hand that may go on a trick with this best card."""
    return (in_suit(hand, best // 13) or hand) if best >= 0 else hand


@compiled
def beats(card: int, best: int) -> bool:
    """Whether a card takes over a trick with this best card."""
    return best < 0 or (card > best and card // 13 == best // 13)


@compiled
def play(state: np.ndarray, card: int) -> None:
    """Play the mover's card, in place."""
    mover = state[MOVER]
    state[mover] &= ~(1 << card)
    state[TABLE] |= 1 << card
    if beats(card, state[BEST]):
        state[BEST], state[WINNER] = card, mover
    state[MOVER] = (mover + 1) % 4
    if size(state[TABLE]) == 4:
        state[PILES + state[WINNER]] |= state[TABLE] & SCORING
        state[TABLE], state[BEST], state[MOVER] = 0, -1, state[WINNER]


@compiled
def step(states: np.ndarray, cards: np.ndarray) -> np.ndarray:
    """Return the states after one card each."""
    after = states.copy()
    for row in range(len(states)):
        play(after[row], cards[row])
    return after


@compiled
def legal(states: np.ndarray) -> np.ndarray:  # [B, 52] bool
    """Mark the cards that each mover may play."""
    marks = np.empty((len(states), 52), np.bool_)
    for row, state in enumerate(states):
        cards = playable(state[state[MOVER]], state[BEST])
        for card in range(52):
            marks[row, card] = has(cards, card)
    return marks


@compiled
def scores(states: np.ndarray) -> np.ndarray:  # [B, 4]
    """Score each seat's pile as if the game ended now."""
    result = np.empty((len(states), 4), np.int64)
    for row, state in enumerate(states):
        for seat in range(4):
            result[row, seat] = points(state[PILES + seat])
    return result
