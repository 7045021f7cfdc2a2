"""Games played at random, and the rules written again in plain Python to check them by."""

import numpy as np

from lit_rl.tasks.gongzhu import engine
from lit_rl.tasks.gongzhu.game import GongzhuGame
from lit_rl.tasks.gongzhu.names import NAMES, as_set, cards_of, listed
from lit_rl.tasks.gongzhu.views import Views

GAME = GongzhuGame()


def bits(names):
    return as_set(cards_of(names.split(), "cards"))


def random_game(seed, moves):
    """Return the state after so many moves, the mover's view, and who played each card."""
    rng = np.random.default_rng(seed)
    state, played, seats = GAME.start(1, rng), [], []
    leader = state[:, engine.MOVER].copy()
    for _ in range(moves):
        seats.append(int(state[0, engine.MOVER]))
        played.append(rng.choice(np.flatnonzero(GAME.legal(state))))
        state = GAME.step(state, np.array(played[-1:]))
    view = Views(state[:, state[0, engine.MOVER]].copy(), leader, np.array([played], np.int64))
    return state[0], view, seats


def view_of(hand, played="", leader=0):
    history = np.array([cards_of(played.split(), "played")], np.int64)
    return Views(np.array([bits(hand)]), np.array([leader]), history)


def arguments(state, view):
    return {
        "seat": int(state[engine.MOVER]),
        "hand": [NAMES[card] for card in listed(view.hands[0])],
        "leader": int(view.leaders[0]),
        "played": [NAMES[card] for card in view.played[0]],
    }


def shown_voids(view, seats):
    played = view.played[0].tolist()
    led = [played[turn // 4 * 4] // 13 for turn in range(len(played))]
    return {
        (s, suit) for s, card, suit in zip(seats, played, led, strict=True) if card // 13 != suit
    }
