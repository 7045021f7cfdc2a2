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


class SimulationBudget(NamedTuple):
    """A root gets `base + per_move × its legal moves` simulations, unless it is solved sooner."""

    base: int
    per_move: int  # at least 1, since each move is tried once before any is tried again


class SearchResult(NamedTuple):
    """What a search found."""

    legal: np.ndarray  # [B, A]
    values: np.ndarray  # [B, A] points still to come for the team to move; 0 if illegal
    visits: np.ndarray  # [B, A]


def search(
    game: Game, evaluate: Evaluate, roots: np.ndarray, budget: SimulationBudget
) -> SearchResult:
    """Value each legal action. Forced moves below a root cost nothing, and no node is made."""
    from lit_rl.search.trees import Trees, expand, select  # brings in Numba

    legal, signs, count = game.legal(roots), sign_of(game, roots), len(roots)
    moves = np.count_nonzero(legal, axis=1)
    limits = budget.base + budget.per_move * moves
    trees = Trees.empty(count + limits.sum(), game.actions)
    states = np.empty((len(trees.parent), roots.shape[1]), roots.dtype)
    states[:count], nowhere = roots, np.full(count, -1)
    expand(trees, 0, nowhere, nowhere, legal, np.zeros(legal.shape, np.float32), signs, signs * 0)

    size, active = count, np.arange(count)
    parents, actions = (np.ascontiguousarray(index) for index in np.nonzero(legal))
    while len(parents):
        leaves = game.step(states[parents], actions)
        expand(trees, size, parents, actions, *_evaluate_leaves(game, evaluate, leaves))
        states[size : size + len(leaves)] = leaves
        size += len(leaves)
        active = active[(trees.visits[active] < limits[active]) & (trees.unsolved[active] > 0)]
        parents, actions = select(trees, active, _EXPLORATION * game.scale)

    children = np.where(legal, trees.child[:count], 0)
    values = signs[:, None] * (trees.value[children] - game.lead(roots)[:, None])
    return SearchResult(legal, values * legal, trees.visits[children] * legal)


def _evaluate_leaves(game: Game, evaluate: Evaluate, leaves: np.ndarray) -> tuple[np.ndarray, ...]:
    legal = play_forced_moves(game, leaves)
    signs, values = sign_of(game, leaves), game.lead(leaves).astype(np.float64)
    logits = np.zeros(legal.shape, np.float32)
    if len(live := np.flatnonzero(legal.any(1))):
        logits[live], to_come = evaluate(leaves[live])
        values[live] += signs[live] * to_come
    return legal, logits, signs, values
