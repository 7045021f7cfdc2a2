"""Checking that a position, as a caller gives it, can arise in a game."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

from lit_rl.errors import require
from lit_rl.tasks.gongzhu.determinization import sample
from lit_rl.tasks.gongzhu.engine import BEST, MOVER
from lit_rl.tasks.gongzhu.names import NAMES, SUIT_WORDS, as_set, cards_of
from lit_rl.tasks.gongzhu.views import Views, replay


def checked_view(seat: int, hand: Sequence[str], leader: int, played: Sequence[str]) -> Views:
    """Return a batch of one view, or raise an `InputError` with the cause."""
    for name, number in (("seat", seat), ("leader", leader)):
        is_seat = isinstance(number, Integral) and 0 <= number <= 3
        require(is_seat, f"{name} must be 0, 1, 2 or 3, not {number!r}")
    held, history = cards_of(hand, "hand"), np.array(cards_of(played, "played"), np.int64)
    for card in held:
        require(card not in history, f"{NAMES[card]} is in the hand, but has been played")
    require(len(history) < 52, "the game is over: all 52 cards have been played")
    states = replay(int(leader), history)
    mover, left = states[-1, MOVER], 13 - len(history) // 4
    require(seat == mover, f"it is the turn of seat {mover}, not of seat {seat}")
    require(len(held) == left, f"the hand must have {left} cards by now, not {len(held)}")

    voids = set()
    for state, card in zip(states[:-1].tolist(), history.tolist(), strict=True):
        require(
            (state[MOVER], card // 13) not in voids,
            f"seat {state[MOVER]} played {NAMES[card]} after failing to follow its suit",
        )
        if state[BEST] >= 0 and card // 13 != state[BEST] // 13:
            voids.add((state[MOVER], state[BEST] // 13))
    for card in held:
        require(
            (seat, card // 13) not in voids,
            f"the hand has {NAMES[card]}, but seat {seat} did not follow {SUIT_WORDS[card // 13]}",
        )
    view = Views(np.array([as_set(held)]), np.array([leader], np.int64), history[None])
    require(
        np.bitwise_count(sample(view, 1, 0)[0, 0, :4]).sum() == 52 - len(history),
        "the unseen cards fit no other hands, given the suits that those seats did not follow",
    )
    return view
