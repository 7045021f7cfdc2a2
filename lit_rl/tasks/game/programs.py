"""The opponents that need no training."""

import re

import numpy as np

from lit_rl.errors import require
from lit_rl.policies.search import MOST_SIMULATIONS
from lit_rl.search.matches import Positions, Program
from lit_rl.search.uct import uct
from lit_rl.tasks.game.open_spiel import OpenSpielGame
from lit_rl.tasks.game.rules import Rules, random_actions

MCTS_FACTOR = 10  # how many times a player's simulations a bare `mcts` gets


def is_fixed(name: str) -> bool:
    """Whether this names `random`, `mcts` or `mcts:SIMULATIONS`."""
    return name == "random" or name.partition(":")[0] == "mcts"


def mcts_simulations(name: str, players: int) -> int:
    """Return the simulations of `mcts` or `mcts:N`, against a player that has so many."""
    if name == "mcts":
        return MCTS_FACTOR * players
    digits = re.fullmatch(r"mcts:([0-9]{1,9})", name)
    count = int(digits[1]) if digits else 0
    require(
        1 <= count <= MOST_SIMULATIONS,
        f"the opponent {name}: expected mcts:SIMULATIONS, with 1 to {MOST_SIMULATIONS:,}",
    )
    return count


def fixed_program(rules: Rules, name: str, players: int, rng: np.random.Generator) -> Program:
    """Return that opponent, for a player with so many simulations."""
    if name == "random":
        return lambda positions: random_actions(rules.legal(positions.states), rng)
    simulations = mcts_simulations(name, players)

    def plain_mcts(positions: Positions) -> np.ndarray:
        if isinstance(rules.source, OpenSpielGame):  # whose own is far quicker, in C++
            states, seed = list(positions.states["state"]), int(rng.integers(2**31))
            return np.array(rules.source.mcts_actions(states, simulations, seed))
        return uct(
            rules, lambda some: rules.roll_out(some, rng), positions.states, simulations, rng
        )

    return plain_mcts
