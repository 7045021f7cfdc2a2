"""From a statement to a `Query`: each SELECT's inner joins are cut out as a block."""

from collections.abc import Mapping
from typing import Any

from pglast import ast
from pglast.enums import BoolExprType, SubLinkType

from lit_rl.tasks.joinorder.sql import safety
from lit_rl.tasks.joinorder.sql.graph import Graph
from lit_rl.tasks.joinorder.sql.names import Item
from lit_rl.tasks.joinorder.sql.query import Block, Predicate, Query, Table, Unchanged
from lit_rl.tasks.joinorder.sql.repeatability import may_raise
from lit_rl.tasks.joinorder.sql.resolver import Resolver, Select, conjuncts
from lit_rl.tasks.joinorder.sql.statement import Statement, printed, quote, walk, written_name
from lit_rl.utils.files import digest


def analyse(
    statement: Statement, text: str, tables: Mapping[str, Table], pins_parameters: bool = False
) -> Query:
    """Use up a parsed statement, or raise `Unchanged` with the reason to leave it alone."""
    try:
        return _analyse(statement, f"block_{digest(text)}", tables, pins_parameters)
    except RecursionError:
        raise Unchanged("it is nested too deeply") from None


def _analyse(
    statement: Statement, marker: str, tables: Mapping[str, Table], pins_parameters: bool
) -> Query:
    resolver = Resolver(statement.tree, tables)
    joining = [select for select in resolver.selects if len(select.inner) > 1]
    if all(len(select.inner) < 3 for select in joining):
        raise Unchanged("no SELECT in it has three relations in inner joins, so there is no order")
    if statement.is_misprinted:
        raise Unchanged("it has a BETWEEN on a condition, or a cast, that cannot be written again")
    for select in resolver.selects:
        safety.require_unfrozen(select, resolver)
    can_raise = may_raise(statement.tree, resolver.type_of)
    # Probes and uses are noted before any block is cut out, since they may hold a subquery.
    sorted_out = [_sort_conditions(select, resolver, pins_parameters) for select in joining]
    uses = {id(one): resolver.items_in(one) for _, rest in sorted_out for one in rest}
    blocks = []
    for number, (select, (graph, rest)) in enumerate(zip(joining, sorted_out, strict=True)):
        for item, relation in zip(select.inner, graph.relations, strict=True):
            relation.source = _source(item)
            if not item.is_starred:
                relation.outputs = [o.name for o in item.outputs if o.name and o.name in item.used]
        block = Block(f"{marker}_{number}_", graph.relations, graph.keys, graph.predicates)
        block.spread_keys = graph.spread_keys
        rest = _take_semi_joins(block, select, rest, uses, pins_parameters)
        _cut_out(select, block.marker, rest)
        blocks.append(block)
    # The switches that force operators hold for a whole statement.
    is_alone = len(resolver.selects) == 1 and not joining[0].outer
    can_force = is_alone and not sorted_out[0][0].order_only
    order_only = not (can_force and safety.can_wrap(joining[0], resolver))
    skeleton = printed(statement.tree)
    return Query(skeleton, blocks, order_only, can_raise, lists_columns=resolver.lists_columns)


def _take_semi_joins(
    block: Block,
    select: Select,
    where: list[Any],
    uses: dict[int, set[Item]],
    pins_parameters: bool,
) -> list[Any]:
    """Give the block each IN and EXISTS that can move into its joins, and return the rest."""
    if not safety.keeps_all_inner_rows(select):
        return where
    numbers = {item: number for number, item in enumerate(select.inner)}
    optional, rest, kinds = {join.item for join in select.outer}, [], set()
    for condition in where:
        items = uses[id(condition)]
        needs = frozenset(numbers[item] for item in items if item in numbers)
        text = printed(condition) if safety.is_semi_join(condition) and needs else ""
        # By its text, since a block within it has been cut out, with its conditions.
        is_pinned = pins_parameters and ("$" in text or "block_" in text)
        if not text or items & optional or is_pinned:
            rest.append(condition)
        else:
            block.semi_joins.append(Predicate(needs, f"({text})"))
            kinds.add(getattr(condition, "subLinkType", None))
    # An IN mostly picks a few rows, and EXISTS mostly checks those that are left.
    block.semi_joins_first = kinds == {SubLinkType.ANY_SUBLINK}
    return rest


def _sort_conditions(
    select: Select, resolver: Resolver, pins_parameters: bool
) -> tuple[Graph, list[Any]]:
    """Return the block's graph, and the conditions that are left for WHERE."""
    where = conjuncts(select.node.whereClause)
    if safety.keeps_all_inner_rows(select):
        graph = Graph(select.inner, resolver, pins_parameters)
        where = [one for one in select.conditions + where if not graph.take(one)]
    else:  # the block's rows may be padded with NULLs, so nothing moves into it or out
        graph = Graph(select.inner, resolver, pins_parameters=False)
        for condition in select.conditions:
            if graph.take(condition):
                continue
            if any(isinstance(node, ast.SubLink) for node in walk(condition)):
                raise Unchanged("it has a subquery in an ON that precedes a RIGHT or FULL join")
            everything = frozenset(range(len(select.inner)))
            graph.predicates.append(Predicate(everything, f"({printed(condition)})"))
    graph.close()
    for item, relation, pinned in zip(select.inner, graph.relations, graph.pinned, strict=True):
        relation.probe = _probe(item, relation.filters + pinned)
    return graph, where


def _probe(item: Item, filters: list[str]) -> str | None:
    if item.ctes is None:
        return None
    probe = f"SELECT 1 FROM {_source(item)} WHERE {' AND '.join(filters) or 'true'}"
    for cte in reversed(item.ctes):  # one level each, since a later one may reuse a name
        with_clause = printed(ast.SelectStmt(withClause=ast.WithClause(ctes=(cte,)), op=0))
        probe = f"{with_clause} 1 FROM ({probe}) AS probe"
    return probe


def _source(item: Item) -> str:
    if item.table is None:
        return printed(item.node)
    only = "" if item.node.inh else "ONLY "
    return f"{only}{written_name(item.node)} AS {quote(item.alias)}"


def _cut_out(select: Select, marker: str, where: list[Any]) -> None:
    joined: Any = ast.RangeVar(relname=marker, inh=True, relpersistence="p")
    for join in select.outer:
        always = ast.A_Const(isnull=False, val=ast.Boolean(boolval=True))
        quals = _all_of(join.conditions) or always
        joined = ast.JoinExpr(jointype=join.kind, larg=joined, rarg=join.item.node, quals=quals)
    select.node.fromClause, select.node.whereClause = (joined,), _all_of(where)


def _all_of(conditions: list[Any]) -> Any:
    if len(conditions) < 2:
        return conditions[0] if conditions else None
    return ast.BoolExpr(boolop=BoolExprType.AND_EXPR, args=tuple(conditions))
