"""One game in a terminal, with a person in seat 0 or looking on."""

import sys
from collections.abc import Sequence

import numpy as np

from lit_rl.errors import InputError, require
from lit_rl.tasks.gongzhu import engine
from lit_rl.tasks.gongzhu.cards import has
from lit_rl.tasks.gongzhu.engine import BEST, MOVER, PILES
from lit_rl.tasks.gongzhu.names import SUIT_WORDS, card_of, listed
from lit_rl.tasks.gongzhu.player import Player
from lit_rl.tasks.gongzhu.screen import Screen
from lit_rl.tasks.gongzhu.views import Strategy, Views

RULES = """\
You and North are a team. Follow the suit that was led if you can; its highest card takes the trick.
SQ is -100 and DJ +100. HA HK HQ HJ are -50 -40 -30 -20, and H5 to H10 -10 each, but all thirteen
hearts in one pile are +200. C10 doubles its pile, or is +50 with no other scoring card.
Type a card (sq, SQ or QS), ? for advice, help for this text, or quit."""


class Quit(Exception):
    """The person has quit."""


class TerminalGame:
    """Holds the hands, asks each seat in turn, and tells what happens.

    Args:
        state: A new game.
        seats: A program for each seat, or None for the person.
        adviser: Answers the person's `?`.
    """

    def __init__(
        self, state: np.ndarray, seats: Sequence[Strategy | None], adviser: Player, screen: Screen
    ) -> None:
        self._state, self._seats, self._adviser, self._screen = state, seats, adviser, screen
        self._leader, self._is_watched = int(state[MOVER]), None not in seats
        self._plays: list[tuple[int, int]] = []  # seats and cards

    def play(self) -> None:
        """Play to the end, unless the person leaves."""
        state, screen = self._state, self._screen
        for number in range(1, 14):
            print(screen.heading(f"Trick {number}"))
            for seat in range(4 * self._is_watched):
                print(f"  {screen.seats[seat]:<9}{screen.cards(listed(state[seat]))}")
            for _ in range(4):
                program = self._seats[seat := int(state[MOVER])]
                card = self._ask() if program is None else int(program(self._view())[0])
                self._plays.append((seat, card))
                engine.play(state, card)
            print(f"  {screen.trick(self._plays[-4:])}: taken by {screen.seats[state[MOVER]]}")
            for seat in range(4):
                if state[PILES + seat]:
                    print(screen.pile(seat, state[PILES + seat]))
            if self._is_watched and number < 13 and sys.stdin.isatty():
                _read("Press Enter to go on, or type quit: ")
        self._tell_result()

    def _view(self) -> Views:
        hand, played = self._state[self._state[MOVER]], [card for _, card in self._plays]
        return Views(np.array([hand]), np.array([self._leader]), np.array([played], np.int64))

    def _ask(self) -> int:
        screen, hand = self._screen, self._state[self._state[MOVER]]
        legal, trick = engine.playable(hand, self._state[BEST]), len(self._plays) // 4
        print(f"  Table    {screen.trick(self._plays[4 * trick :]) or 'yours to lead'}")
        print(f"  Hand     {screen.cards(listed(hand))}")
        print(f"  Legal    {'any' if legal == hand else screen.cards(listed(legal))}")
        while True:
            answer = _read("Your card: ")
            if answer.lower() in ("?", "advice", "hint"):
                print(self._advice())
            elif answer.lower() in ("help", "rules"):
                print(RULES)
            elif answer:
                try:
                    return self._checked(card_of(answer), hand, legal)
                except InputError as error:
                    print(f"  {error}.")

    def _checked(self, card: int, hand: int, legal: int) -> int:
        require(has(hand, card), f"You do not hold {self._screen.card(card)}")
        suit, allowed = SUIT_WORDS[self._state[BEST] // 13], self._screen.cards(listed(legal))
        require(has(legal, card), f"You must follow {suit}, with one of {allowed}")
        return card

    def _advice(self) -> str:
        values = self._adviser._values(self._view())[0]
        ranked = [card for card in np.argsort(-values, kind="stable") if values[card] > -np.inf]
        best, *others = ranked
        costs = ", ".join(f"{self._screen.card(c)} {values[best] - values[c]:.0f}" for c in others)
        advice = f"  Advice   {self._screen.card(best)}"
        return f"{advice}. Points that another would cost: {costs}" if others else advice

    def _tell_result(self) -> None:
        scores, names = engine.scores(self._state[None])[0], self._screen.seats
        totals = scores[:2] + scores[2:]
        print(self._screen.heading("Result"))
        for team in range(2):
            print(f"  {names[team]} and {names[team + 2]}: {totals[team]:+d}")
        ahead, margin = totals.argmax(), abs(totals[0] - totals[1])
        print(f"{names[ahead]} and {names[ahead + 2]} win by {margin}." if margin else "A draw.")


def _read(prompt: str) -> str:
    try:
        answer = input(prompt).strip()
    except EOFError:
        raise Quit from None
    if answer.lower() in ("q", "quit", "exit"):
        raise Quit
    return answer
