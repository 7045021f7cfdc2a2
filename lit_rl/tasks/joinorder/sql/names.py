"""What names mean in a SELECT, by PostgreSQL's rules."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pglast import ast
from pglast.enums import SubLinkType

from lit_rl.tasks.joinorder.sql.query import Table, Unchanged
from lit_rl.tasks.joinorder.sql.statement import function_name


class Output(NamedTuple):
    """A column that a table or SELECT gives. What cannot be told from the text is None."""

    name: str | None
    type: str | None
    modifier: int = -1  # of the type, such as a numeric's scale


@dataclass(eq=False)
class Item:
    """One relation in a FROM clause."""

    node: Any
    alias: str
    outputs: list[Output]
    table: Table | None = None  # unless its columns are renamed
    ctes: tuple[Any, ...] | None = ()  # what it needs to stand alone; None if it cannot
    select: Any = None  # the node of its subquery or CTE
    used: set[str] = field(default_factory=set)
    shown: set[str] = field(default_factory=set)  # used outside FROM and WHERE
    is_starred: bool = False
    is_complete: bool = False  # used as a row, or for a system column


class Column(NamedTuple):
    """A column that a name can mean."""

    item: Item
    name: str | None
    type: str | None
    modifier: int = -1
    is_merged: bool = False  # by USING, into something other than this column's own value


@dataclass
class Scope:
    """What one place in a query can see. `columns` is in the order of `*`."""

    items: list[Item]
    columns: list[Column]
    parent: "Scope | None"

    def chain(self) -> list["Scope"]:
        """Return this scope and those around it, the nearest first."""
        return [self, *(self.parent.chain() if self.parent else ())]

    def item(self, alias: str) -> Item | None:
        """Return the nearest relation of a name."""
        return next((i for scope in self.chain() for i in scope.items if i.alias == alias), None)

    def local_column(self, name: str) -> Column | None:
        """Return what a bare name means at this level, if anything."""
        found = [column for column in self.columns if column.name == name]
        if len(found) > 1:
            raise Unchanged(f"the column name {name} is ambiguous")
        return found[0] if found else None

    def column(self, name: str) -> Column | None:
        """Return what a bare name means, if anything."""
        return next(filter(None, (scope.local_column(name) for scope in self.chain())), None)


def reference(alias: str, column: str | None) -> Any:
    """Build `alias.column`, or `alias.*`."""
    last = ast.A_Star() if column is None else ast.String(sval=column)
    return ast.ColumnRef(fields=(ast.String(sval=alias), last))


def bare_name(node: Any) -> str | None:
    """Return the name that a node consists of, if it is no more than that."""
    is_bare = isinstance(node, ast.ColumnRef) and len(node.fields) == 1
    return getattr(node.fields[0], "sval", None) if is_bare else None


def is_star(node: Any) -> bool:
    """Whether a node is `*` or `alias.*`."""
    return isinstance(node, ast.ColumnRef) and isinstance(node.fields[-1], ast.A_Star)


def output_name(target: Any) -> str | None:
    """Return the name of a SELECT's column, as PostgreSQL's `FigureColname` derives it."""
    if target.name or (name := _inherited_name(target.val)):
        return target.name or name
    node = target.val
    while isinstance(node, ast.CollateClause):
        node = node.arg
    return node.typeName.names[-1].sval if isinstance(node, ast.TypeCast) else None


def _inherited_name(node: Any) -> str | None:
    match node:
        case ast.ColumnRef():
            return _last_word(node.fields)
        case ast.A_Indirection():
            return _last_word(node.indirection) or _inherited_name(node.arg)
        case ast.FuncCall():
            return function_name(node)
        case ast.CoalesceExpr():
            return "coalesce"
        case ast.TypeCast() | ast.CollateClause():
            return _inherited_name(node.arg)
        case ast.CaseExpr():
            return _inherited_name(node.defresult)
        case ast.SubLink(subLinkType=SubLinkType.EXPR_SUBLINK):
            select: Any = node.subselect
            while select.larg is not None:
                select = select.larg
            return output_name(select.targetList[0]) if select.targetList else None
    return None


def _last_word(parts: Any) -> str | None:
    return next((part.sval for part in reversed(parts) if isinstance(part, ast.String)), None)
