"""The referee: it holds the hands, and shows each player its own."""

from collections.abc import Callable, Sequence

import numpy as np

from lit_rl.parallel.heartbeat import beat
from lit_rl.tasks.gongzhu import engine
from lit_rl.tasks.gongzhu.by_rules import at_random, by_rules
from lit_rl.tasks.gongzhu.engine import MOVER
from lit_rl.tasks.gongzhu.greedy import greedily
from lit_rl.tasks.gongzhu.views import Strategy, Views

OPPONENTS: dict[str, Callable[[Views, int], np.ndarray]] = {
    "greedy": greedily,
    "rules": by_rules,
    "random": at_random,
}


def opponent(name: str, seed: int = 0) -> Strategy:
    """Return one of the fixed programs."""
    return lambda views: OPPONENTS[name](views, seed % 2**31)


def play_out(states: np.ndarray, sides: Sequence[Strategy], first_team: np.ndarray) -> np.ndarray:
    """Play new games to the end, with the first of two sides as the given team [B] of each."""
    leaders, played = states[:, MOVER].copy(), np.empty((len(states), 0), np.int64)
    rows = np.arange(len(states))
    for _ in range(52):
        views = Views(states[rows, states[:, MOVER]], leaders, played)
        cards = np.empty(len(states), np.int64)
        for number, side in enumerate(sides):
            if len(own := np.flatnonzero((states[:, MOVER] + first_team) % 2 == number)):
                cards[own] = side(views.rows(own))
        assert engine.legal(states)[rows, cards].all(), "a program played an illegal card"
        states, played = engine.step(states, cards), np.column_stack([played, cards])
        beat()
    return states


def duplicate(deals: np.ndarray, first: Strategy, second: Strategy) -> np.ndarray:  # [B, 2]
    """Play each deal twice, with the teams swapped. Return each side's mean team total."""
    teams = np.repeat([0, 1], len(deals))
    scores = engine.scores(play_out(np.tile(deals, (2, 1)), (first, second), teams))
    straight, swapped = np.split(scores[:, :2] + scores[:, 2:], 2)  # [B, team]
    return (straight + swapped[:, ::-1]) / 2
