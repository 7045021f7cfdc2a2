"""What the database says of a statement's tables and functions, and of its relations' sizes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from lit_rl.tasks.joinorder.db.keys import with_keys
from lit_rl.tasks.joinorder.db.plan_caches import IS_INTERPRETED, planning_function
from lit_rl.tasks.joinorder.sql.analysis import analyse
from lit_rl.tasks.joinorder.sql.parameters import Numbered
from lit_rl.tasks.joinorder.sql.query import Block, Query, Refused, Table, Unchanged
from lit_rl.tasks.joinorder.sql.repeatability import IGNORE_ORDER, may_raise, reads_forced_settings
from lit_rl.tasks.joinorder.sql.rows import Functions
from lit_rl.tasks.joinorder.sql.safety import has_an_order
from lit_rl.tasks.joinorder.sql.statement import Statement, parse
from lit_rl.tasks.joinorder.sql.ties import shows_order, tie_in

_TABLES = f"""
SELECT written, c.oid, c.relrowsecurity, EXISTS (SELECT FROM pg_proc p WHERE {IS_INTERPRETED}),
  c.relnamespace::regnamespace::text, c.relname::text, c.reltuples,
  c.relkind IN ('r', 'p', 'm') AND NOT c.relrowsecurity,
  CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
  ARRAY(SELECT concat_ws(E'\\t', attnum, atttypid::regtype, atttypmod,
    attcollation NOT IN (0, 100), attname)
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
  ARRAY(SELECT concat_ws(' ', pg_index_column_has_property(indexrelid, 1, 'orderable') IS TRUE,
    indisprimary, indnkeyatts, indkey)
    FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL)
FROM ({{}}) AS wanted (written, id) JOIN pg_class c ON c.oid = id
"""
_NAMED = _TABLES.format("SELECT name, to_regclass(name)::oid FROM unnest(%s::text[]) AS name")
# Not by name, since whoever may read a view need not have USAGE on its tables' schema.
_WITHIN = _TABLES.format("""
SELECT DISTINCT refobjid::regclass::text, refobjid FROM pg_depend JOIN (
  SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = ANY (%(views)s::oid[]) AND ev_type = '1'
  UNION ALL SELECT tableoid, oid FROM pg_policy WHERE oid = ANY (%(policies)s::oid[])
) AS part (classid, objid) USING (classid, objid)
WHERE refclassid = 'pg_class'::regclass
  AND (SELECT relkind FROM pg_class WHERE oid = refobjid) IN ('r', 'p', 'm', 'v', 'f')
""")
# Those with a subquery, whichever role they bind: the application's may not be this one.
_POLICIES = """
SELECT oid, concat('SELECT FROM ', polrelid::regclass, ' WHERE ', pg_get_expr(polqual, polrelid))
FROM pg_policy WHERE polrelid = ANY (%s::oid[]) AND polcmd IN ('r', '*')
  AND strpos(polqual::text, '{SUBLINK') > 0
"""
# An extension's `sum` or `max` is taken at its name, and a user's own is not.
_FUNCTIONS = """
SELECT proname::text, provolatile = 'v', pronamespace = 'pg_catalog'::regnamespace, proretset,
  provolatile = 's' AND pronamespace <> 'pg_catalog'::regnamespace AND probin IS NULL
    AND prokind = 'f',
  prokind IN ('a', 'w') AND (proname <> ALL (%(ignore_order)s::name[])
    OR pronamespace <> 'pg_catalog'::regnamespace AND (SELECT count(*) FROM pg_depend
      WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e') = 0)
FROM pg_proc p WHERE proname = ANY (%(names)s::name[]) ORDER BY 1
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
    unrepeatable: str | None = None  # why it may have no plan of any kind, not even settings
    views: list[Statement] = field(default_factory=list)
    policies: list[Statement] = field(default_factory=list)  # of row security, with a subquery
    ids: dict[str, int] = field(default_factory=dict)  # of the tables
    functions: Functions = field(default=Functions((), (), ()))
    rests_on_keys: bool = False  # whether the order of its rows shows, so that keys were read
    drops_self_joins: bool = False  # whether the server's planner can

    @property
    def oids(self) -> list[int]:
        return sorted({*self.ids.values()})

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
    may_plan = _read_tables(cursor, names, statement)
    names.functions = functions = _read_functions(cursor, names, statement)
    if may_plan and (name := planning_function(cursor, statement, names.oids)):
        names.unrepeatable = names.unrepeatable or (
            f"forcing would reach the statements within the function {name}, which may keep "
            "their plans for the session"
        )
    statements = [statement, *names.views, *names.policies]
    if any(map(reads_forced_settings, statements)):
        names.unrepeatable = "it reads the planner's settings, which forcing changes"
    names.rests_on_keys = any(shows_order(one, functions.ordered) for one in statements)
    if names.rests_on_keys and not names.unrepeatable:
        names.tables = with_keys(cursor, names.tables, names.ids)
        ties = (tie_in(one, names.tables, functions) for one in statements)
        names.unrepeatable = next(filter(None, ties), None)
    names.obstacle = names.obstacle or names.unrepeatable
    return names


def _read_tables(cursor: Any, names: Names, statement: Statement) -> bool:
    """Return whether the database may have a function that plans."""
    cursor.execute(_NAMED, [sorted(statement.tables)])
    found = cursor.fetchall()
    may_plan = not found or found[0][3]
    while found:
        views, secured, policies = [], [], []
        for written, oid, is_secured, _, *rest in found:
            is_new, table = oid not in names.ids.values(), _table(*rest)
            names.tables[written], names.ids[written] = table, oid
            secured += [oid] if is_new and is_secured else []
            if is_new and table.definition is not None:
                views.append(oid)
                names.views.append(view := parse(table.definition))
                if has_an_order(view.tree):
                    names.obstacle = f"forcing would freeze the joins within the view {table.name}"
        if secured:
            cursor.execute(_POLICIES, [secured])
            policies = cursor.fetchall()
            names.policies += [parse(text) for _, text in policies]
        if not (views or policies):
            break
        cursor.execute(_WITHIN, {"views": views, "policies": [oid for oid, _ in policies]})
        found = cursor.fetchall()
    return may_plan


def _read_functions(cursor: Any, names: Names, statement: Statement) -> Functions:
    own = {name for one in (statement, *names.views) for name in one.functions}
    called = own.union(*(one.functions for one in names.policies))
    ordered, set_returning = set(), set()
    if called:
        wanted = {"names": sorted(called), "ignore_order": sorted(called & IGNORE_ORDER)}
        cursor.execute(_FUNCTIONS, wanted)
        for name, is_volatile, is_built_in, is_set, may_join, is_ordered in cursor.fetchall():
            set_returning |= {name} if is_set else set()
            ordered |= {name} if is_ordered else set()
            if name in own and is_volatile:
                _note_volatile(names, name, is_built_in)
            elif name in own and may_join:
                names.obstacle = f"forcing would freeze any joins within the function {name}"
    return Functions(IGNORE_ORDER | ordered, ordered, set_returning)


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


def _note_volatile(names: Names, name: str, is_built_in: bool) -> None:
    if is_built_in and not _HARMLESS.fullmatch(name):
        raise Refused(f"calls {name}, which may write to the database")
    reason = f"it calls the volatile function {name}, so the plan shows in the result"
    if is_built_in and name == "pg_sleep":  # it has no value
        names.obstacle = reason
    else:
        names.unrepeatable = reason
    names.may_write = names.may_write if is_built_in else name
