"""One parsed statement that only reads, and the names in it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from pglast import ast, parse_sql
from pglast.parser import ParseError
from pglast.stream import RawStream, maybe_double_quote_name
from pglast.visitors import Ancestor

from lit_rl.tasks.joinorder.sql.limits import parsable
from lit_rl.tasks.joinorder.sql.query import Refused
from lit_rl.tasks.joinorder.sql.text import has_placeholder

_WRITERS = ast.InsertStmt, ast.UpdateStmt, ast.DeleteStmt, ast.MergeStmt, ast.IntoClause
_ORDER_BOUND = (
    *(ast.SelectStmt, ast.SubLink, ast.FuncCall, ast.WindowDef),
    *(ast.JsonArrayAgg, ast.JsonObjectAgg, ast.JsonArrayQueryConstructor),
)
quote = lru_cache(4096)(maybe_double_quote_name)


@dataclass
class Statement:
    """A SELECT. Analysing it changes its tree."""

    text: str
    tree: Any
    tables: set[str]  # as written, and quoted; a CTE's name is among them
    calls: list[Any]
    order_bound: list[Any] = field(default_factory=list)  # nodes that may depend on rows' order
    is_misprinted: bool = False  # whether printing its tree would change its meaning

    @property
    def functions(self) -> set[str]:
        return set(map(function_name, self.calls))


def parse(text: str, with_parameters: bool = False) -> Statement:
    """Parse a statement, and refuse it unless it is one SELECT that changes and locks nothing."""
    try:
        parsed, failure = parse_sql(parsable(text)), None
    except (ParseError, UnicodeError) as error:
        parsed, failure = (), " ".join(str(error.args[0]).split())[:200]
        if "\xa0" in text:
            failure += "; it holds a no-break space, which PostgreSQL reads as a letter"
    if not with_parameters and has_placeholder(text, parses=failure is None):
        raise Refused("lacks its parameters' values")
    if failure is not None:
        raise Refused(f"does not parse: {failure}")
    if len(parsed) != 1:
        raise Refused(f"holds {len(parsed)} statements, not one")
    statement = Statement(text, parsed[0].stmt, set(), [])
    for node in walk(statement.tree):
        if isinstance(node, _WRITERS):
            raise Refused("writes to the database")
        if isinstance(node, ast.LockingClause):
            raise Refused("locks rows, which writes to the database")
        if isinstance(node, ast.RangeVar):
            statement.tables.add(written_name(node))
        elif isinstance(node, ast.FuncCall):
            statement.calls.append(node)
        elif isinstance(node, (ast.A_Expr, ast.TypeName)):
            statement.is_misprinted |= _is_misprinted(node)
        if isinstance(node, _ORDER_BOUND):
            statement.order_bound.append(node)
    if not isinstance(statement.tree, ast.SelectStmt):
        raise Refused("is not a SELECT, so it may write to the database")
    return statement


def written_name(node: Any) -> str:
    """Return a table's name in the form that `to_regclass` takes."""
    return ".".join(quote(p) for p in (node.catalogname, node.schemaname, node.relname) if p)


def function_name(call: Any) -> str:
    """Return a call's name without its schema."""
    return call.funcname[-1].sval


def printed(node: Any) -> str:
    """Write a node as SQL. Calling the stream would do the same, but spend longer on setting up."""
    _note_ancestors((node,), Ancestor())
    stream = RawStream()
    stream.print_node(node)
    return stream.getvalue()


def _is_misprinted(node: Any) -> bool:
    """pglast 8.9 drops the brackets of a condition before BETWEEN, and gives `"bit"` a length."""
    if isinstance(node, ast.TypeName):
        return node.names[-1].sval in ("bit", "bpchar") and not node.typmods
    if "BETWEEN" not in node.name[0].sval:
        return False
    if isinstance(left := node.lexpr, ast.A_Expr):
        return left.name[0].sval not in ("+", "-", "*", "/", "%", "||", "->>")
    is_test = getattr(left, "testexpr", None) is not None
    return is_test or isinstance(left, (ast.BoolExpr, ast.NullTest, ast.BooleanTest))


def _note_ancestors(node: Any, ancestors: Any) -> None:
    if isinstance(node, tuple):
        members = enumerate(node)
    else:
        object.__setattr__(node, "ancestors", ancestors)
        members = ((name, getattr(node, name)) for name in _branches(node.__class__))  # type: ignore[assignment]
    for member, child in members:
        if isinstance(child, (ast.Node, tuple)):
            _note_ancestors(child, Ancestor(ancestors, node, member))


def children(node: Any) -> list[Any]:
    """Return the nodes and tuples directly within a node or tuple."""
    if isinstance(node, tuple):
        return [child for child in node if child is not None]
    values = (getattr(node, name) for name in _branches(node.__class__))
    return [value for value in values if isinstance(value, (ast.Node, tuple))]


def walk(root: Any) -> Iterator[Any]:
    """Yield every node. pglast's own visitor tracks ancestors, at several times the cost."""
    stack = [root]
    while stack:
        stack += children(node := stack.pop())
        if not isinstance(node, tuple):
            yield node


@cache
def _branches(kind: Any) -> tuple[str, ...]:
    slots = kind.__slots__.items()
    return tuple(
        name
        for name, slot in slots
        if (slot.c_type.endswith("*") and slot.c_type != "char*") or slot.c_type == "ValUnion"
    )
