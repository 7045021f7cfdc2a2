"""A partial plan: its join trees, and the joins that may come next."""

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lit_rl.tasks.joinorder.planning import candidates as kernels
from lit_rl.tasks.joinorder.planning.candidates import Nodes
from lit_rl.tasks.joinorder.planning.problem import Problem
from lit_rl.tasks.joinorder.policy.network import JOIN_FEATURES, JOIN_KINDS, NODE_FEATURES
from lit_rl.tasks.joinorder.sql.query import ForcingMode, Move, Moves, Operator, Scan
from lit_rl.utils.specs import MASK, Field

_MODES = {"order": kernels.ORDER, "rewrite": kernels.REWRITE, "hints": kernels.HINTS}


def state_fields(relations: int, mode: ForcingMode) -> dict[str, Field]:
    """Return the shapes that hold any state of up to so many relations."""
    nodes = 2 * relations - 1
    moves = kernels.CHOICES_PER_PAIR[_MODES[mode]] * relations * (relations - 1) // 2
    return {
        "nodes": Field((nodes, NODE_FEATURES), "float16"),
        "links": Field((nodes, 5), "int16"),
        "graph": Field((relations, relations), "uint8"),
        "moves": Field((moves, 3), "int8"),
        "move_features": Field((moves, JOIN_FEATURES), "float16"),
        MASK: Field((moves,), "bool"),
        "timed": Field((), "float32"),
    }


class Candidates(NamedTuple):
    """The C joins that may come next."""

    moves: np.ndarray  # [C, 4] as `Move`
    features: np.ndarray  # [C, JOIN_FEATURES]
    estimates: np.ndarray  # [C, 3] rows, independent rows and work

    @property
    def kinds(self) -> np.ndarray:  # [C]
        return self.moves[:, 2] * len(Scan) + self.moves[:, 3]


class Forest:
    """Never changed once made: `after` returns the next one."""

    def __init__(self, problem: Problem, mode: ForcingMode) -> None:
        self.problem, self.mode, self.size = problem, mode, len(problem.rows)
        self.moves: Moves = ()
        self.work: tuple[float, ...] = ()  # estimated, for each of the moves
        self.roots = np.arange(self.size)
        self._trees: tuple[object, ...] = tuple(range(self.size))
        self._join_features: tuple[np.ndarray, ...] = ()
        relations = Nodes(
            rows=problem.rows,
            independent_rows=problem.rows,
            domain=problem.stored,
            scan=kernels.PER_COST * problem.scan_cost,
            has_key=problem.has_key,
            key_values=problem.key_values,
            holds=np.eye(self.size, dtype=bool),
            linked=problem.linked,
            loose=problem.loose,
            fetched=np.array([problem.fetched(keys) for keys in problem.has_key]),
        )
        self._nodes = Nodes(*(np.concatenate([a, np.zeros_like(a[1:])]) for a in relations))
        self._relation_features = _describe(problem, relations)

    @property
    def is_complete(self) -> bool:
        return len(self.roots) == 1

    @cached_property
    def candidates(self) -> Candidates:
        problem = self.problem
        abilities = problem.can_search, problem.can_sort
        return Candidates(
            *kernels.enumerate_joins(self._nodes, self.roots, _MODES[self.mode], *abilities)
        )

    def trees(self) -> frozenset[object]:
        """Name this forest so that the order in which its trees grew does not count."""
        return frozenset(self._trees[root] for root in self.roots.tolist())

    def after(self, action: int) -> "Forest":
        """Return the forest with one candidate joined."""
        candidates, new, node = self.candidates, copy.copy(self), self.size + len(self.moves)
        left, right, operator, scan = candidates.moves[action].tolist()
        del new.candidates
        new._nodes = nodes = Nodes(*(array.copy() for array in self._nodes))
        kernels.join(nodes, left, right, node)
        nodes.rows[node], nodes.independent_rows[node], work = candidates.estimates[action].tolist()
        nodes.fetched[node] = self.problem.fetched(nodes.has_key[node])
        new.moves = (*self.moves, Move(left, right, Operator(operator), Scan(scan)))
        new.work = (*self.work, work)
        new.roots = np.array([r for r in self.roots.tolist() if r not in (left, right)] + [node])
        new._trees = (*self._trees, (self._trees[left], self._trees[right], operator, scan))
        new._join_features = (*self._join_features, candidates.features[action])
        return new

    def state(self, timed: bool) -> dict[str, np.ndarray]:
        """Return what `JoinPolicy` reads, without padding."""
        problem, size, candidates = self.problem, self.size, self.candidates
        nodes = np.zeros((size + len(self.moves), NODE_FEATURES), np.float32)
        nodes[:size, JOIN_FEATURES:] = self._relation_features
        links = np.full((len(nodes), 5), -1)
        links[:size, 4], links[size:, 4] = problem.picks, 0
        links[:size, 2], links[self.roots, 3] = JOIN_KINDS + problem.tables, self.roots
        for node, (left, right, operator, scan) in reversed(list(enumerate(self.moves, size))):
            nodes[node, :JOIN_FEATURES] = self._join_features[node - size]
            links[node, :3] = left, right, operator * len(Scan) + scan
            links[left, 3] = links[right, 3] = links[node, 3]
        graph = np.maximum(problem.has_key.astype(np.uint8) @ problem.has_key.T, problem.linked)
        np.fill_diagonal(graph, 1)
        return {
            "nodes": nodes,
            "links": links,
            "graph": graph,
            "moves": np.column_stack([candidates.moves[:, :2], candidates.kinds]),
            "move_features": candidates.features,
            MASK: np.ones(len(candidates.moves), bool),
            "timed": np.array(timed, np.float32),
        }


def _describe(problem: Problem, relations: Nodes) -> np.ndarray:  # [N, RELATION_FEATURES]
    reachable = np.isfinite(relations.fetched) & ~relations.holds
    sizes = problem.rows, problem.stored, np.log1p(relations.scan)
    others = [
        (problem.rows - problem.stored) / 3,  # the selectivity of its filters
        problem.has_key.sum(1) - 1,
        reachable.sum(0) / (len(reachable) - 1),
        reachable.sum(1) / (len(reachable) - 1),
        problem.can_search,
    ]
    return np.array([*(list(map(kernels.scaled, size)) for size in sizes), *others]).T
