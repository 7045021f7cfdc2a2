"""Cards, tricks and piles as lines of a terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lit_rl.tasks.gongzhu.cards import points
from lit_rl.tasks.gongzhu.names import RANKS, SUITS, SYMBOLS, listed

_COLOURS = "39", "31", "33", "32"  # one for each suit, legible on dark and on light


@dataclass(frozen=True)
class Screen:
    """What a terminal can show, and what the seats are called."""

    has_colour: bool
    has_symbols: bool
    seats: Sequence[str]

    def card(self, card: int) -> str:
        """Write one card."""
        suit = (SYMBOLS if self.has_symbols else SUITS)[card // 13]
        return self._paint(suit + RANKS[card % 13], _COLOURS[card // 13])

    def cards(self, cards: Iterable[int]) -> str:
        """Write several."""
        return " ".join(map(self.card, cards))

    def heading(self, text: str) -> str:
        """Write a line that starts a paragraph."""
        return "\n" + self._paint(text, "1")

    def trick(self, plays: Iterable[tuple[int, int]]) -> str:
        """Write seats with their cards."""
        return ", ".join(f"{self.seats[seat]} {self.card(card)}" for seat, card in plays)

    def pile(self, seat: int, pile: int) -> str:
        """Write a seat's captured cards, with their points if the game ended now."""
        return f"  {self.seats[seat]:<9}{points(pile):+5d}  {self.cards(listed(pile))}".rstrip()

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.has_colour else text
