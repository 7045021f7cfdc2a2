"""Cards as numbers, sets of them as bits, and what a pile is worth.

A card is 13 × suit + rank. Spades, hearts, diamonds and clubs are 0 to 3, and 2 to A are 0 to 12.
"""

import numpy as np

from lit_rl.utils.compiling import compiled

SPADES, HEARTS, DIAMONDS, CLUBS = range(4)
PIG, SHEEP, DOUBLER = 10, 35, 47  # SQ, DJ, C10
DECK = (1 << 52) - 1
ALL_HEARTS = 0x1FFF << 13
SCORING = ALL_HEARTS | 1 << PIG | 1 << SHEEP | 1 << DOUBLER
POINTS = np.zeros(52, np.int64)
POINTS[[PIG, SHEEP]] = -100, 100
POINTS[16:26] = [-10] * 6 + [-20, -30, -40, -50]


@compiled
def size(cards: int) -> int:
    """Count a set. The compiler knows this loop, and makes it one instruction."""
    count = 0
    while cards:
        cards, count = cards & (cards - 1), count + 1
    return count


@compiled
def lowest(cards: int) -> int:
    """Return the first card of a set that is not empty."""
    return size((cards & -cards) - 1)


@compiled
def highest(cards: int) -> int:
    """Return the last card of a set, or -1."""
    for shift in (1, 2, 4, 8, 16, 32):
        cards |= cards >> shift
    return size(cards) - 1


@compiled
def has(cards: int, card: int) -> bool:
    """Whether a set holds a card."""
    return cards >> card & 1 != 0


@compiled
def in_suit(cards: int, suit: int) -> int:
    """Return a set's cards of one suit."""
    return cards & 0x1FFF << 13 * suit


@compiled
def below(cards: int, card: int) -> int:
    """Return a set's cards that this one beats."""
    return in_suit(cards, card // 13) & (1 << card) - 1


@compiled
def above(cards: int, card: int) -> int:
    """Return a set's cards that beat this one."""
    return in_suit(cards, card // 13) & -(2 << card)


@compiled
def any_of(cards: int) -> int:
    """Draw one card of a set, from Numba's own random stream."""
    for _ in range(np.random.randint(size(cards))):
        cards &= cards - 1
    return lowest(cards)


@compiled
def raw_points(cards: int) -> int:
    """Add a set up, with no doubling and no reward for all the hearts."""
    total, cards = 0, cards & SCORING
    while cards:
        total, cards = total + POINTS[lowest(cards)], cards & (cards - 1)
    return total


@compiled
def points(pile: int) -> int:
    """Score one player's captured cards."""
    if pile & SCORING == 1 << DOUBLER:
        return 50
    total = raw_points(pile) + 400 * (pile & ALL_HEARTS == ALL_HEARTS)
    return 2 * total if has(pile, DOUBLER) else total
