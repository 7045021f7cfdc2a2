"""The rows that a SELECT gives: when are two of them the same row, or alike in every column?"""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from pglast import ast

from lit_rl.tasks.joinorder.sql.dependencies import Dependencies, Derived, Known, Place, Term
from lit_rl.tasks.joinorder.sql.names import Item, bare_name, is_star, output_name
from lit_rl.tasks.joinorder.sql.resolver import Resolver, Select
from lit_rl.tasks.joinorder.sql.statement import children, function_name

_OPAQUE = ast.SubLink, ast.GroupingFunc, ast.JsonAggConstructor, ast.JsonArrayQueryConstructor
_PARAMETER = re.compile(r"\$\d+")


class Functions(NamedTuple):
    """The names that a statement calls, by kind."""

    aggregates: Collection[str]  # and window functions
    ordered: Collection[str]  # those of them that are not known to ignore the order of their rows
    set_returning: Collection[str]


class Rows:
    """One SELECT with a FROM clause. Its source rows are its groups, or else its joined rows."""

    def __init__(
        self, select: Select, resolver: Resolver, derived: dict[Item, Derived], functions: Functions
    ) -> None:
        self.node, self._functions = select.node, functions
        self._implied: dict[frozenset[int], set[int] | None] = {}
        self._has_sets = any(isinstance(k, ast.GroupingSet) for k in self.node.groupClause or ())
        self.joined = Dependencies(select, resolver, derived, self._is_opaque)
        self.outputs: list[tuple[str | None, Term]] = []
        for target in self.node.targetList or ():
            if is_star(target.val) and (column := resolver.column(target.val)):
                outputs = enumerate(column.item.outputs)
                self.outputs += [(one.name, Place(column.item, n)) for n, one in outputs]
            else:
                self.outputs.append((output_name(target), self.joined.term(target.val)))
        self._terms = [term for _, term in self.outputs]
        shown = self.node.targetList, self.node.sortClause, self.node.distinctClause
        self._calls = [node for node in own_nodes(shown) if isinstance(node, ast.FuncCall)]

    def keys(self, nodes: Iterable[Any] | None) -> list[Term]:
        """Return what the keys of ORDER BY, GROUP BY or DISTINCT ON stand for."""
        terms = []
        for node in nodes or ():
            term, name = self.joined.term(node), bare_name(node)
            if isinstance(node, ast.A_Const) and isinstance(node.val, ast.Integer):
                terms += self._terms[node.val.ival - 1 : node.val.ival]
            else:  # the resolver has qualified each name that is not an output's
                terms.append(next((t for n, t in self.outputs if name and n == name), term))
        return terms

    def group_keys(self) -> list[Term]:
        """Return what all rows of a group are equal in."""
        return [] if self._has_sets else self.keys(self.node.groupClause)

    def closure(self, terms: list[Term]) -> Known:
        """Grouping sets blank their keys, so that no dependency outlasts them."""
        return set(map(self.joined.fact, terms)) if self._has_sets else self.joined.closure(terms)

    def sorted_by(self, terms: Iterable[Term]) -> Known:
        """Return what rows that may swap are equal in. Rounding may decide before later keys do."""
        return self.closure([*takewhile(lambda term: not self.joined.is_unsteady(term), terms)])

    def leaves_no_tie(self, keys: Iterable[Any], before_distinct: bool = False) -> bool:
        """Whether rows that are equal in these keys are one row, or cannot be told apart."""
        known = self.sorted_by(self.keys(keys))
        is_one = self._is_one_row(known) or (not before_distinct and self._is_distinct_by(known))
        return is_one or all(self.joined.is_identical(term, known) for term in self._terms)

    def implied_by(self, positions: frozenset[int]) -> Collection[int] | None:
        """Return the columns that these determine, or None if they are a key."""
        if positions not in self._implied:
            known = self.closure([self._terms[position] for position in positions])
            equal = {n for n, term in enumerate(self._terms) if self.joined.is_equal(term, known)}
            is_key = self._is_one_row(known) or self._is_distinct_by(known)
            self._implied[positions] = None if is_key else equal
        return self._implied[positions]

    def is_exact(self, position: int) -> bool:
        """Whether equal values of a column look the same."""
        return self.joined.is_exact(self._terms[position])

    def is_unsteady(self, position: int) -> bool:
        """Whether a column's last digits depend on the order in which floats were added."""
        return self.joined.is_unsteady(self._terms[position])

    def is_one_source_row(self, known: Known) -> bool:
        """Whether two rows that are equal in so much come from one group, or one joined row."""
        if self._has_sets:
            return False
        if known.issuperset(self.joined.items) or self._is_numbered_by(known):
            return True
        if self.node.groupClause:
            return self._are_equal(self.keys(self.node.groupClause), known, must_recur=True)
        return any(map(self._is_total, self._calls))

    def windows(self, call: Any) -> list[Any]:
        """OVER may name a window, which may copy another."""
        chain = [call.over] if call.over else []
        for window in chain:
            names, seen = (window.name, window.refname), set(map(id, chain))
            chain += [
                w for w in self.node.windowClause or () if w.name in names and id(w) not in seen
            ]
        return chain

    def _is_one_row(self, known: Known) -> bool:
        spreads = any(function_name(call) in self._functions.set_returning for call in self._calls)
        return not spreads and self.is_one_source_row(known)

    def _is_distinct_by(self, known: Known) -> bool:
        if not self.node.distinctClause:
            return False
        keys = self.keys(filter(None, self.node.distinctClause))
        return self._are_equal(keys or self._terms, known, must_recur=not keys)

    def _is_numbered_by(self, known: Known) -> bool:
        """`row_number` is a key within its partition."""
        for call in self._calls:
            if function_name(call) == "row_number" and self.joined.fact(call) in known:
                keys = [key for w in self.windows(call) for key in w.partitionClause or ()]
                if all(self.joined.is_equal(self.joined.term(key), known) for key in keys):
                    return True
        return False

    def _are_equal(self, keys: list[Term], known: Known, must_recur: bool) -> bool:
        """Whether two rows are equal in all keys of GROUP BY or DISTINCT.

        Args:
            must_recur: Whether PostgreSQL demands that a later use of a key has the same
                constants, to which a template gives other numbers.
        """
        if any(isinstance(key, ast.ParamRef) for key in keys):  # a position, of any column
            keys = keys + [term for term in self._terms if not self._has_total(term)]
        shapes = [_shape(self.joined.fact(key)) for key in keys]
        recurring = set(map(_shape, known)) if must_recur else set()
        return all(
            self.joined.is_equal(key, known) or (shape in recurring and shapes.count(shape) == 1)
            for key, shape in zip(keys, shapes, strict=True)
        )

    def _has_total(self, term: Term) -> bool:
        return not isinstance(term, Place) and any(map(self._is_total, own_nodes((term,))))

    def _is_total(self, node: Any) -> bool:
        is_call = isinstance(node, ast.FuncCall) and not node.over
        is_aggregate = is_call and function_name(node) in self._functions.aggregates
        return is_aggregate and not self.joined.reads_only_outer_columns(node)

    def _is_opaque(self, node: Any) -> bool:
        if self._has_sets or isinstance(node, _OPAQUE):
            return True
        kinds = self._functions.aggregates, self._functions.set_returning
        return isinstance(node, ast.FuncCall) and any(function_name(node) in one for one in kinds)


class Combined:
    """A UNION, INTERSECT or EXCEPT, or a list of VALUES, which has no sides."""

    def __init__(self, node: Any, names: list[str | None], sides: list[Derived]) -> None:
        self.node, self._names, self._sides = node, names, sides

    def leaves_no_tie(self, keys: Iterable[Any]) -> bool:
        """Whether rows that are equal in these keys are one row, or cannot be told apart."""
        given = {bare_name(key) or getattr(getattr(key, "val", None), "ival", 0) for key in keys}
        positions = [n for n, name in enumerate(self._names) if given & {n + 1, name}]
        if any(map(self.is_unsteady, positions)):
            return False
        is_key = self.implied_by(frozenset(positions)) is None
        return is_key or sum(map(self.is_exact, positions)) == len(self._names)

    def implied_by(self, positions: frozenset[int]) -> Collection[int] | None:
        """Return the columns that these determine, or None if they are a key."""
        is_distinct = self._sides and not self.node.all
        return None if is_distinct and len(positions) == len(self._names) else positions

    def is_exact(self, position: int) -> bool:
        """Whether equal values of a column look the same."""
        return all(side.is_exact(position) for side in self._sides)

    def is_unsteady(self, position: int) -> bool:
        """Whether a column's last digits depend on the order in which floats were added."""
        return any(side.is_unsteady(position) for side in self._sides)


def own_nodes(roots: tuple[Any, ...]) -> Iterator[Any]:
    """Yield the nodes of some clauses, but none of their subqueries'."""
    stack = [roots]
    while stack:
        if not isinstance(node := stack.pop(), ast.SelectStmt):
            stack += children(node)
            yield node


def _shape(fact: Any) -> Any:
    return _PARAMETER.sub("$", fact) if isinstance(fact, str) else fact
