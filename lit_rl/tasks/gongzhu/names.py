"""Cards as people write them."""

import re
from collections.abc import Iterable

from lit_rl.errors import InputError, require
from lit_rl.tasks.gongzhu.cards import points

SUITS, SYMBOLS = "SHDC", "♠♥♦♣"
SUIT_WORDS = "spades", "hearts", "diamonds", "clubs"
RANKS = *map(str, range(2, 11)), *"JQKA"
NAMES = [suit + rank for suit in SUITS for rank in RANKS]
_CARDS = {name: card for card, name in enumerate(NAMES)}
_CARDS |= {name[1:] + name[0]: card for card, name in enumerate(NAMES)}
_SPELLINGS = str.maketrans(dict(zip(f"{SYMBOLS}♤♡♢♧T", [*SUITS, *SUITS, "10"], strict=True)))


def card_of(name: str) -> int:
    """Read `SQ`, `sq`, `QS` or `♠Q`. A ten is `10` or `T`."""
    # A pasted symbol often brings the mark that makes it an emoji.
    bare = re.sub(r"[\s\ufe0e\ufe0f]", "", name) if isinstance(name, str) else ""
    if (card := _CARDS.get(bare.upper().translate(_SPELLINGS))) is None:
        raise InputError(f"{name!r} is not a card: write a suit and a rank, such as SQ or H10")
    return card


def cards_of(names: Iterable[str], what: str) -> list[int]:
    """Read a list of different cards."""
    require(
        isinstance(names, Iterable) and not isinstance(names, str),
        f"{what} must be a list of cards, such as ['SQ', 'H10']",
    )
    try:
        cards = [card_of(name) for name in names]
    except InputError as error:
        raise InputError(f"{what}: {error}") from None
    for place, card in enumerate(cards):
        require(card not in cards[:place], f"{what}: {NAMES[card]} is there twice")
    return cards


def as_set(cards: Iterable[int]) -> int:
    """Turn different cards into bits."""
    return sum(1 << int(card) for card in cards)


def listed(cards: int) -> list[int]:
    """Turn bits into cards, in order."""
    return [card for card in range(52) if cards >> card & 1]


def score(cards: Iterable[str]) -> int:
    """Return the points of one player's captured cards. Those that do not score may be left out."""
    return int(points(as_set(cards_of(cards, "cards"))))
