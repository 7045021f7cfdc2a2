"""What the top of a CSV file shows: its delimiter, and which columns its fields are."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.tasks.joinorder.db.csv_rows import QUOTED, lines, rows

_NUMBER = re.compile(r"\s*[+-]?\d[\d.,:/ -]*")  # or a date
_ANY_NUMBER = re.compile(r"(?i)[-+$]*(\.?\d[\d.,:/ _-]*(e[-+]?\d+)?|nan|inf|infinity)")
_EXCELS_DELIMITER = re.compile(r'"?sep=([!-~\t])"?[,;]*\r?\n?')
_MARKS = ",;|\t"
_SAMPLED_LINES = 2000


class Column(NamedTuple):
    """A column of a table that is to be filled."""

    name: str
    category: str  # pg_type.typcategory: S for strings; but D for any type that holds dates
    is_generated: bool
    is_required: bool


class Layout(NamedTuple):
    """Where a file has its values."""

    form: CsvFormat  # with the delimiter
    skip: int  # lines above the rows
    has_header: bool
    is_spaced: bool  # after each delimiter
    fields: Sequence[Column | None]
    stored: list[Column]  # those of them that are not generated
    notes: list[str]  # what was assumed


def read_layout(path: Path, columns: list[Column], form: CsvFormat) -> Layout | None:
    """Match a file's fields to a table's columns. Return None if it is blank."""
    by_excel = _EXCELS_DELIMITER.fullmatch(next(lines(path, form), ""))
    skip = 1 if by_excel else 0
    filled = (n for n, line in enumerate(lines(path, form)) if n >= skip and line.strip(" \r\n"))
    if (first := next(filled, None)) is None:
        return None
    sample = "".join(islice(lines(path, form), first, first + _SAMPLED_LINES))
    quote = re.escape(form.quote or QUOTED)
    top = re.findall(r"[^\r\n ][^\r\n]*", re.sub(f"{quote}[^{quote}]*{quote}", QUOTED, sample))
    by_name = "\t" if ".tsv" in map(str.lower, path.suffixes) else None
    delimiter = by_excel[1] if by_excel else form.delimiter or by_name
    if len(columns) == 1 and form.header is not False:
        delimiter = delimiter or _delimiter_of_header(sample, columns[0], form)
    form = replace(form, delimiter=delimiter or _delimiter(path, top, columns, form.null))
    names = [name.removeprefix(QUOTED) for name in next(rows(path, form, first, trims=True))[1]]
    try:
        named = _header_columns(names, columns, form.header)
    except InputError as error:
        raise InputError(f"{path}: line {first + 1}: {error}") from None
    has_header, fields = bool(named or form.header), named or _by_position(len(names), columns)
    stored = [column for column in fields if column and not column.is_generated]
    notes = [f"{names[n][:80]!r} is left out" for n, column in enumerate(named) if column is None]
    spaced = f"{form.delimiter} "
    has_spaced_header = len(named) > 1 and top[0].count(spaced) == len(named) - 1
    text = "\n".join(line.removesuffix(spaced[0]) for line in top)
    has_spaced_rows = spaced + QUOTED in text and text.count(spaced) == text.count(spaced[0])
    if is_spaced := has_spaced_header or has_spaced_rows:
        notes.append(f"spaces after {form.delimiter!r} are dropped")
    if not has_header and form.header is None and all(c.category == "S" for c in stored):
        notes.append("its first line is taken as a row (task.csv.header)")  # no type would object
    if missing := [c.name for c in columns if not c.is_generated and c not in stored]:
        notes.append(f"it has no {', '.join(missing)}")
    skip = first + 1 if has_header else skip
    return Layout(form, skip, has_header, is_spaced, fields, stored, notes)


def _delimiter_of_header(sample: str, column: Column, form: CsvFormat) -> str | None:
    """With one column, a mark is text unless it stands beside the column's name."""
    line = sample.splitlines()[0].replace(form.quote, "")
    for mark in (mark for mark in _MARKS if mark in line):
        if form.header or _loosely(column.name) in map(_loosely, line.split(mark)):
            return mark
    return None


def _delimiter(path: Path, top: list[str], columns: list[Column], null: str) -> str:
    """Return the one that splits the lines as the table needs, or else the commonest."""
    marks = [mark for mark in _MARKS if mark in top[0] and len(columns) > 1]
    fitting = [mark for mark in marks if _fits(top[0].split(mark), columns, null)]
    wide = [mark for mark in marks if all(_has_width(one.split(mark), columns) for one in top)]
    left = [mark for mark in fitting if all(_fits(one.split(mark), columns, null) for one in top)]
    fitting = left or fitting or wide  # a later line may rule some out
    remedy = f"set task.csv.delimiter to {' or '.join(map(repr, fitting))}"
    require(len(fitting) < 2, f"{path}: its delimiter is ambiguous: {remedy}")
    return max(fitting or marks, key=top[0].count, default=",")


def _fits(row: list[str], columns: list[Column], null: str) -> bool:
    pairs = zip(row, _by_position(len(row), columns), strict=False)
    numbers = {text.strip() for text, c in pairs if c.category == "N"} - {"", QUOTED, null}
    return _has_width(row, columns) and all(map(_ANY_NUMBER.fullmatch, numbers))


def _has_width(row: list[str], columns: list[Column]) -> bool:
    width = len(_by_position(len(row), columns))
    return len(row) >= width and not any(row[width:])


def _header_columns(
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


def _by_position(width: int, columns: list[Column]) -> list[Column]:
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
