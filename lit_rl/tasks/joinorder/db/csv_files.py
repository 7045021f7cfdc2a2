"""Copying a CSV file, as databases and spreadsheets write them, into a table."""

import re
from contextlib import closing
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import psycopg2
from psycopg2 import errorcodes, sql

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.tasks.joinorder.db.csv_header import Column, header_columns, positional_columns
from lit_rl.tasks.joinorder.db.csv_reader import CsvReader, literal
from lit_rl.tasks.joinorder.db.session import cause

# A second number above 12 is a day, so the file has PostgreSQL's default order.
_DATES = r"""
SELECT min(value) FILTER (first <= 12 AND (first <> second OR length(year) = 2)), max(second) > 12
FROM (
  SELECT value, parts.a::int AS first, parts.b::int AS second, parts.c AS year FROM (
    SELECT value, regexp_extract(
      value, '^\s*(\d\d?)[-./ ]+(\d\d?)[-./ ]+(\d\d\d\d|\d\d)(?:\D|$)', ['a', 'b', 'c']) AS parts
    FROM (SELECT unnest(regexp_split_to_array(field, '[{{\[(,"]')) AS value  -- of an array or range
      FROM (SELECT unnest([{}]) AS field FROM file)))
  WHERE parts.a <> '')
"""
_BACKSLASHES = r"""
SELECT bool_or(ends_with(value, '\')), bool_or(regexp_matches(value, '\\[tnr\\]'))
FROM (SELECT unnest([{}]) AS value FROM file)
"""
_DATE_ORDER = "set task.csv.date_order to dmy, mdy or ymd"


class Copied(NamedTuple):
    """What a file gave."""

    rows: int
    notes: list[str]  # what was assumed of it


class _FileStructure(NamedTuple):
    fields: dict[str, Column]  # those to be stored, by their names in DuckDB's view
    skip: int  # lines above the rows
    has_header: bool
    notes: list[str]


def copy(
    cursor: Any, path: Path, table: str, columns: list[Column], stated: CsvFormat, scratch: Path
) -> Copied:
    """Fill a table, whose name is quoted as SQL needs. PostgreSQL converts the values."""
    try:
        with closing(CsvReader(path, stated, scratch)) as reader:
            if not reader.start.line or not (structure := _open(reader, path, columns, stated)):
                return Copied(0, [])
            fields = structure.fields
            _require_clear_dates(reader.duck, path, fields, stated)
            if stated.header is None:
                _require_no_stray_header(reader.duck, path, fields)
            notes = structure.notes + _notes(fields, columns, structure.has_header, stated)
            if stated.null_text is None:
                _require_clear_nulls(reader, path, fields)
            notes += _require_clear_text(reader, path, fields, stated)
            _export(reader.duck, fields, scratch / "rows.csv")
    except duckdb.Error as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    try:
        with (scratch / "rows.csv").open("rb") as file:
            cursor.copy_expert(_command(table, list(fields.values())), file, 2**16)
    except psycopg2.Error as error:
        raise InputError(
            f"{path}: {_explained(error, structure.skip, structure.has_header)}"
        ) from None
    return Copied(cursor.rowcount, notes)


def _open(
    reader: CsvReader, path: Path, columns: list[Column], stated: CsvFormat
) -> _FileStructure | None:
    """Match the file's fields to the columns. Return None if it has nothing to store."""
    delimiter, first = reader.first_fields()
    skip = 0 if reader.start.delimiter is None else 1
    try:
        named = header_columns(first, columns, stated.header)
    except InputError as error:
        raise InputError(f"{path}: line {skip + reader.start.blank_lines + 1}: {error}") from None
    if has_header := bool(named or stated.header):
        skip += reader.start.blank_lines + 1
    notes = [f"{first[n][:80]!r} is left out" for n, column in enumerate(named) if column is None]
    if is_spaced := len(named) > 1 and reader.start.line.count(f"{delimiter} ") == len(named) - 1:
        notes.append(f"a space after {delimiter!r} is dropped, as in its header")
    found = named or positional_columns(len(first), columns)
    fields = {f"c{n}": c for n, c in enumerate(found) if c is not None and not c.is_generated}
    has_rows = reader.open_rows(len(found), delimiter if named else None, skip, is_spaced)
    # Another split changes the first and the last field, which only text would not refuse.
    has_text_ends = all(column and column.category == "S" for column in (*found[:1], *found[-1:]))
    if has_rows and not named and len(found) > 1 and has_text_ends:
        marks = reader.fitting_delimiters(len(found))
        remedy = f"set task.csv.delimiter to {' or '.join(map(repr, marks))}"
        require(len(marks) < 2, f"{path}: its delimiter is ambiguous: {remedy}")
    return _FileStructure(fields, skip, has_header, notes) if has_rows and fields else None


def _require_clear_dates(
    duck: Any, path: Path, fields: dict[str, Column], stated: CsvFormat
) -> None:
    dates = [field for field, column in fields.items() if column.category == "D"]
    if dates and stated.date_order is None:
        unclear, is_month_first = duck.sql(_DATES.format(", ".join(dates))).fetchall()[0]
        is_clear = unclear is None or is_month_first
        require(is_clear, f"{path}: a date such as {unclear!r} is ambiguous: {_DATE_ORDER}")


def _require_no_stray_header(duck: Any, path: Path, fields: dict[str, Column]) -> None:
    """Below a title, or where files were joined. A column of another type than text refuses it."""
    if len(fields) < 2 or any(column.category != "S" for column in fields.values()):
        return
    names = ", ".join(literal(column.name.lower()) for column in fields.values())
    are_names = " AND ".join(f"lower(trim({field}, ' \ufeff')) IN ({names})" for field in fields)
    differ = f"list_unique([{', '.join(fields)}]) = {len(fields)}"
    query = f"SELECT {', '.join(fields)} FROM file WHERE {are_names} AND {differ} LIMIT 1"
    for row in duck.sql(query).fetchall():
        raise InputError(
            f"{path}: the header {','.join(row)[:80]!r} stands among its rows: only the first "
            "line may be one; if it is a row, set task.csv.header to true or false"
        )


def _require_clear_nulls(reader: CsvReader, path: Path, fields: dict[str, Column]) -> None:
    """Another format's NULL would pass for text, in a column that may hold either."""
    texts = [name for name, one in fields.items() if one.category == "S" and not one.is_required]
    if not texts:
        return
    # A missing number or date shows that the file writes NULL as an empty field.
    others = " OR ".join(f"{name} IS NULL" for name, one in fields.items() if one.category != "S")
    words = [r"\N", "NULL"]
    tests = [f"({others or 'false'}) AND coalesce({', '.join(fields)}) IS NOT NULL"]
    tests += [f"{literal(word)} IN ({', '.join(texts)})" for word in words]
    totals = ", ".join(f"bool_or({test})" for test in tests)
    [(is_clear, *found)] = reader.duck.sql(f"SELECT {totals} FROM file").fetchall()
    mark = re.escape(reader.delimiter or ",")
    for word in () if is_clear else compress(words, found):
        require(
            not reader.holds(f"(^|{mark}){re.escape(word)}({mark}|$)".encode()),
            f"{path}: {word} is ambiguous: set task.csv.null_text to it, or to '' if it is text",
        )


def _require_clear_text(
    reader: CsvReader, path: Path, fields: dict[str, Column], stated: CsvFormat
) -> list[str]:
    """No type refuses another format's escapes in a column of text. Return the notes."""
    if not (texts := [field for field, column in fields.items() if column.category == "S"]):
        return []
    query = _BACKSLASHES.format(", ".join(texts))
    [(ends_in_backslash, has_escapes)] = reader.duck.sql(query).fetchall()
    may_be_copy = has_escapes and reader.delimiter == "\t" and stated.escape is None
    require(
        not may_be_copy or reader.holds(b'(^|\t)"'),  # that format quotes no field
        f"{path}: a backslash as in \\t is ambiguous. If this is COPY's text format, export it "
        "with FORMAT csv; if backslashes are plain text, set task.csv.escape to the quote",
    )
    if ends_in_backslash and stated.escape is None and reader.escape == stated.quote:
        return ["a backslash at the end of a value is taken as text (task.csv.escape)"]
    return []


def _notes(
    fields: dict[str, Column], columns: list[Column], has_header: bool, stated: CsvFormat
) -> list[str]:
    """Say what was assumed where no type would refuse a wrong guess."""
    notes = []
    texts = [field for field, column in fields.items() if column.category == "S"]
    if not has_header and stated.header is None and len(texts) == len(fields):
        notes.append("its first line is taken as a row (task.csv.header)")
    if missing := [c.name for c in columns if not c.is_generated and c not in fields.values()]:
        notes.append(f"it has no {', '.join(missing)}")
    return notes


def _export(duck: Any, fields: dict[str, Column], target: Path) -> None:
    """Quote every value, or COPY would take a line with `\\.` for the end of the data."""
    names, query = ", ".join(fields), "FROM file"
    if any(column.is_required for column in fields.values()):  # so an empty row is a spreadsheet's
        query += f" WHERE coalesce({names}) IS NOT NULL"
    options = "FORMAT csv, HEADER false, FORCE_QUOTE *"
    duck.execute(f"COPY (SELECT {names} {query}) TO {literal(str(target))} ({options})")


def _command(table: str, columns: list[Column]) -> sql.Composed:
    options: sql.Composable = sql.SQL("FORMAT csv, ENCODING 'UTF8'")
    # A file with every field in quotes has "" for a missing number.
    if others := [column for column in columns if column.category != "S"]:
        options += sql.SQL(", FORCE_NULL ({})").format(_listed(others))
    return sql.SQL("COPY {} ({}) FROM STDIN ({})").format(sql.SQL(table), _listed(columns), options)


def _listed(columns: list[Column]) -> sql.Composed:
    return sql.SQL(", ").join(sql.Identifier(column.name) for column in columns)


def _explained(error: psycopg2.Error, skip: int, has_header: bool) -> str:
    message = cause(error)[:300]
    if not (place := re.search(r", line (\d+)(, column [^:]+)?", error.diag.context or "")):
        return message
    if message.upper().endswith((r'"\N"', '"NULL"', '"NONE"', '"NA"', '"N/A"')):
        message += "; if that stands for NULL, set task.csv.null_text"
    elif error.pgcode == errorcodes.DATETIME_FIELD_OVERFLOW:
        message += f"; {_DATE_ORDER}"
    elif place[1] == "1" and not has_header:
        message += "; a header must have the table's names, or task.csv.header=true"
    return f"line {int(place[1]) + skip}{place[2] or ''}: {message}"
