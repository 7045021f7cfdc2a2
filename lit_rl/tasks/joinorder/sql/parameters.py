"""psycopg2's placeholders, turned into `$n` for the parser and back again."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from psycopg2.extensions import AsIs

from lit_rl.tasks.joinorder.sql.query import Refused, Unchanged
from lit_rl.tasks.joinorder.sql.text import tokens

Parameters = Sequence[Any] | Mapping[str, Any] | None
_PERCENT = re.compile(r"%(?:%|(?:\(([^)]*)\))?s|)")
_LIST = re.compile(r"\bIN\s*\(\$(\d+)\)", re.IGNORECASE)
_SUBSCRIPTED = re.compile(r"\$\d+[\s)]*[\[.]")


@dataclass(frozen=True)
class Numbered:
    """A statement in which each use of a parameter has a number of its own."""

    text: str
    placeholders: list[str]  # as written
    values: list[Any]

    @classmethod
    def of(cls, sql: str, params: Parameters) -> "Numbered":
        """Number the placeholders. As in psycopg2, `%` is plain text if there are no parameters."""
        if not params:
            return cls(sql, [], [])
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
        if "%s" in placeholders and len(values) != len(params):
            raise Refused(f"has {len(values)} parameters, but {len(params)} values")
        return cls(text, placeholders, values)

    @property
    def is_positional(self) -> bool:
        return "%s" in self.placeholders

    def holds_plain_values(self, parsed: int) -> bool:
        """Whether each placeholder was parsed as a value, and stands for nothing more."""
        if parsed != len(self.values) or any(isinstance(value, AsIs) for value in self.values):
            return False
        # A tuple is a list only after IN. A subscript or field needs brackets that printing drops.
        lists = {int(number) - 1 for number in _LIST.findall(self.text)}
        tuples = {number for number, value in enumerate(self.values) if isinstance(value, tuple)}
        return tuples <= lists and not _SUBSCRIPTED.search(self.text)

    def restore(self, text: str) -> str:
        """Put the caller's placeholders back, so that the caller's values fit as they are."""
        restored, order = self._substitute(text, self.placeholders)
        if self.is_positional and order != list(range(len(self.values))):
            raise Unchanged("reordering would move its positional parameters; named ones can move")
        return restored

    def with_values(self, text: str) -> tuple[str, dict[str, Any] | None]:
        """Return psycopg2's arguments for any text that was made from this statement."""
        names = [f"%({number})s" for number in range(len(self.values))]
        values = {str(number): value for number, value in enumerate(self.values)}
        return self._substitute(text, names)[0], values or None

    def _substitute(self, text: str, placeholders: list[str]) -> tuple[str, list[int]]:
        if not self.values:
            return text, []
        pieces, order, done = [], [], 0
        found = tokens(text)
        for at, token in enumerate(found):
            if token.name == "PARAM":
                order.append(number := int(text[token.start + 1 : token.end + 1]) - 1)
                first = last = token
                if isinstance(self.values[number], tuple) and found[at - 1].name == "ASCII_40":
                    follows_in = found[at - 2].name == "IN_P" and found[at + 1].name == "ASCII_41"
                    first, last = (found[at - 1], found[at + 1]) if follows_in else (first, last)
                pieces += [text[done : first.start].replace("%", "%%"), placeholders[number]]
                done = last.end + 1
        return "".join([*pieces, text[done:].replace("%", "%%")]), order
