"""One block with its statistics: all that a plan is built from. N relations, K keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from zlib import crc32

import numpy as np

from lit_rl.tasks.joinorder.db.catalogue import Size
from lit_rl.tasks.joinorder.policy.network import PICKS, TABLES
from lit_rl.tasks.joinorder.sql.query import Block, Relation, Table
from lit_rl.utils.files import digest

_UNKNOWN_DISTINCT = 200  # what PostgreSQL assumes
_FEW_ROWS = 10


@dataclass(frozen=True)
class KnownTable:
    """What a run keeps of a table that it trained on. It holds none of the table's values."""

    number: int  # of its embedding
    shape: str  # a hash of its columns and indexes
    distinct: dict[str, float]  # as `pg_stats.n_distinct`


Schema = Mapping[str, KnownTable]  # by full name


@lru_cache(1024)
def shape_of(table: Table) -> str:
    """Hash a table's columns and indexes, to tell when its saved figures are out of date."""
    # A view's text is left out, since it varies with the search path and the server's version.
    return digest(table.columns, table.types, table.indexes, table.primary_key, table.is_plain)


class Problem:
    """Sizes are natural logarithms."""

    def __init__(self, block: Block, sizes: Sequence[Size], schema: Schema) -> None:
        self.block, relations = block, block.relations
        known = [schema.get(r.table.full_name) if r.table else None for r in relations]
        self.tables = np.array([k.number if k and k.number < TABLES else 0 for k in known])
        estimated = np.array([size.rows for size in sizes], float)
        self.stored = np.log(
            np.maximum([r.table.rows if r.table else 0 for r in relations], estimated)
        )
        self._distinct = [one.distinct if one else {} for one in known]
        unprobed = [self._values(n, r.unprobed) for n, r in enumerate(relations)]
        self.rows = np.maximum(np.log(estimated) - unprobed, 0)
        self.picks = [_pick(r, size) for r, size in zip(relations, sizes, strict=True)]
        self.scan_cost = np.array([size.cost for size in sizes], float)
        self.has_key = np.zeros((len(relations), len(block.keys)), bool)
        self.key_values = np.zeros(self.has_key.shape)  # distinct values before the filters
        self.can_sort = np.zeros_like(self.has_key)  # whether an index gives rows in a key's order
        for k, key in enumerate(block.keys):
            for n, column in key.columns.items():
                self.has_key[n, k], self.key_values[n, k] = True, self._values(n, [column])
                self.can_sort[n, k] = column in _leading(relations[n])
        self.loose = np.zeros((len(relations), len(relations)))  # other predicates on two
        self.linked = self.has_key @ self.has_key.T
        for needs, text in block.predicates:
            if len(needs) == 2:
                pair = sorted(needs), sorted(needs, reverse=True)
                self.linked[pair] = True
                self.loose[pair] += text is not None
        self._indexes = [self._usable_indexes(n, r) for n, r in enumerate(relations)]
        self._fetched: dict[bytes, np.ndarray] = {}
        # Whether an index could serve a filter [N].
        self.can_search = np.array([bool(_leading(r) & r.searched) for r in relations])

    def fetched(self, has_key: np.ndarray) -> np.ndarray:  # [K] -> [N]
        """Return the rows that one index lookup by these keys reads: infinite if none applies."""
        if (found := self._fetched.get(name := has_key.tobytes())) is None:
            found = self._fetched[name] = np.full(len(self.rows), np.inf)
            for n, indexes in enumerate(self._indexes):
                for index in indexes:
                    served = list(takewhile(lambda part: part[0] < 0 or has_key[part[0]], index))
                    if any(key >= 0 for key, _ in served):
                        rows = max(self.stored[n] - sum(values for _, values in served), 0)
                        found[n] = min(found[n], rows)
        return found

    def _usable_indexes(self, n: int, relation: Relation) -> list[list[tuple[int, float]]]:
        """List each index's leading columns that are keys, or fixed (-1), with their values."""
        keys = dict.fromkeys(relation.fixed, -1)
        keys |= {key.columns[n]: k for k, key in enumerate(self.block.keys) if n in key.columns}
        return [
            [(keys[name], self._values(n, [name])) for name in takewhile(keys.__contains__, index)]
            for index in (relation.table.indexes if relation.table else ())
        ]

    def _values(self, n: int, columns: Sequence[str] | set[str]) -> float:
        rows, total = np.exp(self.stored[n]), 0.0
        for column in columns:
            distinct = self._distinct[n].get(column) or _UNKNOWN_DISTINCT
            total += np.log(max(min(-distinct * rows if distinct < 0 else distinct, rows), 1))
        return total


def _pick(relation: Relation, size: Size) -> int:
    """Number a filter that picks a few rows, such as one country.

    How many rows of other tables refer to them is in no statistic, but can be learned.
    """
    if relation.table is None or not relation.filters or size.rows > _FEW_ROWS:
        return 0
    text = " ".join([relation.table.name, *sorted(relation.filters)])
    return 1 + crc32(text.replace(f"{relation.alias}.", "").encode()) % (PICKS - 1)


def _leading(relation: Relation) -> set[str]:
    return {index[0] for index in relation.table.indexes} if relation.table else set()
