"""What the database says of a statement's tables and functions, and of its relations' sizes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from pglast import ast

from lit_rl.tasks.joinorder.sql.analysis import analyse
from lit_rl.tasks.joinorder.sql.parameters import Numbered
from lit_rl.tasks.joinorder.sql.query import Block, Query, Refused, Table, Unchanged
from lit_rl.tasks.joinorder.sql.repeatability import IGNORE_ORDER, may_raise, order_dependence
from lit_rl.tasks.joinorder.sql.resolver import conjuncts
from lit_rl.tasks.joinorder.sql.safety import is_semi_join
from lit_rl.tasks.joinorder.sql.statement import Statement, parse, walk

_TABLES = """
SELECT written, c.oid, c.relnamespace::regnamespace::text, c.relname::text, c.reltuples,
  c.relkind IN ('r', 'p', 'm') AND NOT c.relrowsecurity,
  CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
  ARRAY(SELECT concat_ws(E'\\t', attnum, atttypid::regtype, atttypmod,
    attcollation NOT IN (0, 100), attname)
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
  ARRAY(SELECT concat_ws(' ', pg_index_column_has_property(indexrelid, 1, 'orderable') IS TRUE,
    indisprimary, indnkeyatts, indkey)
    FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL)
FROM ({}) AS wanted (written, id) JOIN pg_class c ON c.oid = id
"""
_NAMED = _TABLES.format("SELECT name, to_regclass(name)::oid FROM unnest(%s::text[]) AS name")
# Not by name, since whoever may read a view need not have USAGE on its tables' schema.
_IN_VIEWS = _TABLES.format("""
SELECT DISTINCT refobjid::regclass::text, refobjid
FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
WHERE ev_class = ANY (%s::oid[]) AND ev_type = '1' AND refclassid = 'pg_class'::regclass
  AND (SELECT relkind FROM pg_class WHERE oid = refobjid) IN ('r', 'p', 'm', 'v', 'f')
""")
# An extension's `sum` or `max` is taken at its name, and a user's own is not.
_FUNCTIONS = """
SELECT proname::text, provolatile = 'v', pronamespace = 'pg_catalog'::regnamespace,
  prokind IN ('a', 'w')
FROM pg_proc p WHERE proname = ANY (%(names)s::name[]) AND (provolatile = 'v'
  OR provolatile = 's' AND pronamespace <> 'pg_catalog'::regnamespace AND probin IS NULL
  OR prokind IN ('a', 'w') AND (proname <> ALL (%(ignore_order)s::name[])
    OR pronamespace <> 'pg_catalog'::regnamespace AND (SELECT count(*) FROM pg_depend
      WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e') = 0))
ORDER BY 1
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
    obstacle: str | None = None  # why its join order must not be forced
    unrepeatable: str | None = None  # why its result could change with any change of plan
    views: list[Statement] = field(default_factory=list)
    drops_self_joins: bool = False  # whether the server's planner can

    def analyse(self, statement: Statement, text: str, pins_parameters: bool = False) -> Query:
        """Use up the statement, or raise `Unchanged` with the reason to leave it alone."""
        if self.obstacle:
            raise Unchanged(self.obstacle)
        query = analyse(statement, text, self.tables, pins_parameters)
        query.may_raise |= any(may_raise(v.tree, lambda _: None, is_view=True) for v in self.views)
        query.may_lose_self_join = self.drops_self_joins and any(map(_joins_itself, query.blocks))
        return query


def look_up(cursor: Any, statement: Statement) -> Names:
    """Read a statement's names, by the session's own search path."""
    names = Names(drops_self_joins=cursor.connection.info.server_version >= 180000)
    _read_tables(cursor, names, statement)
    statements, ordered = [statement, *names.views], set()
    if functions := {name for one in statements for name in one.functions}:
        wanted = {"names": sorted(functions), "ignore_order": sorted(functions & IGNORE_ORDER)}
        cursor.execute(_FUNCTIONS, wanted)
        for name, is_volatile, is_built_in, takes_many_rows in cursor.fetchall():
            if takes_many_rows and not is_volatile:
                ordered.add(name)
            else:
                _note_function(names, name, is_volatile, is_built_in)
    for one in statements:
        names.unrepeatable = names.unrepeatable or order_dependence(one, ordered)
    names.obstacle = names.obstacle or names.unrepeatable
    return names


def _read_tables(cursor: Any, names: Names, statement: Statement) -> None:
    sql, wanted, seen = _NAMED, sorted(statement.tables), set()
    while wanted:
        cursor.execute(sql, [wanted])
        found = [row for row in cursor.fetchall() if row[1] not in seen]
        sql, wanted = _IN_VIEWS, []
        for written, oid, *rest in found:
            names.tables[written] = table = _table(*rest)
            seen.add(oid)
            if table.definition is not None:
                wanted.append(oid)
                names.views.append(view := parse(table.definition))
                if _has_an_order(view.tree):
                    names.obstacle = f"forcing would freeze the joins within the view {table.name}"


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
    shape = _shape(tuple(columns), tuple(indexes))
    modifiers = tuple(int(column.split("\t", 3)[2]) for column in columns)
    return Table(schema, name, *shape, is_plain, definition, rows, modifiers)


@lru_cache(1024)
def _shape(columns: _Words, indexes: _Words) -> tuple[_Words, _Words, tuple[_Words, ...], _Words]:
    names, types = {}, []
    for number, kind, _, is_collated, column in (one.split("\t", 4) for one in columns):
        names[number] = column
        types.append(f"{kind} collated" if is_collated == "t" else kind)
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


def _joins_itself(block: Block) -> bool:
    names = [relation.table.full_name for relation in block.relations if relation.table]
    return len(set(names)) < len(names)


def _has_an_order(view: Any) -> bool:
    """Whether a view has an explicit JOIN among three or more relations, or a semi-join."""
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
    names.unrepeatable = f"it calls the volatile function {name}, so the plan shows in the result"
    names.may_write = names.may_write if is_built_in else name
