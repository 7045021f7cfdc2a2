"""Building a whole plan with a trained policy: greedily, or by beam search."""

from typing import NamedTuple

import numpy as np

from lit_rl.tasks.joinorder.planning.forest import Forest
from lit_rl.tasks.joinorder.policy.incremental import Scorer, TreeStore


class Found(NamedTuple):
    """A forest, with the reward that the network expects of each of its joins."""

    forest: Forest
    rewards: tuple[float, ...]
    rows: tuple[int, ...]  # where the search keeps each node's tree


def search(scorer: Scorer, start: Forest, beam: int) -> Found:
    """Keep the `beam` best partial plans, by their expected rewards so far and value from there."""
    trees = TreeStore(scorer, start.state(timed=True), room=(start.size - 1) * beam)
    best = [Found(start, (), tuple(range(start.size)))]
    while True:
        which = np.repeat(range(len(best)), [len(one.forest.candidates.moves) for one in best])
        roots = np.array([np.take(one.rows, one.forest.roots) for one in best])
        rated = trees.rate(roots, which, *_candidates(best))
        scores = rated.value + np.array([sum(one.rewards) for one in best])[which]
        best, places = _survivors(best, which, scores, rated.reward, beam, trees.size)
        if best[0].forest.is_whole:
            return best[0]
        trees.keep(rated, places)


def at_random(start: Forest, rng: np.random.Generator) -> Forest:
    """Build a plan from uniform choices."""
    forest = start
    while not forest.is_whole:
        forest = forest.after(int(rng.integers(len(forest.candidates.moves))))
    return forest


def _candidates(partial: list[Found]) -> list[np.ndarray]:
    parts = [
        (np.take(one.rows, offer.moves[:, :2]), offer.features, offer.kinds)
        for one in partial
        for offer in [one.forest.candidates]
    ]
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _survivors(
    partial: list[Found],
    which: np.ndarray,  # [C] ascending
    scores: np.ndarray,  # [C]
    rewards: np.ndarray,  # [C]
    beam: int,
    first_row: int,
) -> tuple[list[Found], list[int]]:
    """Return the best distinct forests, and their places among the candidates."""
    kept: dict[object, Found] = {}
    places = []
    for place in np.argsort(-scores, kind="stable").tolist():
        parent = partial[which[place]]
        forest = parent.forest.after(place - int(which.searchsorted(which[place])))
        if (name := forest.trees()) not in kept:
            rows = (*parent.rows, first_row + len(kept))
            kept[name] = Found(forest, (*parent.rewards, float(rewards[place])), rows)
            places.append(place)
        if len(kept) == beam:
            break
    return list(kept.values()), places
