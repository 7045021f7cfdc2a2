"""Tying each column in a statement to its relation.

Names are qualified and `*` is spelt out in place, so that they keep their meaning wherever the
relations and conditions move.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pglast import ast
from pglast.enums import A_Expr_Kind, BoolExprType, JoinType

from lit_rl.tasks.joinorder.sql.names import (
    Column,
    Item,
    Output,
    Scope,
    bare_name,
    is_star,
    output_name,
    reference,
)
from lit_rl.tasks.joinorder.sql.query import Table, Unchanged, UnknownTable
from lit_rl.tasks.joinorder.sql.statement import children, walk, written_name

Ctes = tuple[tuple[Any, list[Output]], ...]  # those in sight, the nearest last
_SYSTEM = ("tableoid", "ctid", "xmin", "xmax", "cmin", "cmax")


@dataclass
class OuterJoin:
    """One relation that is outer-joined to all before it."""

    kind: JoinType
    item: Item
    conditions: list[Any]


@dataclass
class Select:
    """One SELECT, with its FROM clause taken apart."""

    node: Any
    inner: list[Item] = field(default_factory=list)
    conditions: list[Any] = field(default_factory=list)  # of the inner joins
    outer: list[OuterJoin] = field(default_factory=list)
    inner_follows_outer: bool = False
    outputs: list[Output] = field(default_factory=list)


class Resolver:
    """Walks a statement once. `selects` then lists its SELECTs, the innermost first."""

    def __init__(self, tree: Any, tables: Mapping[str, Table]) -> None:
        self._tables = tables
        self.selects: list[Select] = []
        self.lists_columns = False  # whether a NATURAL join or a `*` was spelt out
        self._columns: dict[int, tuple[Any, Column]] = {}  # the node is kept, so its id stays
        self._select(tree, None, ())

    def column(self, node: Any) -> Column | None:
        """Return what a node refers to, if it is a reference. A whole row has no name."""
        return self._columns.get(id(node), (None, None))[1]

    def items_in(self, node: Any) -> set[Item]:
        """Return the relations that anything within a node refers to."""
        return {column.item for column in map(self.column, walk(node)) if column}

    def type_of(self, node: Any) -> str | None:
        """Return the type of a reference to a column, if it is known."""
        return column.type if (column := self.column(node)) else None

    def _select(self, node: Any, parent: Scope | None, ctes: Ctes) -> list[Output]:
        if node.withClause is not None:
            if node.withClause.recursive:
                raise Unchanged("it has a recursive CTE")
            for cte in node.withClause.ctes:
                outputs = _renamed(self._select(cte.ctequery, parent, ctes), cte.aliascolnames)
                ctes = (*ctes, (cte, outputs))
        select, scope = Select(node), Scope([], [], parent)
        for entry in node.fromClause or ():
            select.inner_follows_outer |= bool(select.outer)
            part = self._from(entry, select, parent, ctes)
            scope = Scope(scope.items + part.items, scope.columns + part.columns, parent)
        if len({item.alias for item in scope.items}) < len(scope.items):
            raise Unchanged("two of its relations have the same name")
        self._require_no_capture(select, scope)
        self._resolve((node.whereClause, node.limitCount, node.limitOffset), scope, ctes)
        if node.larg is not None:
            names = [output.name for output in self._select(node.larg, parent, ctes)]
            self._select(node.rarg, parent, ctes)
            outputs = [Output(name, None) for name in names]
        elif node.valuesLists:
            self._resolve(node.valuesLists, scope, ctes)
            outputs = [Output(f"column{n + 1}", None) for n in range(len(node.valuesLists[0]))]
        else:
            outputs = self._targets(node, scope, ctes)
            self._clauses(node, {output.name for output in outputs}, scope, ctes)
        select.outputs = outputs
        self.selects.append(select)
        return outputs

    def _require_no_capture(self, select: Select, scope: Scope) -> None:
        """An ON sees only its own join's relations. Once moved, it sees all of its SELECT's."""
        conditions = select.conditions + [one for join in select.outer for one in join.conditions]
        aliases = {item.alias for item in scope.items}
        for column in map(self.column, walk(tuple(conditions) if scope.parent else ())):
            if column and column.item not in scope.items and column.item.alias in aliases:
                raise Unchanged(f"a subquery uses the name {column.item.alias} for two relations")

    def _from(self, node: Any, select: Select, parent: Scope | None, ctes: Ctes) -> Scope:
        if not isinstance(node, ast.JoinExpr):
            select.inner.append(item := self._item(node, parent, ctes))
            return _scope_of(item, parent)
        if node.alias or node.join_using_alias:
            raise Unchanged("it gives a join an alias")
        left = self._from(node.larg, select, parent, ctes)
        if node.jointype == JoinType.JOIN_INNER:
            select.inner_follows_outer |= bool(select.outer)
            right = self._from(node.rarg, select, parent, ctes)
        elif isinstance(node.rarg, ast.JoinExpr):
            raise Unchanged("forcing would freeze the joins nested within an outer join")
        else:
            right = _scope_of(self._item(node.rarg, parent, ctes), parent)
        scope = Scope(left.items + right.items, left.columns + right.columns, parent)
        self._resolve((node.quals,), scope, ctes)
        conditions = conjuncts(node.quals) + self._using(node, left, right, scope)
        if node.jointype == JoinType.JOIN_INNER:
            select.conditions += conditions
        else:
            select.outer.append(OuterJoin(node.jointype, right.items[0], conditions))
            # A RIGHT or FULL join keeps its meaning only with the very same left side.
            select.inner_follows_outer |= (
                len(left.items) < len(select.inner) + len(select.outer) - 1
            )
        return scope

    def _using(self, join: Any, left: Scope, right: Scope, joined: Scope) -> list[Any]:
        """Return the equalities of USING or NATURAL, and merge their columns in `joined`."""
        names = [name.sval for name in join.usingClause or ()]
        if join.isNatural:
            self.lists_columns = True
            if any(column.name is None for column in joined.columns):
                raise Unchanged("it has a NATURAL join on columns with no plain name")
            names = [c.name for c in left.columns if right.local_column(c.name or "")]
        merged, equalities = [], []
        for name in names:
            first, second = left.local_column(name), right.local_column(name)
            if first is None or second is None:
                raise Unchanged(f"its USING column {name} was not found")
            sides = [self._refer(reference(c.item.alias, name), c) for c in (first, second)]
            equals = ast.String(sval="=")
            equalities.append(ast.A_Expr(A_Expr_Kind.AEXPR_OP, (equals,), *sides))
            keeps_left = join.jointype in (JoinType.JOIN_INNER, JoinType.JOIN_LEFT)
            is_same = keeps_left and first.type is not None and first.type == second.type
            # With unlike modifiers PostgreSQL may show the right side's: 1.5 for 1.50.
            is_alike = first.modifier == second.modifier or first.type == "character varying"
            merged.append(first._replace(is_merged=first.is_merged or not (is_same and is_alike)))
        joined.columns = merged + [column for column in joined.columns if column.name not in names]
        return equalities

    def _item(self, node: Any, parent: Scope | None, ctes: Ctes) -> Item:
        table, select, needs = None, None, None if parent else tuple(cte for cte, _ in ctes)
        if isinstance(node, ast.RangeVar):
            named = [one for one in ctes if one[0].ctename == node.relname and not node.schemaname]
            if named:
                select, outputs = named[-1][0].ctequery, named[-1][1]
            elif (table := self._tables.get(written_name(node))) is None:
                raise UnknownTable(f"there is no table {written_name(node)}")
            else:
                outputs, needs = list(map(Output, table.columns, table.types, table.modifiers)), ()
        elif isinstance(node, ast.RangeSubselect) and not node.lateral and node.alias:
            select, outputs = node.subquery, self._select(node.subquery, parent, ctes)
        else:
            raise Unchanged("its FROM holds a function, a sample, LATERAL or a nameless subquery")
        alias: Any = node.alias
        if alias is not None and alias.colnames:
            outputs, table = _renamed(outputs, alias.colnames), None
        return Item(node, alias.aliasname if alias else node.relname, outputs, table, needs, select)

    def _targets(self, node: Any, scope: Scope, ctes: Ctes) -> list[Output]:
        targets, outputs = [], []
        for target in node.targetList or ():
            if is_star(target.val):
                references, columns = self._star(target.val, scope)
                targets += [ast.ResTarget(val=one) for one in references]
                outputs += [Output(column.name, column.type, column.modifier) for column in columns]
                continue
            if any(isinstance(i, ast.A_Star) for i in getattr(target.val, "indirection", ())):
                raise Unchanged("it spreads a composite value with .*")
            self._resolve(target.val, scope, ctes, shown=True)
            column = self.column(target.val)
            targets.append(target)
            kind = (column.type, column.modifier) if column else (None, -1)
            outputs.append(Output(output_name(target), *kind))
        node.targetList = tuple(targets) or None
        return outputs

    def _star(self, node: Any, scope: Scope) -> tuple[list[Any], list[Column]]:
        items = [self._qualifier(node, scope)] if len(node.fields) > 1 else scope.items
        columns = [column for item in items for column in _scope_of(item, None).columns]
        references = [reference(item.alias, None) for item in items]
        for item in items:
            item.is_starred = True
        if len(node.fields) == 1 and columns != scope.columns:  # USING has merged some
            columns, self.lists_columns = scope.columns, True
            for column in columns:
                if [o.name for o in column.item.outputs].count(column.name) > 1 or not column.name:
                    raise Unchanged("its * covers USING and a column with no name of its own")
            references = [reference(column.item.alias, column.name) for column in columns]
        for column in columns:
            self._refer(None, column, shown=True)
        for one in references:  # a subquery's `t.*` may be of an outer relation
            item = self._qualifier(one, scope)
            self._columns[id(one)] = one, Column(item, None, None)
        return references, columns

    def _clauses(self, node: Any, outputs: set[str | None], scope: Scope, ctes: Ctes) -> None:
        """A bare name means an output first in ORDER BY, and an input first in GROUP BY."""
        ordered = [*(by.node for by in node.sortClause or ()), *(node.distinctClause or ())]
        rest = [key for key in ordered if (bare_name(key) or "") not in outputs]
        keys = list(node.groupClause or ())
        while keys:
            if isinstance(key := keys.pop(), ast.GroupingSet | ast.RowExpr):
                keys += getattr(key, "content", None) or getattr(key, "args", None) or ()
            elif (name := bare_name(key) or "") not in outputs or scope.local_column(name):
                rest.append(key)
        self._resolve((*rest, node.havingClause, node.windowClause), scope, ctes, shown=True)

    def _resolve(self, root: Any, scope: Scope, ctes: Ctes, shown: bool = False) -> None:
        stack = [root]
        while stack:
            if isinstance(node := stack.pop(), ast.ColumnRef):
                self._refer(node, self._meaning(node, scope), shown)
            elif isinstance(node, ast.SubLink):
                stack.append((node.testexpr,))
                self._select(node.subselect, scope, ctes)
            elif isinstance(node, ast.JsonArrayQueryConstructor):
                self._select(node.query, scope, ctes)
            else:
                stack += children(node)

    def _meaning(self, node: Any, scope: Scope) -> Column:
        name = getattr(node.fields[-1], "sval", None)
        if len(node.fields) > 1:
            item = self._qualifier(node, scope)
            node.fields = node.fields[-2:]
            found = next((output for output in item.outputs if name and output.name == name), None)
            if name and not found and name not in _SYSTEM and all(o.name for o in item.outputs):
                # `t.f` is then the call `f(t)`, and f may be an aggregate or volatile.
                raise Unchanged(f"its column {item.alias}.{name} was not found")
            return Column(item, *(found or (None, None)))
        if name and (column := scope.column(name)):
            if scope.item(column.item.alias) is not column.item:
                raise Unchanged(f"a subquery hides the relation of its column {name}")
            node.fields = reference(column.item.alias, name).fields
            return column
        if name and (whole := scope.item(name)):
            return Column(whole, None, None)
        raise Unchanged(f"its column {name or '*'} was not found")

    def _qualifier(self, node: Any, scope: Scope) -> Item:
        *schema, alias = (part.sval for part in node.fields[:-1])
        item = scope.item(alias)
        if item is None or (schema and schema != [item.table and item.table.schema]):
            raise Unchanged(f"its relation {'.'.join([*schema, alias])} was not found")
        return item

    def _refer(self, node: Any, column: Column, shown: bool = False) -> Any:
        if column.is_merged:
            raise Unchanged(f"USING gives its column {column.name} a type or value of its own")
        if node is not None:
            self._columns[id(node)] = node, column
        if column.name is None:
            column.item.is_complete = True
        else:
            column.item.used.add(column.name)
            column.item.shown |= {column.name} if shown else set()
        return node


def conjuncts(condition: Any) -> list[Any]:
    """Split a condition at its ANDs."""
    if isinstance(condition, ast.BoolExpr) and condition.boolop == BoolExprType.AND_EXPR:
        return [part for argument in condition.args or () for part in conjuncts(argument)]
    return [] if condition is None else [condition]


def _scope_of(item: Item, parent: Scope | None) -> Scope:
    return Scope([item], [Column(item, *output) for output in item.outputs], parent)


def _renamed(outputs: list[Output], names: Any) -> list[Output]:
    given = [old._replace(name=new.sval) for new, old in zip(names or (), outputs, strict=False)]
    return given + outputs[len(given) :]
