"""Functional dependencies: if two rows of a FROM clause are equal in some terms, in what else?

What cannot be proved is taken not to follow.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from pglast import ast
from pglast.enums import A_Expr_Kind, NullTestType

from lit_rl.tasks.joinorder.sql import equality
from lit_rl.tasks.joinorder.sql.names import Column, Item
from lit_rl.tasks.joinorder.sql.resolver import Resolver, Select, conjuncts
from lit_rl.tasks.joinorder.sql.safety import keeps_all_inner_rows
from lit_rl.tasks.joinorder.sql.statement import children, function_name, printed, walk

_REJECT_NULL = ("=", "<>", "<", "<=", ">", ">=")
_NEVER_ROUNDED = ("smallint", "integer", "uuid")  # whatever they are compared with
# Beside a value of these types, unlike values of a column may compare as equal.
_COARSE = ("float4", "float8", "bpchar", "citext", "interval")
_SUMS = re.compile(r"sum|avg|stddev.*|var(iance|_.*)|(?P<floats>corr|covar_.*|regr_.*)")
_EXPRESSIONS = (
    *(ast.A_Expr, ast.FuncCall, ast.TypeCast, ast.CaseExpr, ast.CoalesceExpr, ast.MinMaxExpr),
    *(ast.BoolExpr, ast.NullTest),
)


class Place(NamedTuple):
    """A relation's column, by its position, since it may have no name."""

    item: Item
    position: int

    @property
    def column(self) -> Column:
        return Column(self.item, *self.item.outputs[self.position])


Term = Any  # a `Place`, or an expression's node
# What two rows are equal in: columns, the texts of expressions, and the relations of which both
# hold the same row, or both hold none.
Known = set[Place | str | Item]


class Derived(Protocol):
    """A subquery, CTE or view, as the SELECT that reads it sees it."""

    def implied_by(self, positions: frozenset[int]) -> Collection[int] | None:
        """Return the columns that these determine, or None if they are a key."""

    def is_exact(self, position: int) -> bool:
        """Whether equal values of a column look the same."""

    def is_unsteady(self, position: int) -> bool:
        """Whether a column's last digits depend on the order in which floats were added."""


class Dependencies:
    """Those of one SELECT's FROM and WHERE.

    Args:
        derived: The relations that are SELECTs themselves.
        is_opaque: Whether a node's value depends on more than its arguments in one row.
    """

    def __init__(
        self,
        select: Select,
        resolver: Resolver,
        derived: dict[Item, Derived],
        is_opaque: Callable[[Any], bool],
    ) -> None:
        self._resolver, self._derived, self._is_opaque = resolver, derived, is_opaque
        self.items = [*select.inner, *(join.item for join in select.outer)]
        self._texts: dict[int, str] = {}
        self._not_null: set[Place] = set()  # wherever their relation has a row
        # A column, what it equals, and the optional relation whose ON says so.
        self._equalities: list[tuple[Place, Term, Item | None]] = []
        # What decides whether an optional relation has a row, if that is known.
        self._optional: dict[Item, list[Any] | None] = {}
        self._read(conjuncts(select.node.whereClause), None)
        if not keeps_all_inner_rows(select):
            self._optional = dict.fromkeys(self.items)
            return
        self._read(select.conditions, None)
        for join in select.outer:
            self._read(join.conditions, join.item)
            others = set(self.items) - {join.item}
            self._optional[join.item] = [
                node for node, item in self._references(tuple(join.conditions)) if item in others
            ]

    def term(self, node: Any) -> Term:
        """Return the column that a node is, or else the node."""
        # A view's text spells out the cast by which varchar is compared.
        is_text = isinstance(node, ast.TypeCast) and node.typeName.names[-1].sval == "text"
        if is_text and self._resolver.type_of(node.arg) == "character varying":
            node = node.arg
        if not ((column := self._resolver.column(node)) and column.name):
            return node
        return Place(column.item, [one.name for one in column.item.outputs].index(column.name))

    def fact(self, term: Term) -> Place | str:
        """Return what stands for a term in `Known`."""
        if isinstance(term, Place):
            return term
        if id(term) not in self._texts:
            self._texts[id(term)] = printed(term)
        return self._texts[id(term)]

    def closure(self, terms: Iterable[Term]) -> Known:
        """Return all that two rows are equal in, if they are equal in these terms."""
        known: Known = set(map(self.fact, terms))
        size = -1
        while size < (size := len(known)):
            for item in self.items:
                if item not in known and self._matches_alike(item, known):
                    known |= self._implied_within(item, known)
            for place, other, optional in self._equalities:
                holds = optional is None or self._matches_alike(optional, known)
                if holds and place not in known and self._fixes(other, place, known):
                    known.add(place)
        return known

    def is_equal(self, term: Term, known: Known) -> bool:
        """Whether a term compares as equal in the two rows."""
        return self.fact(term) in known or self.is_identical(term, known)

    def is_identical(self, term: Term, known: Known) -> bool:
        """Whether nothing could tell a term's two values apart."""
        column = term.column if isinstance(term, Place) else self._resolver.column(term)
        if column and (column.item in known or column.item not in self.items):
            return True  # an outer query's column has one value at a time
        can_be_key = column or isinstance(term, _EXPRESSIONS)
        if can_be_key and self.fact(term) in known and self.is_exact(term):
            return True
        if column or self._is_opaque(term):
            return False
        return all(self.is_identical(self.term(child), known) for child in children(term))

    def is_exact(self, term: Term) -> bool:
        """Whether equal values of a term look the same."""
        if isinstance(term, Place):
            source = self._derived.get(term.item)
            return source.is_exact(term.position) if source else equality.is_exact(term.column)
        if isinstance(term, ast.ColumnRef | ast.SubLink) or _is_coarse(term):
            return False
        return all(self.is_exact(self.term(child)) for child in children(term))

    def is_unsteady(self, term: Term) -> bool:
        """Whether a term's last digits depend on the order in which floats were added."""
        if isinstance(term, Place):
            source = self._derived.get(term.item)
            return source is not None and source.is_unsteady(term.position)
        if isinstance(term, ast.FuncCall) and (found := _SUMS.fullmatch(function_name(term))):
            nodes = list(walk(term.args or ()))
            casts = (node.names[-1].sval for node in nodes if isinstance(node, ast.TypeName))
            kinds = {*map(self._resolver.type_of, nodes), *casts}
            if found["floats"] or kinds & {*equality.FLOATS, "float4", "float8"}:
                return True
        return any(self.is_unsteady(self.term(child)) for child in children(term))

    def reads_only_outer_columns(self, node: Any) -> bool:
        """Such an aggregate belongs to an outer SELECT."""
        items = {item for _, item in self._references(node)}
        return bool(items) and items.isdisjoint(self.items)

    def _references(self, root: Any) -> Iterator[tuple[Any, Item]]:
        return ((node, c.item) for node in walk(root) if (c := self._resolver.column(node)))

    def _read(self, conditions: list[Any], optional: Item | None) -> None:
        """The ON of an outer join says nothing of the rows that it keeps without a match."""
        for condition in conditions:
            match condition:
                case ast.NullTest(nulltesttype=NullTestType.IS_NOT_NULL):
                    operator, pairs = "", [(condition.arg, None)]
                case ast.A_Expr(kind=A_Expr_Kind.AEXPR_OP, name=(name,), lexpr=left, rexpr=right):
                    operator, pairs = name.sval, [(left, right), (right, left)]
                case _:
                    continue
            for side, other in pairs if operator in ("", *_REJECT_NULL) else ():
                place = self.term(side)
                if isinstance(place, Place) and optional in (None, place.item):
                    self._not_null.add(place)
                    if operator == "=":
                        self._equalities.append((place, self.term(other), optional))

    def _fixes(self, other: Term, place: Place, known: Known) -> bool:
        """Whether `place = other` leaves the column one value."""
        kind = place.column.type
        if isinstance(other, Place):
            is_same = kind is not None and kind == other.column.type
            if is_same or equality.is_transitive(kind, other.column.type):
                return self.is_equal(other, known)
        is_value = isinstance(other, ast.A_Const | ast.ParamRef | ast.TypeCast)
        is_fine = kind in _NEVER_ROUNDED or (is_value and not any(map(_is_coarse, walk(other))))
        return is_fine and self.is_identical(other, known)

    def _matches_alike(self, item: Item, known: Known) -> bool:
        """Whether both rows hold a row of a relation, or an outer join has padded both."""
        if item not in self._optional:
            return True
        places = (Place(item, position) for position in range(len(item.outputs)))
        if any(place in known and self._is_not_null(place) for place in places):
            return True
        deciding = self._optional[item]
        return deciding is not None and all(
            self.is_identical(self.term(node), known) for node in deciding
        )

    def _implied_within(self, item: Item, known: Known) -> Known:
        places = [one for one in known if isinstance(one, Place) and one.item is item]
        if source := self._derived.get(item):
            implied = source.implied_by(frozenset(place.position for place in places))
            return {item} if implied is None else {Place(item, position) for position in implied}
        names = {place.column.name for place in places if self._is_not_null(place)}
        keys = item.table.unique_keys if item.table else ()
        return {item} if any(names.issuperset(key) for key in keys) else set()

    def _is_not_null(self, place: Place) -> bool:
        table = place.item.table
        return place in self._not_null or bool(table and place.column.name in table.not_null)


def _is_coarse(node: Any) -> bool:
    if isinstance(node, ast.TypeCast):
        return node.typeName.names[-1].sval in _COARSE
    return isinstance(node, ast.CollateClause)
