"""Matches in which each player sees its own hand alone."""

from collections.abc import Callable

import numpy as np

from lit_rl.search.matches import Positions, Program, play_twice
from lit_rl.tasks.gongzhu import engine
from lit_rl.tasks.gongzhu.by_rules import at_random, by_rules
from lit_rl.tasks.gongzhu.engine import MOVER
from lit_rl.tasks.gongzhu.game import GongzhuGame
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


def views_of(positions: Positions) -> Views:
    """Hide all hands but the mover's."""
    states, starts, played = positions
    hands = states[np.arange(len(states)), states[:, MOVER]]
    return Views(hands, starts[:, MOVER].copy(), np.ascontiguousarray(played))


def seated(strategy: Strategy) -> Program:
    """Let a strategy play, with no more than its view."""
    return lambda positions: strategy(views_of(positions))


def duplicate(deals: np.ndarray, first: Strategy, second: Strategy) -> np.ndarray:  # [B, 2]
    """Play each deal twice, with the teams swapped. Return each side's mean team total."""
    ends = play_twice(GongzhuGame(), deals, seated(first), seated(second)).states
    straight, swapped = engine.scores(ends).reshape(2, -1, 2, 2).sum(2)  # each [B, team]
    return (straight + swapped[:, ::-1]) / 2
