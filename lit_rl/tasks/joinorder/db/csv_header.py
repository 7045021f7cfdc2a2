"""Which of a table's columns a file's fields are."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lit_rl.errors import InputError

_NUMBER = re.compile(r"\s*[+-]?\d[\d.,:/ -]*")  # or a date


class Column(NamedTuple):
    """A column of a table that is to be filled."""

    name: str
    category: str  # pg_type.typcategory: S for strings; but D for any type that holds dates
    is_generated: bool
    is_required: bool


def header_columns(
    fields: list[str], columns: list[Column], is_header: bool | None
) -> Sequence[Column | None]:
    """Return the column that each field of a first line names, or nothing if they go by position.

    Other names are harmless if every column is there. If not, the line could be a row, or hold
    a misspelt name, so it is refused.
    """
    while fields and not fields[-1].strip():  # a spreadsheet's empty columns
        fields = fields[:-1]
    if is_header is False or not fields:
        return []
    spellings = Counter(_loosely(column.name) for column in columns)
    loose = {_loosely(c.name): c for c in columns if spellings[_loosely(c.name)] == 1}
    exact = {column.name: column for column in columns}
    found = [exact.get(field) or loose.get(_loosely(field)) for field in fields]
    named = [column for column in found if column is not None]
    is_complete = len(columns) > 1 and all(c in named or c.is_generated for c in columns)
    if len(named) == len(fields) or (named and is_complete):
        return found
    if is_header:
        is_clear = all(column in (None, own) for column, own in zip(found, columns, strict=False))
    else:
        is_clear = _is_a_row(fields, len(set(named)), columns)
    if is_clear:
        return []
    names = ", ".join(column.name for column in columns)
    remedy = "" if is_header else "; if the line is a row, set task.csv.header=false"
    raise InputError(
        f"its table has no column {fields[found.index(None)][:80]!r}, only {names}{remedy}"
    )


def positional_columns(width: int, columns: list[Column]) -> list[Column]:
    """`COPY table TO` leaves generated columns out, and `SELECT *` has them."""
    return columns if width == len(columns) else [c for c in columns if not c.is_generated]


def _is_a_row(fields: list[str], named: int, columns: list[Column]) -> bool:
    if any(_NUMBER.fullmatch(field) for field in fields):
        return named <= max(len(fields) / 2, 1)
    # `Code` may stand for `country_code`.
    words = {word for column in columns for word in column.name.casefold().split("_")}
    return not named and not all(len(f) > 1 and _loosely(f) in words for f in fields)


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
