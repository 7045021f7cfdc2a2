"""Monte Carlo tree search of many games in step, so that a network sees only large batches.

Shapes: B roots, A actions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lit_rl.search.game import Game, play_forced_moves, sign_of

# From states to logits [B, A], and the points still to come for the team to move [B].
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
_EXPLORATION = 0.6  # times the game's scale


class Effort(NamedTuple):
    """A root gets `base + per_move × its legal moves` simulations, unless it is solved sooner."""

    base: int
    per_move: int  # at least 1, since each move is tried once before any is tried again


class Searched(NamedTuple):
    """What a search found."""

    legal: np.ndarray  # [B, A]
    values: np.ndarray  # [B, A] points still to come for the team to move; 0 if illegal
    visits: np.ndarray  # [B, A]


def search(game: Game, evaluate: Evaluate, roots: np.ndarray, effort: Effort) -> Searched:
    """Value each legal action. Forced moves below a root cost nothing, and no node is made."""
    from lit_rl.search.trees import Trees, add, descend  # brings in Numba, which DQN does without

    legal, signs, count = game.legal(roots), sign_of(game, roots), len(roots)
    moves = np.count_nonzero(legal, axis=1)
    budgets = effort.base + effort.per_move * moves
    trees = Trees.empty(count + budgets.sum(), game.actions)
    states = np.empty((len(trees.parent), roots.shape[1]), roots.dtype)
    states[:count], nowhere = roots, np.full(count, -1)
    add(trees, 0, nowhere, nowhere, legal, np.zeros(legal.shape, np.float32), signs, signs * 0)

    size, going = count, np.arange(count)
    parents, actions = (np.ascontiguousarray(index) for index in np.nonzero(legal))
    while len(parents):
        leaves = game.step(states[parents], actions)
        add(trees, size, parents, actions, *_appraise(game, evaluate, leaves))
        states[size : size + len(leaves)] = leaves
        size += len(leaves)
        going = going[(trees.visits[going] < budgets[going]) & (trees.unsolved[going] > 0)]
        parents, actions = descend(trees, going, _EXPLORATION * game.scale)

    children = np.where(legal, trees.child[:count], 0)
    values = signs[:, None] * (trees.value[children] - game.lead(roots)[:, None])
    return Searched(legal, values * legal, trees.visits[children] * legal)


def _appraise(game: Game, evaluate: Evaluate, leaves: np.ndarray) -> tuple[np.ndarray, ...]:
    legal = play_forced_moves(game, leaves)
    signs, values = sign_of(game, leaves), game.lead(leaves).astype(np.float64)
    logits = np.zeros(legal.shape, np.float32)
    if len(live := np.flatnonzero(legal.any(1))):
        logits[live], to_come = evaluate(leaves[live])
        values[live] += signs[live] * to_come
    return legal, logits, signs, values
