"""Which SELECTs may have their join order forced, and which their operators too."""

from typing import Any

from pglast import ast
from pglast.enums import A_Expr_Kind, BoolExprType, JoinType, NullTestType, SubLinkType

from lit_rl.tasks.joinorder.sql.query import MOST_RELATIONS, Unchanged
from lit_rl.tasks.joinorder.sql.resolver import Resolver, Select, conjuncts
from lit_rl.tasks.joinorder.sql.statement import walk

_ACCEPTS_NULL = A_Expr_Kind.AEXPR_DISTINCT, A_Expr_Kind.AEXPR_NOT_DISTINCT


def require_unfrozen(select: Select, resolver: Resolver) -> None:
    """`join_collapse_limit = 1` fixes every join of a statement where it was written."""
    if len(select.inner) > MOST_RELATIONS:
        raise Unchanged(f"it joins over {MOST_RELATIONS} relations in one block")
    if select.inner_follows_outer and not keeps_all_inner_rows(select):
        raise Unchanged("forcing would freeze an inner join that follows a RIGHT or FULL join")
    conditions = select.conditions + conjuncts(select.node.whereClause)
    outer_conditions = [one for join in select.outer for one in join.conditions]
    # A block places its own, or else they follow it.
    is_block = len(select.inner) > 1 and keeps_all_inner_rows(select)
    semi_joins = sum(map(is_semi_join, outer_conditions + ([] if is_block else conditions)))
    if semi_joins and semi_joins + len(select.inner) + len(select.outer) > 2:
        raise Unchanged("forcing would freeze the place of its IN or EXISTS among the joins")
    if len(select.inner) + len(select.outer) < 3:
        return
    optional = {join.item for join in select.outer if join.kind == JoinType.JOIN_LEFT}
    for condition in conditions:
        for side in _rejects_null_in(condition):
            if (column := resolver.column(side)) and column.item in optional:
                raise Unchanged(
                    "forcing would freeze an outer join that a condition makes an inner one"
                )


def keeps_all_inner_rows(select: Select) -> bool:
    """Whether every outer join is a LEFT one, so that inner joins and filters may come first."""
    return all(join.kind == JoinType.JOIN_LEFT for join in select.outer)


def can_wrap(select: Select, resolver: Resolver) -> bool:
    """Whether each relation is a table that means the same inside a subquery, and in a hint."""
    grouped = {(c.item, c.name) for c in map(resolver.column, select.node.groupClause or ()) if c}
    for item in select.inner:
        if item.is_complete or not (item.table and item.table.is_plain) or {*"*/%"} & {*item.alias}:
            return False
        # Grouping by a table's key lets its other columns be shown. A subquery has no key.
        key = set(item.table.primary_key)
        others = {name for name in item.shown - key if (item, name) not in grouped}
        if select.node.groupClause and key and key <= item.shown and others:
            return False
    return True


def is_semi_join(condition: Any) -> bool:
    """Whether PostgreSQL may turn a condition into a join."""
    if isinstance(condition, ast.BoolExpr) and condition.boolop == BoolExprType.NOT_EXPR:
        kind = getattr(condition.args[0], "subLinkType", None)
        return kind == SubLinkType.EXISTS_SUBLINK
    kind = getattr(condition, "subLinkType", None)
    return kind in (SubLinkType.EXISTS_SUBLINK, SubLinkType.ANY_SUBLINK)


def has_an_order(view: Any) -> bool:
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


def _rejects_null_in(condition: Any) -> list[Any]:
    if isinstance(condition, ast.A_Expr) and condition.kind not in _ACCEPTS_NULL:
        return [condition.lexpr, condition.rexpr]
    if isinstance(condition, ast.NullTest) and condition.nulltesttype == NullTestType.IS_NOT_NULL:
        return [condition.arg]
    return [condition]
