"""A SELECT that only parses while the columns and keys that a plan rests on are what they were.

It is never run. Parsing it takes a fraction of the time of reading `pg_attribute`, however wide the
tables are, and it holds for every copy of the schema.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pglast import ast

from lit_rl.tasks.joinorder.db.catalogue import Names
from lit_rl.tasks.joinorder.db.keys import with_primary_key_alone
from lit_rl.tasks.joinorder.sql import equality
from lit_rl.tasks.joinorder.sql.names import bare_name, is_star, output_name
from lit_rl.tasks.joinorder.sql.query import Table
from lit_rl.tasks.joinorder.sql.statement import Statement, quote, walk, written_name
from lit_rl.tasks.joinorder.sql.ties import tie_in

_Types = dict[str, dict[str, str]]  # by table and column
_TEXTS = ("text", "character varying", "character")


def _aliased(statement: Statement, names: Names) -> dict[str, str]:
    """Return an alias for each table and view that a statement names itself."""
    written = sorted(statement.tables & names.tables.keys())
    return {name: f"t{number}" for number, name in enumerate(written)}


def of_relations(statement: Statement, names: Names) -> str:
    """Write a SELECT that locks the relations, and asserts nothing."""
    return _select(_aliased(statement, names))


def of_kinds(statement: Statement, names: Names) -> str:
    """Write a SELECT that asserts only that no table has become a view."""
    aliases = _aliased(statement, names)
    return _select(aliases, tests=_no_views(aliases, names))


def of_columns(statement: Statement, names: Names) -> str | None:
    """Write a SELECT that asserts all, or return None if that is more than a parser can tell."""
    aliases, nodes = _aliased(statement, names), list(walk(statement.tree))
    tables = {name: names.tables[name] for name in aliases}
    types = _deciding_columns(statement.tree, nodes, tables)
    owners = {n: sum(n in t.columns for t in tables.values()) for n in _bare(statement.tree, nodes)}
    if max(owners.values(), default=0) > 1 or _needs_more(nodes, types):
        return None
    if names.rests_on_keys and not _primary_keys_suffice(statement, names, types):
        return None
    columns = {f"{aliases[t]}.{quote(c)}": kind for t in types for c, kind in types[t].items()}
    tests = [*_no_views(aliases, names), *map(_typed, columns, columns.values())]
    # A bare name is ambiguous as soon as a second relation has it.
    tests += map(quote, owners)
    if free := [f"0 AS {quote(name)}" for name, count in owners.items() if not count]:
        aliases[f"(SELECT {', '.join(free)})"] = "free"
    # Only grouping by a table's primary key lets another of its columns be shown.
    keys = {aliases[name]: _primary_key(one) for name, one in tables.items() if names.rests_on_keys}
    shown = [f"{alias}.xmin" for alias, key in keys.items() if key]
    groups = [f"{alias}.{quote(column)}" for alias, key in keys.items() for column in key]
    # A collation of a column's own conflicts with that of `name`, unless it is the harmless "C".
    if texts := [column for column, kind in columns.items() if kind in _TEXTS]:
        groups.append(f"coalesce(NULL::name::text, {', '.join(texts)})")
    return _select(aliases, shown, tests, groups)


def _select(
    aliases: dict[str, str],
    shown: Iterable[str] = (),
    tests: Iterable[str] = (),
    groups: Iterable[str] = (),
) -> str:
    clauses = (
        ("{}", shown),
        ("FROM {}", map(" AS ".join, aliases.items())),
        ("WHERE ROW({}) IS NULL", tests),
        ("GROUP BY {}", groups),
    )
    written = (form.format(text) for form, parts in clauses if (text := ", ".join(parts)))
    return " ".join(["SELECT", *written])


def _no_views(aliases: dict[str, str], names: Names) -> list[str]:
    """A view has no system columns."""
    return [f"{one}.xmin" for name, one in aliases.items() if names.tables[name].definition is None]


def _typed(column: str, kind: str) -> str:
    """Arrays are compared with no implicit cast. Nothing is inferred from the other types."""
    return f"array_eq(ARRAY[{column}], NULL::{kind}[])" if equality.is_known(kind) else column


def _deciding_columns(tree: Any, nodes: list[Any], tables: dict[str, Table]) -> _Types:
    """Return every column that is used for more than being shown, and maybe some others."""
    shown = {id(target.val) for target in tree.targetList or ()}
    references = [n for n in nodes if isinstance(n, ast.ColumnRef) and id(n) not in shown]
    has_inner_star = any(map(is_star, references))  # a table's columns then go by other aliases
    anywhere = {name for node in nodes for name in _using(node)}
    qualified = set()
    for *qualifiers, last in (one.fields for one in references if not is_star(one)):
        if qualifiers and not has_inner_star:
            qualified.add((qualifiers[-1].sval, last.sval))
        else:
            anywhere.add(last.sval)
    types: _Types = {name: {} for name in tables}
    for node in nodes:
        if isinstance(node, ast.RangeVar) and (table := tables.get(name := written_name(node))):
            alias = node.alias.aliasname if node.alias else node.relname
            pairs = zip(table.columns, table.types, strict=True)
            types[name] |= {c: t for c, t in pairs if c in anywhere or (alias, c) in qualified}
    return types


def _bare(tree: Any, nodes: list[Any]) -> list[str]:
    """Return the names that a new column could take over. In ORDER BY, an output comes first."""
    outputs = set(map(output_name, tree.targetList or ()))
    safe = {id(by.node) for by in tree.sortClause or () if bare_name(by.node) in outputs}
    return sorted({name for node in nodes if id(node) not in safe and (name := bare_name(node))})


def _using(node: Any) -> Iterator[str]:
    return (name.sval for name in getattr(node, "usingClause", None) or ())


def _needs_more(nodes: list[Any], types: _Types) -> bool:
    """Whether the columns' order matters, or more of a type than its name, as under USING."""
    merged = {name for node in nodes for name in _using(node)}
    kinds = {kind for columns in types.values() for c, kind in columns.items() if c in merged}
    if not all(map(equality.is_always_exact, kinds)):
        return True
    has_star = any(map(is_star, nodes))
    for node in nodes:
        match node:
            case ast.JoinExpr(isNatural=True) | ast.RangeVar(alias=ast.Alias(colnames=(_, *_))):
                return True
            case ast.Alias(colnames=(_, *_)) | ast.CommonTableExpr(aliascolnames=(_, *_)):
                if has_star:
                    return True
            case ast.SelectStmt() if has_star:
                keys = [by.node for by in node.sortClause or ()]
                keys += (*(node.groupClause or ()), *(node.distinctClause or ()))
                if any(isinstance(key, ast.A_Const | ast.ParamRef) for key in keys):
                    return True
    return False


def _primary_key(table: Table) -> tuple[str, ...]:
    return table.primary_key if {*table.primary_key} in map(set, table.unique_keys) else ()


def _primary_keys_suffice(statement: Statement, names: Names, types: _Types) -> bool:
    """Whether there is no tie by what is asserted alone, even once the tables have more columns."""
    if names.views or names.policies:
        return False
    tables = {}
    for name, asserted in types.items():
        table = names.tables[name]
        columns = (*table.columns, "\0")  # the one that a migration adds
        kinds: Any = (
            kind if equality.is_known(kind) else None for kind in map(asserted.get, columns)
        )
        table = replace(
            table,
            columns=columns,
            types=tuple(kinds),
            modifiers=(-1,) * len(columns),
            primary_key=_primary_key(table),
        )
        tables[name] = with_primary_key_alone(table)
    return tie_in(statement, tables, names.functions) is None
