"""Sequential halving at the roots of search trees. Shapes: B roots, A actions."""

from typing import NamedTuple

import numpy as np

from lit_rl.search.trees import ILLEGAL, Trees
from lit_rl.utils.compiling import compiled


class Halving(NamedTuple):
    """Where each root is in its schedule. A round gives each candidate one simulation."""

    logits: np.ndarray  # [B, A] with their noise
    is_candidate: np.ndarray  # [B, A]
    width: np.ndarray  # [B] candidates in the next phase
    phases: np.ndarray  # [B] that share the simulations equally
    rounds_left: np.ndarray  # [B] in this phase

    @classmethod
    def start(cls, logits: np.ndarray, legal: np.ndarray, simulations: int, most: int) -> "Halving":
        """Plan for at most so many candidates."""
        width = np.minimum(np.count_nonzero(legal, axis=1), min(most, simulations))
        phases = np.ceil(np.log2(np.maximum(width, 2))).astype(np.int64)
        return cls(logits, np.zeros(legal.shape, bool), width, phases, np.zeros_like(phases))


@compiled
def next_round(
    trees: Trees, halving: Halving, simulations: int, visit_offset: int, per_visit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the roots and actions that get a simulation next: none once all roots are done."""
    count, found = len(halving.width), 0
    roots = np.empty(halving.logits.size, np.int64)
    actions = np.empty(halving.logits.size, np.int64)
    for root in range(count):
        if trees.unsolved[root] == 0 or trees.visits[root] >= simulations:
            continue
        end = found + simulations - trees.visits[root]
        first = found
        while found == first:  # twice, if all the candidates have been solved
            if halving.rounds_left[root] == 0:
                _start_phase(trees, halving, root, simulations, visit_offset, per_visit)
            for action in range(trees.child.shape[1]):
                if halving.is_candidate[root, action] and found < end:  # noqa: SIM102
                    if _is_open(trees, trees.child[root, action]):
                        roots[found], actions[found], found = root, action, found + 1
            halving.rounds_left[root] = halving.rounds_left[root] - 1 if found > first else 0
    return roots[:found], actions[:found]


@compiled
def _is_open(trees: Trees, child: int) -> bool:
    return child != ILLEGAL and (child < 0 or trees.unsolved[child] > 0)


@compiled
def _start_phase(
    trees: Trees, halving: Halving, root: int, simulations: int, visit_offset: int, per_visit: float
) -> None:
    """Pick the best unsolved actions. Untried ones only fill the places that are left over.

    An action that was dropped can come back, so enough simulations solve the root.
    """
    children, is_candidate, most_visits = trees.child[root], halving.is_candidate[root], 0
    for action in range(len(children)):
        is_candidate[action] = False
        if children[action] >= 0:
            most_visits = max(most_visits, trees.visits[children[action]])
    weight = (visit_offset + most_visits) * per_visit * trees.sign[root]
    width = min(halving.width[root], trees.unsolved[root])
    for _ in range(width):
        best, best_score = -1, 0.0
        for action in range(len(children)):
            child = children[action]
            if not is_candidate[action] and _is_open(trees, child):
                score = halving.logits[root, action]
                score += weight * trees.value[child] if child >= 0 else -1e9
                if best < 0 or score > best_score:
                    best, best_score = action, score
        is_candidate[best] = True
    halving.rounds_left[root] = max(simulations // (halving.phases[root] * width), 1)
    halving.width[root] = max((width + 1) // 2, 2)
