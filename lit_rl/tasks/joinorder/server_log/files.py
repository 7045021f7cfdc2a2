"""Which files are logs, of what format, and why the others cannot be read."""

import re
from collections.abc import Iterator
from pathlib import Path

from lit_rl.errors import InputError
from lit_rl.utils.files import open_text, visible_files
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
MOST_CHARACTERS = 4_000_000  # of one record
FORMS = (
    "A log is read as the server writes it: stderr, csvlog or jsonlog, plain or gzipped, in "
    "English (lc_messages = 'C'), with log_min_duration_statement set, such as to 50ms"
)
NO_VALUES = (
    "pg_stat_statements keeps no values, and plans cannot be timed without them. Give the "
    "server's log instead, written with log_min_duration_statement = 50ms"
)
CSV_HEAD = re.compile(r'\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} [^ ,]+,[",]')
_SEVERITY = "LOG|DETAIL|ERROR|STATEMENT|FATAL|PANIC|WARNING|NOTICE|INFO|HINT|CONTEXT|QUERY|LOCATION"
# Whatever `log_line_prefix` is, two spaces follow the severity. A verbose log adds an SQLSTATE.
_STDERR_HEAD = re.compile(rf"({_SEVERITY}|DEBUG\d?):[ \xa0]{{2}}(?:00000: )?")
_JSON_HEAD = re.compile(r'\{"timestamp":.*"error_severity":')
_SNIFFED = 200_000  # characters
_PREFERRED_TO = {"jsonlog": (), "csvlog": ("jsonlog",), "stderr": ("jsonlog", "csvlog")}
_ARCHIVES = {
    "bzip2": b"BZh",
    "xz": b"\xfd7zXZ",
    "zstd": b"\x28\xb5\x2f\xfd",
    "lz4": b"\x04\x22\x4d\x18",
    "zip": b"PK\x03\x04",
}
_SQL = re.compile(r"(?i)\s*(?:(?:select|with|values|table)\b|--|/\*|\()")
_STATISTICS = re.compile(r"(?is)(?=.*\bquery\b).*\b(calls|queryid|(total|mean)_(exec_)?time)\b")
_OTHER_FORMS = {
    r'\A\s*(\[\s*)?\{\s*"': (
        "is JSON, but not jsonlog: Cloud SQL, Azure, Supabase, CloudNativePG and Docker wrap the "
        "server's messages in JSON of their own"
    ),
    r"\b(duration:\s+\d|statement:\s)": (
        "holds the server's messages in another layout, as a host's export or a copy leaves them"
    ),
    r":  [^:\n]{1,40}: \d+\.\d{3} ": "is a log in another language than English",
    r"\x00": "is not UTF-8 text",
}


class _OtherForm(InputError):
    """A file is neither SQL nor a log that can be read. The message says what it is."""


def log_files(source: Path) -> list[tuple[Path, str]]:
    """Return the logs that a file or folder holds, with their formats. SQL files come first."""
    files = list(filter(Path.is_file, visible_files(source))) if source.is_dir() else [source]
    if not source.exists() or any(path.suffix.lower() == ".sql" for path in files):
        return []
    kinds, faults = {}, {}
    for path in files:
        try:
            kinds[path] = _format_of(path)
        except _OtherForm as error:
            faults[path] = str(error)
    logs = [(path, kind) for path, kind in kinds.items() if kind]
    for path in files:
        if path in faults and not logs:
            raise InputError(f"task.queries: {path} {faults[path]}. {FORMS}")
        if logs and not kinds.get(path) and path.stat().st_size:
            log.warning(f"task.queries: {path} is left out: it {faults.get(path, 'is no log')}.")
    # A server with several destinations writes each record to NAME.log, NAME.csv and NAME.json.
    written = {(_rotation(path), kind) for path, kind in logs}
    return [
        (path, kind)
        for path, kind in logs
        if not any((_rotation(path), better) in written for better in _PREFERRED_TO[kind])
    ]


def stderr_head(line: str) -> re.Match[str] | None:
    """Find the severity that ends a record's prefix, unless it lies in a field of JSON or CSV."""
    head = _STDERR_HEAD.search(line, 0, 1000)
    return head if head and line.count('"', 0, head.start()) % 2 == 0 else None


def lines_of(path: Path) -> Iterator[str]:
    """Yield each line. One that is cut off, or too long, has no line end."""
    is_windows = None
    with open_text(path, errors="replace", newline="\n") as file:
        for name, magic in _ARCHIVES.items():
            if file.buffer.peek(len(magic)).startswith(magic):
                raise _OtherForm(f"is compressed by {name}: unpack it")
        try:
            while line := file.readline(MOST_CHARACTERS):
                if is_windows is None:  # elsewhere, a carriage return is part of a statement
                    is_windows = line.endswith("\r\n")
                yield f"{line[:-2]}\n" if is_windows and line.endswith("\r\n") else line
                while line and not line.endswith("\n"):
                    line = file.readline(MOST_CHARACTERS)
        except EOFError:  # of a gzip stream that is cut off
            yield "\t"


def _format_of(path: Path) -> str | None:
    """Name the kind of log that a file is, by its content. Return None for what may be SQL."""
    lines, left = [], _SNIFFED
    for line in lines_of(path):
        if _JSON_HEAD.match(line):
            return "jsonlog"
        if stderr_head(line) and not line.startswith(("--", "\t")):
            return "stderr"  # first, since a prefix with commas starts as csvlog does
        if CSV_HEAD.match(line):
            return "csvlog"
        lines.append(line[:left])
        if (left := left - len(line)) <= 0:
            break
    if _SQL.match(start := "".join(lines)):
        return None
    if _is_statistics(start.lstrip()):
        raise _OtherForm(f"is an export of pg_stat_statements. {NO_VALUES}")
    for pattern, form in _OTHER_FORMS.items():
        if re.search(pattern, start):
            raise _OtherForm(form)
    return None


def _is_statistics(start: str) -> bool:
    """A header of CSV or psql, or the keys of JSON or of psql's expanded display."""
    names = start if start.startswith(("[", "{", "-[ RECORD")) else start.partition("\n")[0]
    return "duration: " not in names and bool(_STATISTICS.match(names[:5000]))


def _rotation(path: Path) -> Path:
    return path.with_name(re.sub(r"(\.(log|csv|json))?(\.gz)?$", "", path.name))
