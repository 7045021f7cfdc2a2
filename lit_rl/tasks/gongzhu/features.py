"""What the network sees of a state. Saved weights depend on every place in it.

Seats count from the mover. A card's strength is its place among the cards of its suit that can
still win a trick, so what is learned of an ace holds for a nine once all above it are gone.
"""

import numpy as np

from lit_rl.tasks.gongzhu.cards import (
    ALL_HEARTS,
    DOUBLER,
    PIG,
    SHEEP,
    above,
    below,
    has,
    in_suit,
    lowest,
    size,
)
from lit_rl.tasks.gongzhu.engine import BEST, MOVER, PILES, TABLE, WINNER
from lit_rl.utils.compiling import compiled

_KEYS = PIG, SHEEP, DOUBLER
_COMMON, _HAND = 241, 115
PUBLIC_FEATURES, FEATURES = _COMMON + _HAND, _COMMON + 4 * _HAND


@compiled
def observe(states: np.ndarray, hands: int) -> np.ndarray:  # [B, 241 + 115 × hands] bool
    """Describe what all can see, then the mover's hand, then so many hands less one after it."""
    result = np.zeros((len(states), _COMMON + hands * _HAND), np.bool_)
    for row, state in enumerate(states):
        best, held = state[BEST], state[0] | state[1] | state[2] | state[3]
        live = held | 1 << best if best >= 0 else held
        _describe_common(result[row, :_COMMON], state, held, live)
        for place in range(hands):
            hand = state[(state[MOVER] + place) % 4]
            waits = best >= 0 and place < 4 - size(state[TABLE])
            _describe_hand(
                result[row, _COMMON + place * _HAND :], hand, live, best if waits else -1
            )
    return result


@compiled
def _describe_common(out: np.ndarray, state: np.ndarray, held: int, live: int) -> None:
    mover, best = state[MOVER], state[BEST]
    _mark(out, 0, state[mover])
    _mark(out, 52, held & ~state[mover])
    _mark(out, 104, _scoring(state[TABLE]))
    hearts = (state[PILES] | state[PILES + 1] | state[PILES + 2] | state[PILES + 3]) & ALL_HEARTS
    for place in range(4):
        pile = state[PILES + (mover + place) % 4]
        _mark(out, 120 + 16 * place, _scoring(pile))
        out[184 + place] = pile & ALL_HEARTS == hearts  # can still take them all
    out[188 + size(state[TABLE])] = True
    if best >= 0:
        out[192 + (state[WINNER] - mover) % 4] = True
        out[196 + best // 13] = True
        out[200 + size(above(live, best))] = True
    if state[mover]:
        out[212 + size(state[mover])] = True
    for number, key in enumerate(_KEYS):
        out[226 + 5 * number + size(above(live, key))] = has(live, key)


@compiled
def _describe_hand(out: np.ndarray, hand: int, live: int, to_follow: int) -> None:
    rest = hand
    while rest:
        card, rest = lowest(rest), rest & (rest - 1)
        out[card // 13 * 13 + size(above(live, card))] = True
        lower = size(below(live, card))
        if lower < 3:
            out[52 + card // 13 * 3 + lower] = True
    for suit in range(4):
        _mark(out, 64 + 5 * suit, (1 << min(size(in_suit(hand, suit)), 5)) - 1)
    _mark(out, 84, _scoring(hand))
    for number, key in enumerate(_KEYS):
        if has(live, key):
            _mark(out, 100 + 4 * number, (1 << min(size(below(hand, key)), 3)) - 1)
            out[103 + 4 * number] = above(hand, key) != 0
    if to_follow >= 0:
        out[112] = in_suit(hand, to_follow // 13) == 0
        out[113], out[114] = below(hand, to_follow) != 0, above(hand, to_follow) != 0


@compiled
def _scoring(cards: int) -> int:
    """Pack a set's scoring cards into 16 bits."""
    keys = (cards >> PIG & 1) | (cards >> SHEEP & 1) << 1 | (cards >> DOUBLER & 1) << 2
    return (cards & ALL_HEARTS) >> 13 | keys << 13


@compiled
def _mark(out: np.ndarray, first: int, bits: int) -> None:
    while bits:
        out[first + lowest(bits)] = True
        bits &= bits - 1
