"""The joins that may come next, with rough estimates. In NumPy this took half a plan's time.

Shapes: N relations, M = 2N - 1 nodes, K keys, C candidates. Sizes are natural logarithms, and work
is in microseconds with the data in memory. The estimates only feed the network.
"""

from typing import NamedTuple

import numpy as np

from lit_rl.tasks.joinorder.policy.network import JOIN_FEATURES, JOIN_KINDS
from lit_rl.tasks.joinorder.sql.query import Operator, Scan
from lit_rl.utils.compiling import compiled

PER_COST, _PER_ROW, _PER_LOOKUP, _PER_FETCH = 4.0, 0.1, 2.5, 0.3
_LOOSE = np.log(3)  # PostgreSQL's guess at what an inequality removes
_MOST_ROWS = 40.0
_ANY, _HASH, _LOOP, _MERGE = map(int, Operator)
_, _SEQUENTIAL, _INDEX = map(int, Scan)
_SCANS = len(Scan)
ORDER, REWRITE, HINTS = range(3)
CHOICES_PER_PAIR = 1, 3, 10  # at most, in each forcing mode


class Nodes(NamedTuple):
    """What is known of each relation and each join so far."""

    rows: np.ndarray  # [M]
    independent_rows: np.ndarray  # [M] as PostgreSQL would estimate, with independent keys
    domain: np.ndarray  # [M] bounds how many values several keys can take together
    scan: np.ndarray  # [M] the work of reading a relation
    has_key: np.ndarray  # [M, K] bool
    key_values: np.ndarray  # [M, K]
    holds: np.ndarray  # [M, N] bool
    linked: np.ndarray  # [M, N] bool
    loose: np.ndarray  # [M, N] how many other predicates
    fetched: np.ndarray  # [M, N] rows for one index lookup; infinite if there is no such index


@compiled
def enumerate_joins(
    nodes: Nodes,
    roots: np.ndarray,
    mode: int,
    can_search: np.ndarray,  # [N]
    can_sort: np.ndarray,  # [N, K]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return moves [C, 4], features [C, JOIN_FEATURES], and rows, independent rows and work [C, 3].

    A cross product is offered only where no two trees are linked.
    """
    most = CHOICES_PER_PAIR[mode] * len(roots) * (len(roots) - 1) // 2
    moves, estimates = np.empty((most, 4), np.int64), np.empty((most, 3))
    features, count = np.empty((most, JOIN_FEATURES), np.float32), 0
    for needs_link in (True, False):
        for left in roots:
            for right in roots:
                if left == right or (
                    needs_link and not _meet(nodes.linked[left], nodes.holds[right])
                ):
                    continue
                choices = _choices(nodes, left, right, mode, can_search, can_sort)
                for kind in range(JOIN_KINDS):
                    if choices >> kind & 1:
                        move = moves[count]
                        move[0], move[1], move[2], move[3] = (
                            left,
                            right,
                            kind // _SCANS,
                            kind % _SCANS,
                        )
                        _describe(nodes, roots, move, features[count], estimates[count])
                        count += 1
        if count:
            break
    return moves[:count], features[:count], estimates[:count]


@compiled
def join(nodes: Nodes, left: int, right: int, new: int) -> None:
    """Fill in what a join inherits from its inputs."""
    shared = 0
    for key in range(nodes.has_key.shape[1]):
        values = nodes.key_values[left, key], nodes.key_values[right, key]
        is_shared = nodes.has_key[left, key] and nodes.has_key[right, key]
        nodes.key_values[new, key] = min(values) if is_shared else max(values)
        nodes.has_key[new, key] = nodes.has_key[left, key] or nodes.has_key[right, key]
        shared += is_shared
    domains = nodes.domain[left], nodes.domain[right]
    nodes.domain[new] = min(domains) if shared > 1 else max(domains)
    for n in range(nodes.holds.shape[1]):
        nodes.holds[new, n] = nodes.holds[left, n] or nodes.holds[right, n]
        nodes.linked[new, n] = nodes.linked[left, n] or nodes.linked[right, n]
        nodes.loose[new, n] = nodes.loose[left, n] + nodes.loose[right, n]


@compiled
def scaled(logarithm: float) -> float:
    """Bring a size to about -2 to 2."""
    return min(logarithm, 24.0) / 3 - 2


@compiled
def _choices(
    nodes: Nodes, left: int, right: int, mode: int, can_search: np.ndarray, can_sort: np.ndarray
) -> int:
    """Return a bit for each operator and scan that can be forced on an ordered pair."""
    # Where PostgreSQL picks the sides, a pair is listed once, with the larger on the left.
    larger = nodes.rows[left] - nodes.rows[right]
    once, relations = larger > 0 or (larger == 0 and left < right), nodes.holds.shape[1]
    if mode == ORDER or not _meet(nodes.has_key[left], nodes.has_key[right]):
        return _bit(_ANY if mode == ORDER else _LOOP, _ANY) * once
    choices = _bit(_LOOP, _INDEX) * (_fetched(nodes, left, right) < np.inf)
    if mode == REWRITE:
        choices += _bit(_HASH, _ANY) * once
    elif right < relations:
        choices += _bit(_HASH, _SEQUENTIAL) + _bit(_MERGE, _SEQUENTIAL)
        choices += _bit(_HASH, _INDEX) * can_search[right]
        choices += _bit(_MERGE, _INDEX) * _meet(nodes.has_key[left], can_sort[right])
    elif left >= relations and once:
        choices += _bit(_HASH, _ANY) + _bit(_MERGE, _ANY)
    return choices


@compiled
def _bit(operator: int, scan: int) -> int:
    return 1 << (operator * _SCANS + scan)


@compiled
def _describe(
    nodes: Nodes, roots: np.ndarray, move: np.ndarray, features: np.ndarray, estimates: np.ndarray
) -> None:
    left, right, operator, scan = move[0], move[1], move[2], move[3]
    keys, by_keys, by_others, relations = 0, 0.0, 0.0, 0
    for key in range(nodes.has_key.shape[1]):
        if nodes.has_key[left, key] and nodes.has_key[right, key]:
            keys += 1
            by_keys += max(nodes.key_values[left, key], nodes.key_values[right, key])
    for n in range(nodes.holds.shape[1]):
        by_others += _LOOSE * nodes.loose[left, n] * nodes.holds[right, n]
        relations += nodes.holds[left, n] or nodes.holds[right, n]
    independent = nodes.independent_rows[left] + nodes.independent_rows[right] - by_keys - by_others
    independent = min(max(independent, -_MOST_ROWS / 2), _MOST_ROWS)
    outer, inner = nodes.rows[left], nodes.rows[right]
    by_keys = min(by_keys, max(nodes.domain[left], nodes.domain[right]))
    rows = min(max(outer + inner - by_keys - by_others, -3.0), _MOST_ROWS)
    met = np.exp(outer) + 2 * np.exp(inner) if keys else np.exp(outer + inner)
    work, fetched = nodes.scan[left] + nodes.scan[right] + _PER_ROW * met, 0.0
    if operator == _ANY:
        work = min(work, _looping(nodes, left, right), _looping(nodes, right, left))
    elif operator == _LOOP and scan == _INDEX:
        work, fetched = _looping(nodes, left, right), _fetched(nodes, left, right)
    work += _PER_ROW * np.exp(rows)
    ahead = _ahead(nodes, roots, left, right, np.exp(rows))
    for place, size in enumerate(
        (rows, independent, outer, inner, np.log1p(work), np.log1p(ahead))
    ):
        features[place] = scaled(size)
    features[6], features[7] = fetched / 2, keys - 1
    features[8], features[9] = np.tanh((rows - min(outer, inner)) / 4), relations / 4 - 1
    estimates[0], estimates[1], estimates[2] = rows, independent, work


@compiled
def _ahead(nodes: Nodes, roots: np.ndarray, left: int, right: int, count: float) -> float:
    """Estimate the work of joining each relation that is still alone to a new tree."""
    work = 0.0
    for n in roots:
        if n < nodes.holds.shape[1] and n != left and n != right:
            lookup = _lookup(min(nodes.fetched[left, n], nodes.fetched[right, n]))
            work += min(count * lookup, nodes.scan[n] + _PER_ROW * count)
    return work


@compiled
def _looping(nodes: Nodes, outer: int, inner: int) -> float:
    return nodes.scan[outer] + np.exp(nodes.rows[outer]) * _lookup(_fetched(nodes, outer, inner))


@compiled
def _fetched(nodes: Nodes, outer: int, inner: int) -> float:
    return nodes.fetched[outer, inner] if inner < nodes.holds.shape[1] else np.inf


@compiled
def _lookup(fetched: float) -> float:
    return _PER_LOOKUP + _PER_FETCH * np.exp(fetched)


@compiled
def _meet(first: np.ndarray, second: np.ndarray) -> bool:
    for place in range(len(first)):  # noqa: SIM110 (Numba compiles no generator)
        if first[place] and second[place]:
            return True
    return False
