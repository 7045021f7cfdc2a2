"""Copying a CSV file, as databases and spreadsheets write them, into a table."""

import csv
import gzip
import re
import tempfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import psycopg2
from psycopg2 import sql

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.db.session import cause

_DELIMITERS = ",;\t|"


class Target(NamedTuple):
    """A table to fill."""

    name: sql.Identifier
    is_text: dict[str, bool]  # for each column, in order


def copy(cursor: Any, path: Path, table: Target) -> None:
    """Try the standard, then the IMDB files' backslashes, then without blank lines."""
    errors = []
    for escape, opened in (('"', _opened), ("\\", _opened), ('"', _tidied)):
        try:
            with opened(path) as file:
                cursor.copy_expert(_command(path, table, escape), file, 2**16)
            return
        except psycopg2.Error as error:
            place = re.search(r"line \d+(, column [^:]+)?", error.diag.context or "")
            errors.append(f"{place[0]}: {cause(error)}" if place else cause(error))
        except (OSError, EOFError, zlib.error, csv.Error) as error:
            errors.append(str(error))
    raise InputError(f"{path}: {errors[0]}")


def _command(path: Path, table: Target, escape: str) -> sql.Composed:
    delimiter, header = _header(path, list(table.is_text))
    columns = header or list(table.is_text)
    options = sql.SQL("FORMAT csv, HEADER {}, DELIMITER {}, ESCAPE {}").format(
        *map(sql.Literal, (bool(header), delimiter, escape))
    )
    # A file with every field in quotes has "" for a missing number.
    if others := [name for name in columns if not table.is_text[name]]:
        options += sql.SQL(", FORCE_NULL ({})").format(_listed(others))
    return sql.SQL("COPY {} ({}) FROM STDIN ({})").format(table.name, _listed(columns), options)


def _listed(names: list[str]) -> sql.Composed:
    return sql.SQL(", ").join(map(sql.Identifier, names))


def _header(path: Path, columns: list[str]) -> tuple[str, list[str]]:
    """Return the delimiter, and the columns that the first line names, if it does."""
    with _opened(path) as file:
        line = file.readline().decode(errors="replace").partition("\r")[0]
    known = {name.lower(): name for name in columns} | {name: name for name in columns}
    for delimiter in _DELIMITERS:
        fields = next(csv.reader([line], delimiter=delimiter), [])
        found = [known.get(field) or known.get(field.strip().lower()) for field in fields]
        named = [name for name in found if name]
        if fields and len(named) == len(fields):
            return delimiter, named
        if len(set(named)) > max(len(fields) / 2, 1):
            stranger = fields[found.index(None)]
            raise InputError(f"{path}: line 1: its table has no column {stranger!r}")
    return ",", []


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
        yield cast(IO[bytes], file)


@contextmanager
def _tidied(path: Path) -> Iterator[IO[bytes]]:
    """COPY takes a blank line for a row, and refuses mixed line ends. Quoted text stays."""
    with _opened(path) as file, tempfile.TemporaryFile() as tidy:
        is_quoted = False
        for line in file:
            is_quoted ^= line.count(b'"') % 2 == 1
            if is_quoted:
                tidy.write(line)
            elif line.strip():
                tidy.write(line.rstrip(b"\r\n") + b"\n")
        tidy.seek(0)
        yield tidy
