"""The drivers' placeholders, turned into `$n` for the parser and back again."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from pglast import ast
from pglast.parser import Token
from psycopg2.extensions import AsIs, encodings

from lit_rl.tasks.joinorder.sql.query import Refused, Unchanged
from lit_rl.tasks.joinorder.sql.statement import parse, walk
from lit_rl.tasks.joinorder.sql.text import tokens

Parameters = Sequence[Any] | Mapping[str, Any] | None
_PERCENT = re.compile(r"%(?:%|(?:\(([^)]*)\))?[sbt]|)")
_PLAIN_TYPES = type(None), bool, int, float, Decimal, str, bytes, date, datetime
_TERMS = ast.A_Const, ast.TypeCast, ast.A_ArrayExpr, ast.RowExpr, ast.FuncCall
_NOT_VALUES = ast.ColumnRef, ast.SubLink


@dataclass(frozen=True)
class Numbered:
    """A statement in which each use of a parameter has a number of its own."""

    text: str
    placeholders: list[str]  # as written
    values: list[Any]
    escapes: bool  # whether the caller's `%` is written `%%`, even if no parameter is used

    @classmethod
    def of(cls, sql: str, params: Parameters) -> "Numbered":
        """Number the placeholders. As in psycopg2, `%` is plain text only if they are None."""
        if params is None:
            return cls(sql, [], [], escapes=False)
        placeholders: list[str] = []
        values: list[Any] = []

        def number(match: re.Match[str]) -> str:
            if match[0] == "%%":
                return "%"
            if match[0] == "%":
                raise Refused("holds a bare %, which must be written %% beside parameters")
            try:
                values.append(params[len(values) if match[1] is None else match[1]])  # type: ignore[index]
            except (LookupError, TypeError):
                raise Refused(f"lacks a value for its parameter {match[0]}") from None
            placeholders.append(match[0])
            # A tuple brings its own brackets, as in `IN %s`.
            return f" (${len(values)}) " if isinstance(values[-1], tuple) else f" ${len(values)} "

        text = _PERCENT.sub(number, sql)
        numbered = cls(text, placeholders, values, escapes=True)
        if numbered.is_positional and len(values) != len(params):
            raise Refused(f"has {len(values)} parameters, but {len(params)} values")
        return numbered

    @property
    def is_positional(self) -> bool:
        return any("(" not in placeholder for placeholder in self.placeholders)

    def holds_plain_values(self, cursor: Any) -> bool:
        """Whether each placeholder is read as a value, and stands for nothing more."""
        found = tokens(self.text)
        places = [at for at, token in enumerate(found) if token.name == "PARAM"]
        numbers = [self.text[found[at].start + 1 : found[at].end + 1] for at in places]
        if numbers != [str(number + 1) for number in range(len(self.values))]:
            return False  # one lies in a string or a comment, or the text has a `$n` of its own
        return all(
            _is_plain(value, cursor)
            and (is_list(found, at) or not isinstance(value, tuple))
            and not _is_subscripted(found, at)
            for at, value in zip(places, self.values, strict=True)
        )

    def restore(self, text: str) -> str:
        """Put the caller's placeholders back, so that the caller's values fit as they are."""
        if not self.escapes:
            return text
        restored, order = self._substitute(text, self.placeholders)
        if self.is_positional and order != list(range(len(self.values))):
            raise Unchanged("reordering would move its positional parameters; named ones can move")
        return restored

    def with_values(self, text: str) -> tuple[str, dict[str, Any] | None]:
        """Return psycopg2's arguments for any text that was made from this statement."""
        if not self.values:
            return text, None
        names = [f"%({number})s" for number in range(len(self.values))]
        values = {str(number): value for number, value in enumerate(self.values)}
        return self._substitute(text, names)[0], values

    def _substitute(self, text: str, placeholders: list[str]) -> tuple[str, list[int]]:
        pieces, order, done = [], [], 0
        found = tokens(text)
        for at, token in enumerate(found):
            if token.name == "PARAM":
                order.append(number := int(text[token.start + 1 : token.end + 1]) - 1)
                first = last = token
                if isinstance(self.values[number], tuple) and is_list(found, at):
                    first, last = found[at - 1], found[at + 1]
                pieces += [text[done : first.start].replace("%", "%%"), placeholders[number]]
                done = last.end + 1
        return "".join([*pieces, text[done:].replace("%", "%%")]), order


def mogrified(cursor: Any, sql: str, params: Parameters) -> str:
    """Return a statement with its values written into it."""
    written = cursor.mogrify(sql, params)  # psycopg2 gives bytes
    if isinstance(written, bytes):
        return written.decode(encodings[cursor.connection.encoding])
    return written


def is_list(found: list[Token], at: int) -> bool:
    """Whether a parameter stands as in `IN ($1)`. Anywhere else a tuple is a row."""
    around = [token.name for token in found[max(at - 2, 0) : at + 2]]
    return around == ["IN_P", "ASCII_40", "PARAM", "ASCII_41"]


def _is_subscripted(found: list[Token], at: int) -> bool:
    """A subscript or a field needs brackets, which printing drops."""
    after = (found[n].name for n in range(at + 1, len(found)) if found[n].name != "ASCII_41")
    return next(after, "") in ("ASCII_91", "ASCII_46")


def _is_plain(value: Any, cursor: Any) -> bool:
    """An adapter may write any SQL, whose names and brackets the analysis would not see."""
    if type(value) in (list, tuple):
        return all(_is_plain(item, cursor) for item in value)
    if type(value) in _PLAIN_TYPES or isinstance(value, AsIs):
        return not isinstance(value, AsIs)
    targets = list(parse(mogrified(cursor, "SELECT %s", [value])).tree.targetList or ())
    is_one_term = len(targets) == 1 and isinstance(targets[0].val, _TERMS)
    return is_one_term and not any(isinstance(node, _NOT_VALUES) for node in walk(targets[0]))
