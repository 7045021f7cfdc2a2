"""Matches in which each player sees its own hand alone."""

from collections.abc import Callable, Sequence

import numpy as np

from lit_rl.search import matches
from lit_rl.search.matches import Positions, Program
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


def play_out(states: np.ndarray, sides: Sequence[Strategy], first_team: np.ndarray) -> np.ndarray:
    """Play new games to the end, with the first of two sides as the given team [B] of each."""
    return matches.play_out(GongzhuGame(), states, list(map(seated, sides)), first_team).states


def duplicate(deals: np.ndarray, first: Strategy, second: Strategy) -> np.ndarray:  # [B, 2]
    """Play each deal twice, with the teams swapped. Return each side's mean team total."""
    ends = matches.play_both_sides(GongzhuGame(), deals, seated(first), seated(second))
    straight, swapped = (engine.scores(end).reshape(-1, 2, 2).sum(1) for end in ends)  # [B, team]
    return (straight + swapped[:, ::-1]) / 2
