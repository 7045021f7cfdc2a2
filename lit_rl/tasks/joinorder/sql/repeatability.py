"""What could make a statement's result, or its success, depend on the plan."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from pglast import ast
from pglast.enums import FRAMEOPTION_ROWS, SubLinkType

from lit_rl.tasks.joinorder.sql.forcing import SETTING_NAMES
from lit_rl.tasks.joinorder.sql.resolver import conjuncts
from lit_rl.tasks.joinorder.sql.settings import ADJUSTABLE
from lit_rl.tasks.joinorder.sql.statement import Statement, function_name, walk

# Every other aggregate or window function is taken to depend on the order of its rows.
IGNORE_ORDER = frozenset(
    (
        *("count", "sum", "avg", "min", "max", "bool_and", "bool_or", "every"),
        *("bit_and", "bit_or", "bit_xor", "range_agg", "range_intersect_agg"),
        *("stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp"),
        *("corr", "covar_pop", "covar_samp", "regr_avgx", "regr_avgy", "regr_count"),
        *("regr_intercept", "regr_r2", "regr_slope", "regr_sxx", "regr_sxy", "regr_syy"),
        *("rank", "dense_rank", "percent_rank", "cume_dist"),
    )
)
# Every other function is taken to fail on some value.
_NEVER_FAIL = IGNORE_ORDER | {
    *("lower", "upper", "length", "char_length", "btrim", "ltrim", "rtrim", "left", "right"),
    *("position", "strpos", "starts_with", "replace", "concat", "abs", "round", "floor", "ceil"),
    *("extract", "like_escape", "similar_to_escape", "cardinality", "array_length"),
}
# These fail only on a negative length, or on an unknown unit or zone.
_DELICATE_ARGUMENTS = {
    **dict.fromkeys(("substring", "substr"), slice(2, 3)),
    **dict.fromkeys(("date_part", "date_trunc", "timezone"), slice(0, None, 2)),
}
_CAST_SAFELY = ("smallint", "integer", "bigint", "numeric", "real", "double", "date", "timestamp")
_CHANGED = SETTING_NAMES | ADJUSTABLE
_PATTERNS = ("~", "~*", "!~", "!~*")
TypeOf = Callable[[Any], str | None]  # of a node, if it is a column whose type is known


def order_dependence(statement: Statement, ordered: Collection[str]) -> str | None:
    """Say how the order in which rows arrive shows in a result, if it plainly does.

    Args:
        ordered: The aggregates and window functions that are not known to ignore order.
    """
    windows = [node for node in statement.order_bound if isinstance(node, ast.WindowDef)]
    tested: set[int] = set()  # the SELECTs of EXISTS, whose rows are not seen
    for node in statement.order_bound:  # the outermost first
        match node:
            case ast.SubLink(subLinkType=SubLinkType.EXISTS_SUBLINK):
                tested.add(id(node.subselect))
            case ast.SelectStmt() if id(node) not in tested and _picks_any_rows(node):
                return (
                    "it picks rows by LIMIT, OFFSET or DISTINCT ON, with no ORDER BY to say which"
                )
            case _ if name := _unordered(node, windows, ordered):
                return f"its {name} has no ORDER BY, so the plan shows in the result"
    if any(map(_reads_forced_setting, statement.calls)):
        return "it reads the planner's settings, which forcing changes"
    return None


def _picks_any_rows(select: Any) -> bool:
    keys, order = [key for key in select.distinctClause or () if key], _sorted_by(select)
    if keys and len(order) <= len(keys):  # ORDER BY must begin with the keys
        # Only columns are compared, since comparing whole trees would recurse.
        columns = [key for key in keys if isinstance(key, ast.ColumnRef)]
        return any(target.val not in columns for target in select.targetList or ()) or not order
    return bool(select.limitCount or select.limitOffset) and not order


def _sorted_by(select: Any) -> list[Any]:
    """Return the keys of ORDER BY that can tell rows apart. A bare number is a column's place."""
    keys = [by.node for by in select.sortClause or ()]
    return [key for key in keys if isinstance(key, ast.A_Const | ast.ParamRef) or _sorts(key)]


def _sorts(key: Any) -> bool:
    """`ORDER BY (SELECT NULL)`, or `ORDER BY 1` in a call, is how people ask for no order."""
    return any(
        isinstance(node, ast.ColumnRef) or getattr(node, "agg_star", False) for node in walk(key)
    )


def _unordered(node: Any, windows: list[Any], ordered: Collection[str]) -> str | None:
    """Name a node that collects or counts rows in no stated order."""
    match node:
        case ast.SubLink(subLinkType=SubLinkType.ARRAY_SUBLINK):
            return None if _sorted_by(node.subselect) else "ARRAY(SELECT)"
        case ast.JsonArrayQueryConstructor():
            return None if _sorted_by(node.query) else "json_array(SELECT)"
        case ast.JsonAggConstructor():
            name, depends, is_distinct = "JSON aggregate", True, False
        case ast.FuncCall():
            name, is_distinct = function_name(node), bool(node.agg_distinct)
            depends = name in ordered
        case _:
            return None
    chain = [node.over] if node.over else []
    for window in chain:  # OVER may name a window, which may copy another
        names = window.name, window.refname
        chain += [w for w in windows if w.name and w.name in names and id(w) not in map(id, chain)]
    counts_rows = any(window.frameOptions & FRAMEOPTION_ROWS for window in chain)
    keys = [*(node.agg_order or ()), *(by for window in chain for by in window.orderClause or ())]
    partition = [key for window in chain for key in window.partitionClause or ()]
    alike = [key for key in partition if isinstance(key, ast.ColumnRef)]  # in all rows that it sees
    is_sorted = is_distinct or any(_sorts(by.node) and by.node not in alike for by in keys)
    return name if (depends or counts_rows) and not is_sorted else None


def _reads_forced_setting(call: Any) -> bool:
    if function_name(call) != "current_setting" or not call.args:
        return function_name(call) == "pg_show_all_settings"
    name = getattr(getattr(call.args[0], "arg", call.args[0]), "val", None)  # a view casts it
    return not isinstance(name, ast.String) or (name.sval or "").lower() in _CHANGED


def may_raise(tree: Any, type_of: TypeOf, is_view: bool = False) -> bool:
    """Whether an expression could fail on a row that a join in another order would have dropped.

    Overflow is not counted, or all arithmetic would be.
    """
    return any(_can_fail(node, type_of) for node in walk(tuple(_before_joins(tree, is_view))))


def may_overflow(tree: Any, is_view: bool = False) -> bool:
    """Whether a condition does arithmetic on a column, which `may_raise` leaves out."""
    return any(
        isinstance(node, ast.A_Expr) and node.name[-1].sval in ("+", "-", "*") and _varies(node)
        for node in walk(tuple(_before_joins(tree, is_view)))
    )


def _before_joins(tree: Any, is_view: bool) -> Iterator[Any]:
    """Yield conditions, and the columns of subqueries, which a condition outside may test."""
    for node in walk(tree):
        if isinstance(node, ast.JoinExpr):
            yield node.quals
        elif isinstance(node, ast.SelectStmt):
            yield node.whereClause
            # PostgreSQL moves a test of a group's keys below the grouping.
            yield from (one for one in conjuncts(node.havingClause) if not _has_total(one))
            if is_view or node is not tree:
                targets = node.targetList or ()
                yield from (one for one in targets if not (node.groupClause and _has_total(one)))


def _can_fail(node: Any, type_of: TypeOf) -> bool:
    match node:
        case ast.TypeCast():
            is_text = node.typeName.names[-1].sval in ("text", "varchar", "bpchar")
            is_safe = is_text or (type_of(node.arg) or "").startswith(_CAST_SAFELY)
            return not is_safe and _varies(node.arg)
        case ast.A_Expr():
            return node.name[-1].sval in ("/", "%", "^", *_PATTERNS) and _varies(node.rexpr)
        case ast.FuncCall():
            if (name := function_name(node)) in _DELICATE_ARGUMENTS:
                return _varies((node.args or ())[_DELICATE_ARGUMENTS[name]])
            return name not in _NEVER_FAIL and _varies(node.args)
        case ast.SubLink(subLinkType=SubLinkType.EXPR_SUBLINK):  # it may find several rows
            select = node.subselect
            is_total = _has_total(select.targetList)
            return not (select.limitCount or (is_total and not select.groupClause))
    return False


def _has_total(node: Any) -> bool:
    calls = (one for one in walk((node,)) if isinstance(one, ast.FuncCall))
    return any(function_name(call) in IGNORE_ORDER for call in calls)


def _varies(node: Any) -> bool:
    return any(isinstance(one, ast.ColumnRef) for one in walk((node,)))
