"""One game in a terminal, with a person in seat 0 or looking on."""

import os
import sys
from collections.abc import Sequence

import numpy as np

from lit_rl.errors import require
from lit_rl.search.matches import Program
from lit_rl.search.terminal import Terminal
from lit_rl.tasks.gongzhu import engine
from lit_rl.tasks.gongzhu.cards import has
from lit_rl.tasks.gongzhu.engine import BEST, MOVER, PILES
from lit_rl.tasks.gongzhu.game import GongzhuGame
from lit_rl.tasks.gongzhu.matches import OPPONENTS, opponent, seated, views_of
from lit_rl.tasks.gongzhu.names import SUIT_WORDS, card_of, listed
from lit_rl.tasks.gongzhu.player import Player
from lit_rl.tasks.gongzhu.screen import Screen
from lit_rl.tasks.gongzhu.views import Views

RULES = """\
You and North are a team. Follow the suit that was led if you can; its highest card takes the trick.
SQ is -100 and DJ +100. HA HK HQ HJ are -50 -40 -30 -20, and H5 to H10 -10 each, but all thirteen
hearts in one pile are +200. C10 doubles its pile, or is +50 with no other scoring card.
Type a card (sq, SQ or QS), ? for advice, help for this text, or quit."""


def play(player: Player, opponents: str, seed: int, watch: bool) -> None:
    """Deal by the seed, and play with `player` as North, and as South if the game is watched."""
    known = ["learned", *OPPONENTS]
    require(opponents in known, f"--opponents: {opponents!r} is not one of {', '.join(known)}")
    learned = player._cards
    rival = learned if opponents == "learned" else opponent(opponents, seed)
    print(f"Gongzhu. For this deal again, add --seed={seed}.", flush=True)
    if not watch:
        print(RULES, flush=True)
    # Numba loads its code, or compiles it the first time: better now than in the middle of a trick.
    for strategy in (learned, rival):
        strategy(Views(np.array([0x1FFF]), np.array([0]), np.array([[13]])))
    deal = GongzhuGame().start(1, np.random.default_rng(seed))
    seats = [seated(learned) if watch else None, seated(rival), seated(learned), seated(rival)]
    GongzhuTerminal(deal, seats, player, _screen("South" if watch else "You")).play()


class GongzhuTerminal(Terminal):
    """Shows the tricks, and the person's hand alone."""

    prompt, help_text = "Your card: ", RULES

    def __init__(
        self, deal: np.ndarray, seats: Sequence[Program | None], adviser: Player, screen: Screen
    ) -> None:
        super().__init__(GongzhuGame(), deal, seats)
        self._adviser, self._screen = adviser, screen
        self._trick: list[tuple[int, int]] = []  # seats and cards

    @property
    def _state(self) -> np.ndarray:
        return self.position.states[0]

    def seat(self) -> int:
        return int(self._state[MOVER])

    def before_move(self) -> None:
        state, screen = self._state, self._screen
        if not self._trick:
            print(screen.heading(f"Trick {self.position.played.size // 4 + 1}"))
            for seat in range(4) if self.is_watched else ():
                print(f"  {screen.seats[seat]:<9}{screen.cards(listed(state[seat]))}")
        if self.seats[self.seat()] is None:
            legal = engine.playable(hand := state[self.seat()], state[BEST])
            print(f"  Table    {screen.trick(self._trick) or 'yours to lead'}")
            print(f"  Hand     {screen.cards(listed(hand))}")
            print(f"  Legal    {'any' if legal == hand else screen.cards(listed(legal))}")

    def after_move(self, before: np.ndarray, action: int) -> None:
        state, screen = self._state, self._screen
        self._trick.append((int(before[0, MOVER]), action))
        if len(self._trick) < 4:
            return
        print(f"  {screen.trick(self._trick)}: taken by {screen.seats[self.seat()]}")
        for seat in range(4):
            if state[PILES + seat]:
                print(screen.pile(seat, state[PILES + seat]))
        self._trick = []
        self.pause()

    def parse(self, answer: str) -> int:
        card, hand, best = card_of(answer), self._state[self.seat()], self._state[BEST]
        require(has(hand, card), f"You do not hold {self._screen.card(card)}")
        allowed = self._screen.cards(listed(legal := engine.playable(hand, best)))
        suit = SUIT_WORDS[best // 13]
        require(has(legal, card), f"You must follow {suit}, with one of {allowed}")
        return card

    def advice(self) -> str:
        values = self._adviser._values(views_of(self.position))[0]
        ranked = [card for card in np.argsort(-values, kind="stable") if values[card] > -np.inf]
        best, *others = ranked
        costs = ", ".join(f"{self._screen.card(c)} {values[best] - values[c]:.0f}" for c in others)
        advice = f"  Advice   {self._screen.card(best)}"
        return f"{advice}. Points that another would cost: {costs}" if others else advice

    def tell_result(self) -> None:
        scores, names = engine.scores(self.position.states)[0], self._screen.seats
        totals = scores[:2] + scores[2:]
        print(self._screen.heading("Result"))
        for team in range(2):
            print(f"  {names[team]} and {names[team + 2]}: {totals[team]:+d}")
        ahead, margin = totals.argmax(), abs(totals[0] - totals[1])
        print(f"{names[ahead]} and {names[ahead + 2]} win by {margin}." if margin else "A draw.")


def _screen(first_seat: str) -> Screen:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    has_symbols = sys.stdout.encoding.lower().startswith("utf")
    seats = first_seat, "East", "North", "West"
    return Screen(sys.stdout.isatty() and not is_plain, has_symbols, seats)
