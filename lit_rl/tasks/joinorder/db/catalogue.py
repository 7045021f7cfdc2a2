"""What the database says of a statement's tables and functions, and of its relations' sizes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from pglast import ast

from lit_rl.tasks.joinorder.sql.parameters import Numbered
from lit_rl.tasks.joinorder.sql.query import Query, Refused, Table, Unchanged
from lit_rl.tasks.joinorder.sql.resolver import conjuncts
from lit_rl.tasks.joinorder.sql.safety import is_semi_join
from lit_rl.tasks.joinorder.sql.statement import Statement, parse, walk

_TABLES = """
SELECT written, c.relnamespace::regnamespace::text, c.relname::text, c.reltuples,
  c.relkind IN ('r', 'p', 'm') AND NOT c.relrowsecurity,
  CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
  ARRAY(SELECT concat_ws(E'\\t', attnum, atttypid::regtype, attcollation NOT IN (0, 100), attname)
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
  ARRAY(SELECT concat_ws(' ', pg_index_column_has_property(indexrelid, 1, 'orderable') IS TRUE,
    indisprimary, indnkeyatts, indkey)
    FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL)
FROM unnest(%s::text[]) AS written JOIN pg_class c ON c.oid = to_regclass(written)
"""
_FUNCTIONS = """
SELECT proname::text, provolatile = 'v', pronamespace = 'pg_catalog'::regnamespace FROM pg_proc
WHERE proname = ANY (%s::name[]) AND (provolatile = 'v' OR provolatile = 's'
  AND pronamespace <> 'pg_catalog'::regnamespace AND probin IS NULL) ORDER BY 1
"""
# A table with children has two rows for a column, and the one that covers them comes last.
_DISTINCT = """
SELECT attname::text, n_distinct FROM pg_stats
WHERE quote_ident(schemaname) = %s AND tablename = %s ORDER BY inherited
"""
# The volatile functions of PostgreSQL's own that change nothing.
_HARMLESS = re.compile(
    r"random(_normal)?|clock_timestamp|timeofday|gen_random_uuid|uuidv\d|array_(shuffle|sample)"
    r"|currval|lastval|pg_sleep|pg_is_in_recovery|pg_\w+_size"
)
_UNKNOWN_ROWS = 1000.0  # what PostgreSQL assumes of a function
_Words = tuple[str, ...]


class Size(NamedTuple):
    """PostgreSQL's estimates for one relation under its filters."""

    rows: float
    cost: float


@dataclass
class Names:
    """What a statement's names stand for, also within the views that it reads."""

    tables: dict[str, Table] = field(default_factory=dict)  # by the name as written
    may_write: str | None = None  # a volatile function of the user's
    obstacle: str | None = None  # why its plan must not be forced

    def require_forcible(self) -> None:
        """Raise `Unchanged` if a view or function stands in the way."""
        if self.obstacle:
            raise Unchanged(self.obstacle)


def look_up(cursor: Any, statement: Statement) -> Names:
    """Read a statement's names, by the session's own search path."""
    names, wanted, functions = Names(), statement.tables, set(statement.functions)
    while wanted:
        cursor.execute(_TABLES, [sorted(wanted)])
        found = {written: _table(*rest) for written, *rest in cursor.fetchall()}
        names.tables |= found
        wanted = set()
        for table in found.values():
            if table.definition is not None:
                view = parse(table.definition)
                wanted |= view.tables - names.tables.keys()
                functions |= view.functions
                if _has_an_order(view.tree):
                    names.obstacle = f"forcing would freeze the joins within the view {table.name}"
    if functions:
        cursor.execute(_FUNCTIONS, [sorted(functions)])
        for function in cursor.fetchall():
            _note_function(names, *function)
    return names


def distinct_values(cursor: Any, tables: Iterable[Table]) -> dict[str, dict[str, float]]:
    """Return each column's `n_distinct`: a count, or if negative a share of the rows."""
    found = {}
    for table in tables:
        cursor.execute(_DISTINCT, [table.schema, table.name])
        found[table.full_name] = dict(cursor.fetchall())
    return found


def sizes(cursor: Any, query: Query, numbered: Numbered) -> list[list[Size]]:
    """Estimate every relation of every block, with one EXPLAIN that plans no join of a block."""
    probes = [r.probe for block in query.blocks for r in block.relations if r.probe]
    plans = iter(())
    if probes:
        arrays = ", ".join(f"ARRAY({probe})" for probe in probes)
        cursor.execute(*numbered.with_values(f"EXPLAIN (FORMAT JSON) SELECT {arrays}"))
        plans = iter(cursor.fetchone()[0][0]["Plan"]["Plans"])

    def size(probe: str | None) -> Size:
        plan: Any = next(plans) if probe else {"Plan Rows": _UNKNOWN_ROWS, "Total Cost": 100}
        return Size(max(plan["Plan Rows"], 1), plan["Total Cost"])

    return [[size(relation.probe) for relation in block.relations] for block in query.blocks]


def _table(
    schema: str,
    name: str,
    rows: float,
    is_plain: bool,
    definition: str | None,
    columns: list[str],
    indexes: list[str],
) -> Table:
    return Table(schema, name, *_shape(tuple(columns), tuple(indexes)), is_plain, definition, rows)


@lru_cache(1024)
def _shape(columns: _Words, indexes: _Words) -> tuple[_Words, _Words, tuple[_Words, ...], _Words]:
    names, types = {}, []
    for number, kind, is_collated, column in (one.split("\t", 3) for one in columns):
        names[number] = column
        types.append(kind + " collated" * (is_collated == "t"))
    keys: set[_Words] = set()
    primary_key: _Words = ()
    for is_b_tree, is_primary, count, *numbers in map(str.split, indexes):
        # An expression is number 0.
        key = tuple(names[n] for n in takewhile(names.__contains__, numbers[: int(count)]))
        if key and is_b_tree == "t":
            keys.add(key)
        if is_primary == "t":
            primary_key = key
    return tuple(names.values()), tuple(types), tuple(sorted(keys)), primary_key


def _has_an_order(view: Any) -> bool:
    """Whether a view has a written join among three or more relations, or a semi-join."""
    for node in walk(view):
        if isinstance(node, ast.SelectStmt):
            joins = sum(_joins(entry) for entry in node.fromClause or ())
            joins += sum(map(is_semi_join, conjuncts(node.whereClause)))
            if joins and joins + len(node.fromClause or ()) > 2:
                return True
    return False


def _joins(entry: Any) -> int:
    return 1 + _joins(entry.larg) + _joins(entry.rarg) if isinstance(entry, ast.JoinExpr) else 0


def _note_function(names: Names, name: str, is_volatile: bool, is_built_in: bool) -> None:
    if not is_volatile:
        names.obstacle = f"forcing would freeze any joins within the function {name}"
        return
    if is_built_in and not _HARMLESS.fullmatch(name):
        raise Refused(f"calls {name}, which may write to the database")
    names.obstacle = f"it calls the volatile function {name}, so the plan shows in the result"
    names.may_write = names.may_write if is_built_in else name
