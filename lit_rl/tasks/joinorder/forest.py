"""A plan in the making: its trees, the joins that may come next, and their features.

Shapes: N relations, M = 2N - 1 nodes, K keys, P pairs of roots, C candidates. Sizes are natural
logarithms. The estimates of size and work are rough on purpose: they only feed the network.
"""

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lit_rl.policies.joins import JOIN_FEATURES, JOIN_KINDS, NODE_FEATURES
from lit_rl.streams import MASK, Field
from lit_rl.tasks.joinorder.problem import Problem
from lit_rl.tasks.joinorder.sql.query import Move, Moves, Operator, Scan, Way

# Microseconds, with the data in memory.
_PER_COST, _PER_ROW, _PER_LOOKUP, _PER_FETCH = 4.0, 0.1, 2.5, 0.3
_LOOSE = np.log(3)  # PostgreSQL's guess at what an inequality removes
_MOST_ROWS = 40.0
_CHOICES_PER_PAIR: dict[Way, int] = {"order": 1, "rewrite": 3, "hints": 10}


def state_fields(relations: int, way: Way) -> dict[str, Field]:
    """Return the shapes that hold any state of up to so many relations."""
    nodes, moves = 2 * relations - 1, _CHOICES_PER_PAIR[way] * relations * (relations - 1) // 2
    return {
        "nodes": Field((nodes, NODE_FEATURES), "float16"),
        "links": Field((nodes, 4), "int16"),
        "graph": Field((relations, relations), "uint8"),
        "moves": Field((moves, 3), "int8"),
        "move_features": Field((moves, JOIN_FEATURES), "float16"),
        MASK: Field((moves,), "bool"),
        "timed": Field((), "float32"),
    }


class Candidates(NamedTuple):
    """The joins that may come next."""

    moves: np.ndarray  # [C, 4] as `Move`
    features: np.ndarray  # [C, JOIN_FEATURES]
    rows: np.ndarray  # [C]
    independent_rows: np.ndarray  # [C]
    work: np.ndarray  # [C]

    @property
    def kinds(self) -> np.ndarray:  # [C]
        return self.moves[:, 2] * len(Scan) + self.moves[:, 3]


class Forest:
    """Never changed once made: `after` returns the next one."""

    def __init__(self, problem: Problem, way: Way) -> None:
        self.problem, self.way, self.size = problem, way, len(problem.rows)
        self.moves: Moves = ()
        self.work: tuple[float, ...] = ()  # estimated, for each of the moves
        count = self.size
        self.roots = np.arange(count)
        # One row for each node. A join appends its own.
        self._rows = self._independent_rows = problem.rows
        self._domain = problem.stored  # bounds how many values several keys can take together
        self._has_key, self._key_values = problem.has_key, problem.key_values
        self._holds, self._linked = np.eye(count, dtype=bool), problem.linked
        self._loose, self._scan = problem.loose, _PER_COST * problem.scan_cost
        self._fetched = np.array([problem.fetched(keys) for keys in problem.has_key])  # [M, N]
        self._features = np.pad(self._describe_relations(), ((0, 0), (JOIN_FEATURES, 0)))
        none = np.full(count, -1)
        self._links = np.stack([none, none, JOIN_KINDS + problem.tables, self.roots], 1)
        shared = problem.has_key.astype(np.uint8) @ problem.has_key.T
        self._graph = np.maximum(shared, problem.linked).astype(np.uint8)
        np.fill_diagonal(self._graph, 1)

    @property
    def is_whole(self) -> bool:
        return len(self.roots) == 1

    def trees(self) -> frozenset[object]:
        """Name this forest so that the order in which its trees grew does not count."""
        trees: list[object] = list(range(self.size))
        for left, right, *how in self.moves:
            trees.append((trees[left], trees[right], *how))
        return frozenset(trees[root] for root in self.roots)

    def state(self, timed: bool) -> dict[str, np.ndarray]:
        """Return what `JoinPolicy` reads, without padding."""
        moves = self.candidates.moves
        return {
            "nodes": self._features.astype(np.float16),
            "links": self._links,
            "graph": self._graph,
            "moves": np.column_stack([moves[:, :2], self.candidates.kinds]),
            "move_features": self.candidates.features,
            MASK: np.ones(len(moves), bool),
            "timed": np.array(timed, np.float32),
        }

    def after(self, action: int) -> "Forest":
        """Return the forest with one candidate joined."""
        offer, new, node = self.candidates, copy.copy(self), len(self._rows)
        left, right, operator, scan = offer.moves[action].tolist()
        del new.candidates
        new.moves = (*self.moves, Move(left, right, Operator(operator), Scan(scan)))
        new.work = (*self.work, float(offer.work[action]))
        new.roots = np.array([r for r in self.roots.tolist() if r not in (left, right)] + [node])
        shared = self._has_key[left] & self._has_key[right]
        values, domains = self._key_values[[left, right]], self._domain[[left, right]]
        rows = {
            "_rows": offer.rows[action],
            "_independent_rows": offer.independent_rows[action],
            "_domain": domains.min() if shared.sum() > 1 else domains.max(),
            "_has_key": (has_key := self._has_key[left] | self._has_key[right]),
            "_key_values": np.where(shared, values.min(0), values.max(0)),
            "_holds": self._holds[left] | self._holds[right],
            "_linked": self._linked[left] | self._linked[right],
            "_loose": self._loose[left] + self._loose[right],
            "_scan": 0.0,
            "_fetched": self.problem.fetched(has_key),
            "_features": [*offer.features[action], *[0] * (NODE_FEATURES - JOIN_FEATURES)],
            "_links": [left, right, offer.kinds[action], node],
        }
        for name, row in rows.items():
            setattr(new, name, np.concatenate([getattr(self, name), [row]]))
        roots = new._links[:, 3]
        roots[(roots == left) | (roots == right)] = node
        return new

    @cached_property
    def candidates(self) -> Candidates:
        """A cross product is offered only where no two trees are linked."""
        roots = self.roots
        pairs = roots[:, None] != roots
        linked = pairs & (self._linked[roots] @ self._holds[roots].T)
        left, right = (roots[side] for side in (linked if linked.any() else pairs).nonzero())
        shared = self._has_key[left] & self._has_key[right]  # [P, K]
        relation = np.minimum(right, self.size - 1)
        fetched = np.where(right < self.size, self._fetched[left, relation], np.inf)
        choices = self._choices(left, right, shared, np.isfinite(fetched))
        choice, pair = np.array(list(choices.values())).nonzero()
        moves = np.column_stack([left[pair], right[pair], np.array(list(choices))[choice]])
        return self._describe(moves, shared[pair], fetched[pair])

    def _choices(
        self, left: np.ndarray, right: np.ndarray, shared: np.ndarray, has_index: np.ndarray
    ) -> dict[tuple[Operator, Scan], np.ndarray]:
        """Say which ordered pairs [P] may take each operator and scan: only what can be forced."""
        larger = self._rows[left] - self._rows[right]
        once = (larger > 0) | ((larger == 0) & (left < right))  # PostgreSQL picks the sides
        if self.way == "order":
            return {(Operator.ANY, Scan.ANY): once}
        keyed = shared.any(1)
        loops = {(Operator.LOOP, Scan.INDEX): has_index, (Operator.LOOP, Scan.ANY): once & ~keyed}
        if self.way == "rewrite":
            return loops | {(Operator.HASH, Scan.ANY): once & keyed}
        relation = np.minimum(right, self.size - 1)
        scanned, of_trees = (
            keyed & (right < self.size),
            keyed & (np.minimum(left, right) >= self.size),
        )
        is_sorted = (shared & self.problem.can_sort[relation]).any(1)
        return loops | {
            (Operator.HASH, Scan.ANY): once & of_trees,
            (Operator.MERGE, Scan.ANY): once & of_trees,
            (Operator.HASH, Scan.SEQUENTIAL): scanned,
            (Operator.MERGE, Scan.SEQUENTIAL): scanned,
            (Operator.HASH, Scan.INDEX): scanned & self.problem.can_search[relation],
            (Operator.MERGE, Scan.INDEX): scanned & is_sorted,
        }

    def _describe(self, moves: np.ndarray, shared: np.ndarray, fetched: np.ndarray) -> Candidates:
        left, right, operator, scan = moves.T
        by_keys = (np.maximum(self._key_values[left], self._key_values[right]) * shared).sum(1)
        by_others = _LOOSE * (self._loose[left] * self._holds[right]).sum(1)
        independent = self._independent_rows[left] + self._independent_rows[right] - by_keys
        independent = np.clip(independent - by_others, -_MOST_ROWS / 2, _MOST_ROWS)
        # PostgreSQL takes keys for independent, and so makes far too little of composite ones.
        by_keys = np.minimum(by_keys, np.maximum(self._domain[left], self._domain[right]))
        outer, inner = self._rows[left], self._rows[right]
        rows = np.clip(outer + inner - by_keys - by_others, -3, _MOST_ROWS)
        result, outer_count, inner_count = np.exp([rows, outer, inner])
        met = np.where(shared.any(1), outer_count + 2 * inner_count, outer_count * inner_count)
        hashing = self._scan[left] + self._scan[right] + _PER_ROW * met
        looping = self._scan[left] + outer_count * _lookup(fetched)
        is_loop = (operator == Operator.LOOP) & (scan == Scan.INDEX)
        work = np.where(is_loop, looping, hashing)
        if self.way == "order" and len(moves):
            other = np.where(left < self.size, self._fetched[right, left % self.size], np.inf)
            flipped = self._scan[right] + inner_count * _lookup(other)
            work = np.minimum(hashing, np.minimum(looping, flipped))
        work = work + _PER_ROW * result
        sizes = [rows, independent, outer, inner, np.log1p(work), self._ahead(moves, result)]
        others = [
            np.where(is_loop, fetched, 0) / 2,
            shared.sum(1) - 1,
            np.tanh((rows - np.minimum(outer, inner)) / 4),
            (self._holds[left] | self._holds[right]).sum(1) / 4 - 1,
        ]
        features = np.concatenate([_scaled(np.array(sizes)), others]).T.astype(np.float16)
        return Candidates(moves, features, rows, independent, work)

    def _ahead(self, moves: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Estimate the work of joining each relation that is still alone to a candidate."""
        left, right = moves[:, 0], moves[:, 1]
        lookups = _lookup(np.minimum(self._fetched[left], self._fetched[right]))  # [C, N]
        each = np.minimum(
            result[:, None] * lookups, self._scan[: self.size] + _PER_ROW * result[:, None]
        )
        is_alone = self._links[: self.size, 3] < self.size
        return np.log1p((each * (is_alone & ~self._holds[left] & ~self._holds[right])).sum(1))

    def _describe_relations(self) -> np.ndarray:  # [N, RELATION_FEATURES]
        problem = self.problem
        reachable = np.isfinite(self._fetched) & ~self._holds
        sizes = _scaled(np.array([problem.rows, problem.stored, np.log1p(self._scan)]))
        others = [
            (problem.rows - problem.stored) / 3,  # the selectivity of its filters
            problem.has_key.sum(1) - 1,
            reachable.sum(0) / (self.size - 1),
            reachable.sum(1) / (self.size - 1),
            problem.can_search,
        ]
        return np.concatenate([sizes, others]).T


def _lookup(fetched: np.ndarray) -> np.ndarray:
    return _PER_LOOKUP + _PER_FETCH * np.exp(fetched)


def _scaled(logarithms: np.ndarray) -> np.ndarray:
    return np.minimum(logarithms, 24) / 3 - 2
