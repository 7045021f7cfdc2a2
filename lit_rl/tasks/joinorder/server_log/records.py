"""The records of a jsonlog, csvlog or stderr log, streamed one at a time."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from lit_rl.errors import InputError

MOST_CHARACTERS = 4_000_000  # of one record
_SNIFFED = 200_000  # characters
_SEVERITY = "LOG|DETAIL|ERROR|STATEMENT|FATAL|PANIC|WARNING|NOTICE|INFO|HINT|CONTEXT|QUERY|LOCATION"
# Whatever `log_line_prefix` is, two spaces follow the severity. A verbose log adds an SQLSTATE.
_STDERR_HEAD = re.compile(rf"(?:{_SEVERITY}|DEBUG\d?):  (?:00000: )?")
_CSV_HEAD = re.compile(r'\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} [^ ,]+,[",]')
_PROCESS = re.compile(r"\[(\d+)\]")
_FORMATS = {
    "jsonlog": re.compile(r'^\{"timestamp":.*"error_severity":', re.MULTILINE),
    "csvlog": re.compile(rf"^{_CSV_HEAD.pattern}", re.MULTILINE),
    "stderr": re.compile(rf"^(?!--)[^\n]{{0,500}}?(?:{_SEVERITY}):  \S", re.MULTILINE),
}
_STATISTICS = re.compile(r"(?is)(?=.*\bquery\b).*\b(calls|queryid|(total|mean)_(exec_)?time)\b")
NO_VALUES = (
    "pg_stat_statements keeps no values, and plans cannot be timed without them. Give the "
    "server's log instead, written with log_min_duration_statement = 50ms"
)


class Record(NamedTuple):
    """One message of severity LOG."""

    message: str
    detail: str = ""
    process: str = ""
    application: str = ""


def format_of(path: Path) -> str | None:
    """Name the kind of log that a file is, by its content."""
    with _opened(path) as file:
        head = "".join(_first_lines(file))
    found = [(at.start(), name) for name, kind in _FORMATS.items() if (at := kind.search(head))]
    if not found and _is_statistics(head):
        raise InputError(f"task.queries: {path} is an export of pg_stat_statements. {NO_VALUES}")
    return min(found, key=lambda one: one[0])[1] if found else None


def records(path: Path, kind: str) -> Iterator[Record | None]:
    """Yield each record, or None for one that is cut off, damaged or too long."""
    read = {"jsonlog": _from_json, "csvlog": _from_csv, "stderr": _from_stderr}[kind]
    with _opened(path) as file:
        yield from read(_lines(file))


def _is_statistics(head: str) -> bool:
    """A header of CSV or psql, or the keys of JSON or of psql's expanded display."""
    start = head.lstrip()
    if re.match(r"(?i)(select|with|values|table)\b|--|/\*|\(", start):
        return False
    is_keyed = start.startswith(("[", "{", "-[ RECORD"))
    return bool(_STATISTICS.match(start[:5000] if is_keyed else start.partition("\n")[0][:5000]))


@contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            encoding = "utf-16" if is_wide else "utf-8-sig"
            yield io.TextIOWrapper(stream, encoding, errors="replace", newline="\n")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"task.queries: {path}: {getattr(error, 'strerror', 0) or error}"
        ) from None


def _first_lines(file: IO[str]) -> Iterator[str]:
    left = _SNIFFED
    for line in _lines(file):
        yield line[:left]
        if (left := left - len(line) - 1) <= 0:
            return


def _lines(file: IO[str]) -> Iterator[str]:
    """Yield each line. One that is cut off, or too long, has no line end."""
    is_windows = None
    try:
        while line := file.readline(MOST_CHARACTERS):
            if is_windows is None:  # elsewhere, a carriage return is part of a statement
                is_windows = line.endswith("\r\n")
            yield f"{line[:-2]}\n" if is_windows and line.endswith("\r\n") else line
            while line and not line.endswith("\n"):
                line = file.readline(MOST_CHARACTERS)
    except EOFError:  # of a gzip stream that is cut off
        yield "\t"


def _from_json(lines: Iterator[str]) -> Iterator[Record | None]:
    for line in filter(str.strip, lines):
        try:
            entry = json.loads(line)
            if entry["error_severity"] == "LOG":
                keys = "message", "detail", "pid", "application_name"
                yield Record(*(str(entry.get(key, "")) for key in keys))
        except (ValueError, LookupError, TypeError, RecursionError):
            yield None


def _grouped(lines: Iterator[str], kind: str) -> Iterator[str | None]:
    """Join the lines of each record. One that lacks its head or its end is None."""
    parts: list[str] = []
    size, is_whole = 0, False
    for line in lines:
        starts = _CSV_HEAD.match(line) if kind == "csvlog" else not line.startswith("\t")
        if starts:
            if size:
                yield "".join(parts) if is_whole else None
            parts, size, is_whole = [], 0, True
        size += len(line)
        is_whole = is_whole and line.endswith("\n") and size <= MOST_CHARACTERS
        if is_whole:
            parts.append(line)
    if size:
        yield "".join(parts) if is_whole else None


def _from_csv(lines: Iterator[str]) -> Iterator[Record | None]:
    """Records are found by their timestamps, so that an open quote spoils only its own."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    for text in _grouped(lines, "csvlog"):
        try:
            fields = next(csv.reader([(text or "").rstrip()], strict=True), [])
        except csv.Error:
            fields = []
        if len(fields) < 23:
            yield None
        elif fields[11] == "LOG":
            yield Record(fields[13], fields[14], fields[3], fields[22])


def _from_stderr(lines: Iterator[str]) -> Iterator[Record | None]:
    """A message's DETAIL is written with it, so no other process's line comes between."""
    pending = None
    for text in _grouped(lines, "stderr"):
        head = _STDERR_HEAD.search(text or "", 0, 1000)
        body = text[head.end() : -1].replace("\n\t", "\n") if text and head else ""
        if pending and head and head[0].startswith("DETAIL"):
            pending = pending._replace(detail=body)
            continue
        if pending:
            yield pending
        pending = None
        if text is None:
            yield None
        elif head and head[0].startswith("LOG"):
            process = _PROCESS.search(text, 0, head.start())
            pending = Record(body, process=process[1] if process else "")
    if pending:
        yield pending
