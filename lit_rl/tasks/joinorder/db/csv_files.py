"""Copying a CSV file, as databases and spreadsheets write them, into a table."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

import psycopg2
from psycopg2 import errorcodes, sql

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.db.csv_doubts import DATE_ORDER, Doubts
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.tasks.joinorder.db.csv_header import Column, Layout, read_layout
from lit_rl.tasks.joinorder.db.csv_rows import QUOTED, BadRow, rows
from lit_rl.tasks.joinorder.db.session import cause

_BATCH_ROWS = 1000
_COPY = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT csv, ENCODING 'UTF8', DELIMITER {})")
_END_MARKER = "\\."  # of COPY
_ESCAPE = "a backslash before a quote is ambiguous: set task.csv.escape to \\, or to the quote"
_SWAP_POINT = str.maketrans(",.", ".,")  # so PostgreSQL refuses 1.234, which may mean 1234


def copy(
    cursor: Any, path: Path, table: str, columns: list[Column], stated: CsvFormat, scratch: str
) -> tuple[int, list[str]]:
    """Fill a table, whose name is quoted. Return its count of rows, and what was assumed."""
    faults, clean = [], Path(scratch, "rows.csv")
    # Quotes are doubled, or else escaped by a backslash as in the IMDB files.
    for escape in [stated.escape] if stated.escape or not stated.quote else [stated.quote, "\\"]:
        try:
            layout = read_layout(path, columns, replace(stated, escape=escape))
            if layout is None or not layout.stored:
                return 0, []
            notes = _write_clean_copy(path, layout, stated, clean)
            break
        except BadRow as fault:
            faults.append(fault)
    else:
        raise InputError(str(max(faults, key=lambda fault: fault.line)))
    names = sql.SQL(", ").join(sql.Identifier(column.name) for column in layout.stored)
    command = _COPY.format(sql.SQL(table), names, sql.Literal(layout.form.delimiter))
    try:  # PostgreSQL converts the values
        with clean.open("rb") as file:
            cursor.copy_expert(command, file, 2**16)
    except psycopg2.Error as error:
        raise InputError(f"{path}: {_explained(error, layout)}") from None
    return cursor.rowcount, layout.notes + notes


def _write_clean_copy(path: Path, layout: Layout, stated: CsvFormat, target: Path) -> list[str]:
    """COPY alone would join rows at a stray quote, and stop at a line `\\.`. Return the notes."""
    doubts, stored = Doubts(path, layout.stored, stated), _stored_rows(path, layout)
    with target.open("w", encoding="utf-8", newline="") as file:
        while batch := list(islice(stored, _BATCH_ROWS)):
            doubts.see(batch)
            file.writelines(_for_copy(row, layout) for row in batch)
    doubts.require_none(layout.form.delimiter)
    is_guessed = stated.escape is None and layout.form.escape == stated.quote
    if is_guessed and doubts.may_escape_quotes:  # read as doubled, such a quote may join rows
        other = _stored_rows(path, layout._replace(form=replace(layout.form, escape="\\")))
        with suppress(BadRow):
            require(sum(1 for _ in other) == doubts.count, f"{path}: {_ESCAPE}")
    if is_guessed and doubts.ends_in_backslash:
        return ["a backslash at the end of a value is taken as text (task.csv.escape)"]
    return []


def _stored_rows(path: Path, layout: Layout) -> Iterator[list[str]]:
    width, is_kept = len(layout.fields), [column in layout.stored for column in layout.fields]
    is_required = any(column.is_required for column in layout.stored)
    keeps_all = all(is_kept)
    for number, row in rows(path, layout.form, layout.skip, layout.is_spaced):
        row = row or [""]
        if len(row) == 1 < width and row[0].strip() in ("", _END_MARKER):
            continue
        if len(row) < width or any(row[width:]):  # a spreadsheet may add empty columns
            wanted = f"{width} fields split by {layout.form.delimiter!r} (task.csv.delimiter)"
            text = str(layout.form.delimiter).join(row).replace(QUOTED, "")[:80]
            amount = "fewer" if len(row) < width else "more"
            raise BadRow(path, number, f"it has {amount} than {wanted}: {text!r}")
        row = row[:width] if keeps_all else list(compress(row, is_kept))
        is_empty = row.count(layout.form.null) == len(row)
        if not (is_empty and is_required):  # then it is a spreadsheet's, and no row of the table
            yield row


def _for_copy(row: list[str], layout: Layout) -> str:
    form = layout.form
    line = str(form.delimiter).join(row)
    is_plain = QUOTED not in line and '"' not in line and line != _END_MARKER
    if is_plain and not form.null and form.decimal == ".":
        return f"{line}\n"
    fields = []
    for value, column in zip(row, layout.stored, strict=True):
        text = value.removeprefix(QUOTED).replace('"', '""')
        if form.decimal == "," and column.category == "N":
            text = text.translate(_SWAP_POINT)
        # A file with every field in quotes has "" for a missing number.
        is_null = value == form.null or (not text and column.category != "S")
        fields.append("" if is_null else f'"{text}"')
    return str(form.delimiter).join(fields) + "\n"


def _explained(error: psycopg2.Error, layout: Layout) -> str:
    message = cause(error)[:300]
    if not (place := re.search(r", line (\d+)(, column [^:]+)?", error.diag.context or "")):
        return message
    if message.upper().endswith((r'"\N"', '"NULL"', '"NONE"', '"NA"', '"N/A"')):
        message += "; if that stands for NULL, set task.csv.null_text"
    elif error.pgcode == errorcodes.DATETIME_FIELD_OVERFLOW:
        message += f"; {DATE_ORDER}"
    elif re.search(r'"[-+\d. ]+,[\d.]+"$', message):
        message += "; task.csv.decimal must be the decimal mark, and digits may not be grouped"
    elif place[1] == "1" and not layout.has_header:
        message += "; a header must have the table's names, or task.csv.header=true"
    return f"line {int(place[1]) + layout.skip}{place[2] or ''}: {message}"
