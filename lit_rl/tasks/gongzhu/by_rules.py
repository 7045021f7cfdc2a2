"""Two opponents that see only their hand and the open trick: random, and ScrofaZero's MrIf."""

import numpy as np

from lit_rl.tasks.gongzhu.cards import (
    DIAMONDS,
    DOUBLER,
    HEARTS,
    PIG,
    SHEEP,
    SPADES,
    any_of,
    below,
    has,
    highest,
    in_suit,
    size,
)
from lit_rl.tasks.gongzhu.engine import BEST, TABLE, playable
from lit_rl.tasks.gongzhu.names import as_set, cards_of
from lit_rl.tasks.gongzhu.views import Views, present, reseed
from lit_rl.utils.compiling import compiled


def _cards(names: str) -> list[int]:
    return cards_of(names.split(), "a rule")


_SPOIL_A_SUIT = as_set(_cards("SQ SK SA HQ HK HA DJ C10 CJ CQ CK CA"))
_BAD_LEADS = as_set(_cards("SQ SK SA HK HA DJ C10 CJ CQ CK CA"))
_DISCARDS = np.array(_cards("SQ HA SA SK HK C10 CA HQ HJ CK CQ CJ H10 H9 H8 H7 H6 H5"))


@compiled
def at_random(views: Views, seed: int) -> np.ndarray:
    """Choose uniformly among the legal cards."""
    cards = np.empty(len(views.hands), np.int64)
    for row, state in enumerate(present(views)):
        reseed(views, row, seed)
        cards[row] = any_of(playable(views.hands[row], state[BEST]))
    return cards


@compiled
def by_rules(views: Views, seed: int) -> np.ndarray:
    """Shorten suits, duck under danger, and throw bad cards away."""
    cards = np.empty(len(views.hands), np.int64)
    for row, state in enumerate(present(views)):
        reseed(views, row, seed)
        hand, best = views.hands[row], state[BEST]
        if best < 0:
            cards[row] = _lead(hand)
        elif in_suit(hand, best // 13):
            suited = in_suit(hand, best // 13)
            cards[row] = highest(suited) if size(suited) == 1 else _follow(suited, state)
        else:
            cards[row] = _discard(hand)
    return cards


@compiled
def _shortest_suit(hand: int, without: int) -> int:
    """Return the cards of the shortest suit that has none of some cards, or 0."""
    shortest = 0
    for suit in range(4):
        cards = in_suit(hand, suit)
        if cards and not cards & without and (not shortest or size(cards) < size(shortest)):
            shortest = cards
    return shortest


@compiled
def _lead(hand: int) -> int:
    safe = _shortest_suit(hand, _SPOIL_A_SUIT)
    if safe:
        return highest(safe)
    for _ in range(5):
        card = any_of(hand)
        if not has(_BAD_LEADS, card):
            return card
    return any_of(hand)


@compiled
def _discard(hand: int) -> int:
    for card in _DISCARDS:
        if has(hand, card):
            return card
    return highest(_shortest_suit(hand, 0))


@compiled
def _follow(cards: int, state: np.ndarray) -> int:
    best, is_last = state[BEST], size(state[TABLE]) == 3
    if best // 13 == HEARTS:
        return highest(below(cards, best)) if below(cards, best) else any_of(cards)
    if best // 13 == DIAMONDS:
        takes_sheep = is_last and has(cards, SHEEP) and best < SHEEP
        return SHEEP if takes_sheep else highest(cards & ~(1 << SHEEP))
    bad = PIG if best // 13 == SPADES else DOUBLER
    if has(cards, bad) and best > bad:
        return bad
    if is_last and not has(state[TABLE], bad):
        return highest(cards & ~(1 << bad))
    return highest(below(cards, max(bad, best)) or cards)
