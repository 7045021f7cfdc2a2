"""Sorting one block's conditions into filters, join keys and other predicates."""

from typing import Any

from pglast import ast
from pglast.enums import A_Expr_Kind

from lit_rl.tasks.joinorder.sql.equality import is_transitive
from lit_rl.tasks.joinorder.sql.names import Column, Item
from lit_rl.tasks.joinorder.sql.query import Key, Predicate, Relation
from lit_rl.tasks.joinorder.sql.resolver import Resolver
from lit_rl.tasks.joinorder.sql.statement import printed, quote, walk

_SEARCHES = ("=", "<", "<=", ">", ">=", "BETWEEN")
Member = tuple[int, str]  # a relation and one of its columns


class Graph:
    """The relations of a block, with the conditions that it has taken over.

    Args:
        pins_parameters: Whether conditions with parameters must keep their place in the text.
    """

    def __init__(self, items: list[Item], resolver: Resolver, pins_parameters: bool) -> None:
        self._numbers = {item: number for number, item in enumerate(items)}
        self._resolver, self._pins_parameters = resolver, pins_parameters
        self.relations = [Relation(item.alias, item.table) for item in items]
        self.pinned: list[list[str]] = [[] for _ in items]  # filters that count, but stay in WHERE
        self.keys: list[Key] = []
        self.spread_keys: list[Key] = []
        self.predicates: list[Predicate] = []
        self.order_only = False  # set where it is unclear whether a join has a key to hash
        self._equal: list[dict[Member, str | None]] = []  # with each column's type
        self._values: dict[Member, Any] = {}  # what a filter sets a column to

    def take(self, condition: Any) -> bool:
        """Take note of a condition, and return whether the join tree will hold it."""
        if (pair := self._equated(condition)) and is_transitive(pair[0].type, pair[1].type):
            self._unite({self._member(column): column.type for column in pair})
            return True
        nodes = list(walk(condition))
        columns = [column for column in map(self._resolver.column, nodes) if column]
        numbers = frozenset(self._numbers[c.item] for c in columns if c.item in self._numbers)
        is_correlated = any(column.item not in self._numbers for column in columns)
        if not numbers or any(isinstance(node, ast.SubLink) for node in nodes):
            return False
        if len(numbers) == 1:
            self._note_filter(condition, is_correlated)
        if is_correlated:
            return False
        stays = self._pins_parameters and any(isinstance(node, ast.ParamRef) for node in nodes)
        text = printed(condition)
        text = text if isinstance(condition, ast.A_Expr | ast.NullTest) else f"({text})"
        if len(numbers) == 1:
            filters = self.pinned[min(numbers)] if stays else self.relations[min(numbers)].filters
            filters.append(text)
            return not stays
        self.predicates.append(Predicate(numbers, None if stays else text))
        self.order_only |= any(_operator(node) == "=" for node in _unbracketed(condition, nodes))
        if pair:
            self.keys.append(Key(dict(map(self._member, pair)), is_implied=False))
        return not stays

    def close(self) -> None:
        """Turn each set of equal columns into a key, or into filters if its value is known."""
        for members in self._equal:
            if not self._spread_value(members):
                self.keys.append(self._key(members))

    def _key(self, members: dict[Member, str | None]) -> Key:
        columns: dict[int, str] = {}
        for number, name in members:
            if (first := columns.setdefault(number, name)) != name:
                equality = f"{self._text((number, name))} = {self._text((number, first))}"
                self.relations[number].filters.append(equality)
        return Key(columns, is_implied=True)

    def _spread_value(self, members: dict[Member, str | None]) -> bool:
        """PostgreSQL does the same, and is then left with no key to hash."""
        source = next((member for member in members if member in self._values), None)
        if source is None:
            return False
        value = self._values[source]
        is_plain = (isinstance(value, ast.A_Const) and not value.isnull) or (
            isinstance(value, ast.ParamRef) and not self._pins_parameters
        )
        # A quoted value takes its column's type, and may not fit a narrower one.
        fits = isinstance(getattr(value, "val", 0), ast.Integer) or len({*members.values()}) == 1
        if not (is_plain and fits):
            self.order_only = True
            return False
        for member in members:
            if member != source:
                self.relations[member[0]].filters.append(f"{self._text(member)} = {printed(value)}")
                self.relations[member[0]].fixed.add(member[1])
                self.relations[member[0]].searched.add(member[1])
        if isinstance(value, ast.ParamRef):
            # Its type is the caller's choice, and unequal columns may both equal it: two large
            # bigints one float, 'a' and 'a ' one char, or two timestamps one timestamptz.
            self.spread_keys.append(self._key(members))
        numbers = {number for number, _ in members}
        links = {frozenset((a, b)) for a in numbers for b in numbers if a < b}
        self.predicates += [Predicate(link, None) for link in sorted(links, key=sorted)]
        return True

    def _note_filter(self, condition: Any, is_correlated: bool) -> None:
        if _operator(condition) not in _SEARCHES:
            return
        for side, value in ((condition.lexpr, condition.rexpr), (condition.rexpr, condition.lexpr)):
            column = self._own(side)
            if column is None or any(map(self._own, walk(value))):
                continue
            number, name = self._member(column)
            self.relations[number].searched.add(name)
            value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
            is_one = condition.kind in (A_Expr_Kind.AEXPR_OP, A_Expr_Kind.AEXPR_IN)
            if _operator(condition) == "=" and is_one and not isinstance(value, tuple):
                if condition.kind == A_Expr_Kind.AEXPR_IN and isinstance(value, ast.ParamRef):
                    continue  # it may stand for a whole list
                self.relations[number].fixed.add(name)
                self.relations[number].unprobed |= {name} if is_correlated else set()
                self._values[number, name] = value

    def _equated(self, condition: Any) -> tuple[Column, Column] | None:
        """Return the columns of `a.x = b.y`, if both relations are of this block."""
        if _operator(condition) != "=" or condition.kind != A_Expr_Kind.AEXPR_OP:
            return None
        left, right = self._own(condition.lexpr), self._own(condition.rexpr)
        return (left, right) if left and right and left.item is not right.item else None

    def _unite(self, members: dict[Member, str | None]) -> None:
        for group in [group for group in self._equal if group.keys() & members.keys()]:
            self._equal.remove(group)
            members = group | members
        self._equal.append(members)

    def _own(self, node: Any) -> Column | None:
        column = self._resolver.column(node)
        return column if column and column.name and column.item in self._numbers else None

    def _member(self, column: Column) -> Member:
        return self._numbers[column.item], column.name or ""

    def _text(self, member: Member) -> str:
        return f"{quote(self.relations[member[0]].alias)}.{quote(member[1])}"


def _operator(node: Any) -> str | None:
    names = node.name if isinstance(node, ast.A_Expr) else []
    return names[0].sval if len(names) == 1 else None


def _unbracketed(condition: Any, nodes: list[Any]) -> list[Any]:
    """Return the nodes that could be keys. PostgreSQL pulls what all arms share out of an OR."""
    if not isinstance(condition, ast.BoolExpr):
        return [condition]
    return [n for n in nodes if not isinstance(getattr(n, "rexpr", None), ast.A_Const | tuple)]
