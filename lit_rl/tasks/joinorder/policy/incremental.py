"""A `JoinPolicy` for search: each tree goes through it once, when it is made.

It works in NumPy. At these sizes torch's cost for each call is four times the arithmetic's, and
would alone use up the time allowed for a plan. A test holds its values equal to the policy's.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from lit_rl.tasks.joinorder.policy.network import JOIN_FEATURES, TYPICAL_COUNT, JoinPolicy

_ONE_THREAD_PRODUCTS = 2**18  # OpenBLAS starts threads for a matrix product of more terms


class CandidateScores(NamedTuple):
    """The network's outputs for C candidate joins."""

    value: np.ndarray  # [C]
    reward: np.ndarray  # [C]
    sides: np.ndarray  # [C, 2]
    layers: list[np.ndarray]  # [C, H] what went into each convolution, and came out of the last


class Scorer:
    """The weights, laid out for rows times matrices. Threads may share it: it never changes."""

    def __init__(self, policy: JoinPolicy) -> None:
        self.policy = policy
        self.weights = {
            name: np.ascontiguousarray(tensor.numpy().T)
            for name, tensor in policy.state_dict().items()
        }
        # Always as if timed: until time has been trained on, that input has no weight.
        self.kinds = self.weights["kinds.weight"].T + self.weights["timed"]
        self._openmp = ThreadpoolController().select(user_api="openmp")

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        """Rest torch's pool, which makes so small a search much slower, for this thread alone."""
        torch.get_num_threads()  # a thread's first call sets its limit, and would undo this one
        with self._openmp.limit(limits=1):
            yield

    def linear(self, name: str, rows: np.ndarray) -> np.ndarray:
        result = _product(rows, self.weights[f"{name}.weight"])
        if (bias := self.weights.get(f"{name}.bias")) is not None:
            result += bias
        return result


class TreeStore:
    """The trees of one search. Relations are its first rows, and `keep` adds `capacity` more."""

    def __init__(self, scorer: Scorer, start: Mapping[str, np.ndarray], capacity: int) -> None:
        self._scorer = scorer
        with torch.inference_mode():
            state = {key: torch.from_numpy(array)[None] for key, array in start.items()}
            leaves, query, _ = scorer.policy.encode(state)
        self._query, self.size = query.numpy(), len(leaves.summary)
        self._pooled, self._summed, self._summary, self._offers = (
            np.concatenate([part.numpy(), np.empty((capacity, *part.shape[1:]), np.float32)])
            for part in leaves
        )

    def rate(
        self,
        roots: np.ndarray,  # [B, R] the trees of each forest
        which: np.ndarray,  # [C] each candidate's forest
        sides: np.ndarray,  # [C, 2]
        numbers: np.ndarray,  # [C, JOIN_FEATURES]
        kind: np.ndarray,  # [C]
    ) -> CandidateScores:
        """Value the candidates of several forests, which have equally many trees."""
        linear, weights = self._scorer.linear, self._scorer.weights
        nodes = _product(numbers, weights["embed.weight"][:JOIN_FEATURES])
        layers, width = [nodes + self._scorer.kinds[kind]], nodes.shape[1]
        offered = self._offers[sides[:, 0], 0] + self._offers[sides[:, 1], 1]
        *below, now, later = offered.reshape(len(kind), -1, width).transpose(1, 0, 2)
        mean = np.full((width, 1), 1 / width, np.float32)  # a product is quicker than a reduction
        for number, from_children in enumerate(below):
            mixed = linear(f"convolutions.{number}.own", layers[-1]) + from_children
            mixed -= _product(mixed, mean)
            mixed /= np.sqrt(_product(mixed * mixed, mean) + 1e-5)
            mixed *= weights[f"convolutions.{number}.norm.weight"]
            mixed += weights[f"convolutions.{number}.norm.bias"]
            layers.append(layers[-1] + _relu(mixed))
        join = _relu(linear("join", layers[-1]) + now)
        value = reward = -np.logaddexp(0, linear("cost_now", join)[:, 0])
        if roots.shape[1] > 2:
            summaries = self._summary[roots].sum(1) / TYPICAL_COUNT
            both = np.concatenate([summaries, self._query.repeat(len(roots), 0)], 1)
            ahead = _relu(linear("ahead", join) + later + linear("context", both)[which])
            value = reward - np.logaddexp(0, linear("cost_later", ahead)[:, 0])
        return CandidateScores(value, reward, sides, layers)

    def keep(self, rated: CandidateScores, places: list[int]) -> None:
        """Make trees of some candidates. They take the next rows."""
        linear, rows = self._scorer.linear, slice(self.size, self.size + len(places))
        sides, (*below, top) = rated.sides[places], [layer[places] for layer in rated.layers]
        self._pooled[rows] = pooled = np.maximum(top, self._pooled[sides].max(1))
        self._summed[rows] = summed = self._summed[sides].sum(1)
        described = np.concatenate([top, pooled, summed / TYPICAL_COUNT], 1)
        self._summary[rows] = summary = _relu(linear("summary", described))
        offers = [linear(f"convolutions.{n}.as_child", nodes) for n, nodes in enumerate(below)]
        offers.append(linear("as_input", summary))
        self._offers[rows] = np.concatenate([one.reshape(len(places), 2, -1) for one in offers], 2)
        self.size = rows.stop


def _product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:  # [C, I], [I, O] -> [C, O]
    """Multiply in pieces that BLAS keeps on one thread. Its limit would bind the whole process."""
    step = max(_ONE_THREAD_PRODUCTS // matrix.size, 1)
    if len(rows) <= step:
        return rows @ matrix
    return np.concatenate([rows[at : at + step] @ matrix for at in range(0, len(rows), step)])


def _relu(array: np.ndarray) -> np.ndarray:
    return np.maximum(array, 0, out=array)
