"""Building a whole plan with a trained policy: greedily, or by beam search."""

from typing import NamedTuple

import numpy as np

from lit_rl.tasks.joinorder.planning.forest import Forest
from lit_rl.tasks.joinorder.policy.incremental import Scorer, TreeStore


class BeamEntry(NamedTuple):
    """A forest, with the reward that the network expects of each of its joins."""

    forest: Forest
    rewards: tuple[float, ...]
    rows: tuple[int, ...]  # where the search keeps each node's tree


def search(scorer: Scorer, start: Forest, beam: int) -> BeamEntry:
    """Return the best plan."""
    return finalists(scorer, start, beam)[0]


def finalists(scorer: Scorer, start: Forest, beam: int) -> list[BeamEntry]:
    """Keep the `beam` best partial plans, by their expected rewards so far and value from there."""
    trees = TreeStore(scorer, start.state(timed=True), capacity=(start.size - 1) * beam)
    best = [BeamEntry(start, (), tuple(range(start.size)))]
    while True:
        which = np.repeat(range(len(best)), [len(one.forest.candidates.moves) for one in best])
        roots = np.array([np.take(one.rows, one.forest.roots) for one in best])
        rated = trees.rate(roots, which, *_candidates(best))
        scores = rated.value + np.array([sum(one.rewards) for one in best])[which]
        best, places = _survivors(best, which, scores, rated.reward, beam, trees.size)
        if best[0].forest.is_complete:
            return best
        trees.keep(rated, places)


def at_random(start: Forest, rng: np.random.Generator) -> Forest:
    """Build a plan from uniform choices."""
    forest = start
    while not forest.is_complete:
        forest = forest.after(int(rng.integers(len(forest.candidates.moves))))
    return forest


def _candidates(partial: list[BeamEntry]) -> list[np.ndarray]:
    parts = [
        (np.take(one.rows, candidates.moves[:, :2]), candidates.features, candidates.kinds)
        for one in partial
        for candidates in [one.forest.candidates]
    ]
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _survivors(
    partial: list[BeamEntry],
    which: np.ndarray,  # [C] ascending
    scores: np.ndarray,  # [C]
    rewards: np.ndarray,  # [C]
    beam: int,
    first_row: int,
) -> tuple[list[BeamEntry], list[int]]:
    """Return the best distinct forests, and their places among the candidates."""
    kept: dict[object, BeamEntry] = {}
    places = []
    for place in np.argsort(-scores, kind="stable").tolist():
        parent = partial[which[place]]
        forest = parent.forest.after(place - int(which.searchsorted(which[place])))
        if (name := forest.trees()) not in kept:
            rows = (*parent.rows, first_row + len(kept))
            kept[name] = BeamEntry(forest, (*parent.rewards, float(rewards[place])), rows)
            places.append(place)
        if len(kept) == beam:
            break
    return list(kept.values()), places
