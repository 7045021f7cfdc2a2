"""Building a whole plan with a trained policy: greedily, or by beam search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from lit_rl.policies.joins import JoinPolicy
from lit_rl.streams import MASK
from lit_rl.tasks.joinorder.forest import Forest


class Found(NamedTuple):
    """A forest, with the reward that the network expects of each of its joins."""

    forest: Forest
    rewards: tuple[float, ...]


def search(policy: JoinPolicy, start: Forest, beam: int) -> Found:
    """Keep the `beam` best partial plans, by their predicted rewards so far and value from there."""
    best = [Found(start, ())]
    while not best[0].forest.is_whole:
        # Always as if timed: until time has been trained on, that input has no weight.
        state = _batch([found.forest.state(timed=True) for found in best])
        which, actions = state[MASK].nonzero(as_tuple=True)
        with torch.inference_mode():
            values, rewards = policy.rate(state, which, actions)
        assert rewards is not None
        scores = values.numpy() + np.array([sum(found.rewards) for found in best])[which.numpy()]
        kept: dict[frozenset[object], Found] = {}
        for place in np.argsort(-scores, kind="stable").tolist():
            parent = best[int(which[place])]
            forest = parent.forest.after(int(actions[place]))
            found = Found(forest, (*parent.rewards, float(rewards[place])))
            kept.setdefault(forest.trees(), found)
            if len(kept) == beam:
                break
        best = list(kept.values())
    return best[0]


def at_random(start: Forest, rng: np.random.Generator) -> Forest:
    """Build a plan from uniform choices."""
    forest = start
    while not forest.is_whole:
        forest = forest.after(int(rng.integers(len(forest.candidates.moves))))
    return forest


def _batch(states: Sequence[dict[str, np.ndarray]]) -> dict[str, torch.Tensor]:
    batch = {}
    for key, first in states[0].items():
        arrays = [state[key] for state in states]
        if len({array.shape for array in arrays}) == 1:
            batch[key] = torch.from_numpy(np.stack(arrays))
            continue
        padded = np.zeros((len(arrays), max(map(len, arrays)), *first.shape[1:]), first.dtype)
        for row, array in zip(padded, arrays, strict=True):
            row[: len(array)] = array
        batch[key] = torch.from_numpy(padded)
    return batch
