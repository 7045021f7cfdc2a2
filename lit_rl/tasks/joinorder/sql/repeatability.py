"""What could make a statement's result, or its success, depend on the plan."""

from collections.abc import Callable, Iterator
from typing import Any

from pglast import ast
from pglast.enums import SubLinkType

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


def reads_forced_settings(statement: Statement) -> bool:
    """Whether it asks for a setting that a plan may change."""
    return any(map(_reads_forced_setting, statement.calls))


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
