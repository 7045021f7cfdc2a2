"""The records of a jsonlog, csvlog or stderr log, streamed one at a time."""

import csv
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.server_log.files import (
    CSV_HEAD,
    FORMS,
    MOST_CHARACTERS,
    lines_of,
    stderr_head,
)

DAMAGED = "records that are cut off, damaged or too long"
STRAY = "lines that start neither a record nor with a tab, as after a copy or from another program"
_PROCESS = re.compile(r"\[(\d+)\]")
# What stands before the server's tab, as a collector shows it, or before syslog's later chunks.
_BEFORE_CONTINUATION = re.compile(r"(.{3,300}?)(?:\t|#011|(?<=:) {4}|\[\d+-(?!1\])\d+\])")
_MOST_INTERLEAVED = 8  # records between a message and its DETAIL
_COLLECTED = (
    "syslog, journald, Docker or Kubernetes has put its own prefix before each line, so statements "
    "of several lines cannot be read. Give the server's own file, or use `journalctl -o cat`, "
    "`docker compose logs --no-log-prefix`, and no --timestamps"
)


@dataclass(slots=True)
class Record:
    """One message of severity LOG."""

    message: str
    detail: str = ""
    process: str = ""
    application: str = ""
    database: str = ""
    prefix: str = ""  # of stderr, which has no other fields
    may_lack_lines: bool = False


class Unread(NamedTuple):
    """Text that is no record."""

    why: str
    line: int


def records(path: Path, kind: str) -> Iterator[Record | Unread]:
    """Yield each record, and each piece of the file that is none."""
    return {"jsonlog": _from_json, "csvlog": _from_csv, "stderr": _from_stderr}[kind](path)


def _from_json(path: Path) -> Iterator[Record | Unread]:
    for number, line in enumerate(lines_of(path), 1):
        try:
            if line.strip() and (entry := json.loads(line))["error_severity"] == "LOG":
                keys = "message", "detail", "pid", "application_name", "dbname"
                message, detail, process, application, database = (
                    str(entry.get(key, "")) for key in keys
                )
                yield Record(message, detail, process, application, database)
        except (ValueError, LookupError, TypeError, RecursionError):
            yield Unread(DAMAGED, number)


def _grouped(path: Path, starts: Callable[[str], object]) -> Iterator[tuple[int, str | None]]:
    """Join each record's lines, with the first one's number. None lacks its head or its end."""
    parts: list[str] = []
    first, size, is_whole = 1, 0, False
    for number, line in enumerate(lines_of(path), 1):
        if starts(line):
            if size:
                yield first, "".join(parts) if is_whole else None
            parts, first, size, is_whole = [], number, 0, True
        size += len(line)
        is_whole = is_whole and line.endswith("\n") and size <= MOST_CHARACTERS
        if is_whole:
            parts.append(line)
    if size:
        yield first, "".join(parts) if is_whole else None


def _from_csv(path: Path) -> Iterator[Record | Unread]:
    """Records are found by their timestamps, so that an open quote spoils only its own."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))
    for number, text in _grouped(path, CSV_HEAD.match):
        try:
            fields = next(csv.reader([(text or "").rstrip()], strict=True), [])
        except csv.Error:
            fields = []
        if len(fields) < 23:
            yield Unread(DAMAGED, number)
        elif fields[11] == "LOG":
            yield Record(fields[13], fields[14], fields[3], fields[22], fields[2])


def _from_stderr(path: Path) -> Iterator[Record | Unread]:
    """Nothing marks a record's end here, so only the next record shows that one is whole."""
    recent: deque[Record] = deque()  # one of another severity has no message
    latest, spans_lines = Record(""), False
    for number, text in _grouped(path, lambda line: line[0] != "\t"):
        if text is not None and text.isspace():
            continue
        line = (text or "").partition("\n")[0]
        head = stderr_head(line)
        if "#012#011" in line or (not head and _continues(line, latest.prefix)):
            raise InputError(f"task.queries: {path}: line {number}: {_COLLECTED}. {FORMS}")
        if text is None or head is None:
            latest.may_lack_lines = True
            yield Unread(DAMAGED if text is None else STRAY, number)
            continue
        prefix, body = line[: head.start()], text[head.end() : -1].replace("\n\t", "\n")
        process = found[1] if (found := _PROCESS.search(prefix)) else ""
        latest = Record(body if head[1] == "LOG" else "", process=process, prefix=prefix)
        spans_lines |= "\n" in latest.message
        if head[1] == "DETAIL" and recent:
            next((r for r in reversed(recent) if r.process == process), recent[-1]).detail = body
            continue
        recent.append(latest)
        if len(recent) > _MOST_INTERLEAVED and (oldest := recent.popleft()).message:
            yield oldest
    latest.may_lack_lines |= spans_lines  # the file may have been cut between two lines
    yield from (record for record in recent if record.message)


def _continues(line: str, prefix: str) -> bool:
    """Whether a line starts as the record before it does, but for digits, and then continues it."""
    if not (before := _BEFORE_CONTINUATION.match(line)):
        return False
    return re.sub(r"\d+", "0", prefix).startswith(re.sub(r"\d+", "0", before[1]))
