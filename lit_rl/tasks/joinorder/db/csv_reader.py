"""Splitting a CSV file into fields. DuckDB reads the dialect and the rows."""

import csv
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import duckdb

from lit_rl.errors import InputError, require
from lit_rl.tasks.joinorder.db import csv_text
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat

# DuckDB is strict only where all rows end alike, so it reads copies in which they end in LF.
_FIXED: dict[str, Any] = {
    "new_line": r"\n",
    "parallel": False,  # or it guesses where rows start, and may refuse one that spans two buffers
    "header": False,
    "comment": "",
    "skip": 0,
    "hive_partitioning": False,
    "auto_type_candidates": ["VARCHAR"],
    "max_line_size": csv_text.MAX_ROW_BYTES,
    "buffer_size": csv_text.MAX_ROW_BYTES + 1,
}
_BREAKS = "len(string_split(concat(*COLUMNS(*)), chr(10))) - 1"  # within a row's values
_FIRST_REJECT = r"""
SELECT line, error_type, csv_line FROM reject_errors
WHERE NOT regexp_full_match(csv_line, '[ \n]*(\\\.[ \n]*)?')  -- blank, or COPY's end marker
ORDER BY line LIMIT 1
"""
_REJECTS = {"store_rejects": True}
_SNIFFED_LINES = 2000
_BACKSLASH = re.compile(rb'(\\[\\"])|\\')
_QUOTES = "a quote is unclosed, or text follows it (see task.csv.quote and task.csv.escape)"


class CsvReader:
    """Reads one file, through copies in a scratch folder."""

    def __init__(self, path: Path, stated: CsvFormat, scratch: Path) -> None:
        self._path, self._stated, self._copy = path, stated, scratch / "copy.csv"
        self._encoding = stated.encoding or "utf-8"
        self.start = csv_text.start(path, self._encoding)
        by_name = "\t" if ".tsv" in map(str.lower, path.suffixes) else None
        self._delimiter = self.start.delimiter or stated.delimiter or by_name
        config: Any = {"autoinstall_known_extensions": False, "temp_directory": str(scratch)}
        config["threads"] = 1  # with more, DuckDB holds all the rows in memory to keep their order
        self.escape, self.delimiter = stated.escape, self._delimiter  # known once rows are open
        self.duck = duckdb.connect(config=config)
        self.duck.execute("SET enable_progress_bar = false")

    def close(self) -> None:
        """Release DuckDB's threads and memory."""
        self.duck.close()

    def first_fields(self) -> tuple[str, list[str]]:
        """Return the first line's delimiter and fields."""
        line, quote = self.start.line[: csv.field_size_limit()], self._stated.quote
        # Only the delimiter is asked for, so a quote that closes on a later line must not matter.
        self._write([re.sub(r'"[^"]*"?', "x", line).encode(), b"\n"])
        delimiter = self._dialect(self._copy, self._delimiter, quote="")["delim"]
        quoting = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
        options: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True, **quoting}
        return delimiter, next(csv.reader([line], **options))

    def open_rows(self, width: int, delimiter: str | None, skip: int, is_spaced: bool) -> bool:
        """Make the view `file`, of the text columns c0, c1 and so on. Say whether it has rows."""
        self._write(csv_text.blocks(self._path, self._encoding, skip))
        if not self._copy.stat().st_size:
            return False
        columns = {f"c{number}": "VARCHAR" for number in range(width)}
        delimiter = self._delimiter or delimiter or ("," if width == 1 else None)
        options = self._dialect(self._sample(), delimiter, self._stated.quote, columns=columns)
        self.escape = options["escape"]
        options |= {"columns": columns, "auto_detect": False, "allow_quoted_nulls": False}
        options |= {"ignore_errors": True}  # `_check` refuses all that it skips, but blank lines
        if self._check(options, skip):
            self._write(self._with_own_breaks(options, skip))
        self.delimiter = options["delim"]
        null_text, fields = (self._stated.null_text or "").encode(), "*"
        if options["escape"] == "\\":
            # DuckDB would drop a backslash that escapes nothing. It travels as NUL instead.
            with self._copy.open("rb") as file:
                self._write(map(_hide_backslashes, _whole_lines(file)))
            null_text, fields = _hide_backslashes(null_text), r"replace(COLUMNS(*), chr(0), '\')"
        source = self._call("read_csv", options | {"nullstr": null_text.decode()})
        if is_spaced:
            values = [f"regexp_replace(nullif({c}, ' '), '^ ', '') AS {c}" for c in columns]
            source = f"(SELECT c0, {', '.join(values[1:])} FROM {source})"
        self.duck.execute(f"CREATE VIEW file AS SELECT {fields} FROM {source}")
        return True

    def fitting_delimiters(self, width: int) -> list[str]:
        """Return those that would each split the first rows into so many fields."""
        with self._copy.open(encoding="utf-8") as file:
            lines = [re.sub(r'"[^"]*"', "x", one).strip() for one in islice(file, _SNIFFED_LINES)]
        return [
            mark
            for mark in self._delimiter or ",;|\t"
            if all(line.removesuffix(mark).count(mark) == width - 1 for line in lines if line)
        ]

    def holds(self, pattern: bytes) -> bool:
        """Search the rows as they are written, with their quotes."""
        with self._copy.open("rb") as file:
            return any(re.search(pattern, block, re.MULTILINE) for block in _whole_lines(file))

    def _dialect(
        self, sample: Path, delimiter: str | None, quote: str, **options: Any
    ) -> dict[str, Any]:
        """Return the dialect, with what is not stated read from the sample."""
        escape = self._stated.escape if quote else ""
        stated = {"delim": delimiter, "quote": quote, "escape": escape}
        options |= {name: value for name, value in stated.items() if value is not None}
        # No value is NULL here, or DuckDB would object to the type of a column that has no other.
        source = self._call("sniff_csv", options | {"sample_size": -1, "nullstr": "\0"}, sample)
        # It does not say why no dialect fits. `_check` will name the line.
        with suppress(duckdb.InvalidInputException):
            [(delimiter, escape)] = self.duck.sql(
                f"SELECT Delimiter, Escape FROM {source}"
            ).fetchall()
        escape = quote if escape in (None, "(empty)") else escape
        return {"delim": delimiter or ",", "quote": quote, "escape": escape}

    def _sample(self) -> Path:
        """DuckDB takes the escape from the first rows, so start where a backslash may be one."""
        lines = 0
        with self._copy.open("rb") as file:
            for block in _whole_lines(file):
                # Pairs are blanked, since a quote after one ends its value in either dialect.
                if (at := block.replace(b"\\\\", b"  ").find(b'\\"')) < 0:
                    lines += block.count(b"\n")
                    continue
                if lines + block.count(b"\n", 0, at) < _SNIFFED_LINES:
                    break
                with (sample := self._copy.with_suffix(".sample")).open("wb") as rest:
                    rest.write(block[block.rfind(b"\n", 0, at) + 1 :])
                    shutil.copyfileobj(file, rest)
                return sample
        return self._copy

    def _check(self, options: dict[str, Any], skip: int) -> bool:
        """Refuse the first line that is neither a row nor blank. Say if a value spans lines."""
        # DuckDB drops a last row whose quote stays open, in silence. A row of ours shows that.
        size, source = self._copy.stat().st_size, self._call("read_csv", options | _REJECTS)
        with self._copy.open("ab") as file:
            file.write(f"\n\0{options['delim'] * (len(options['columns']) - 1)}\n".encode())
        totals = f"max({_BREAKS}), sum({_BREAKS} + 1), bool_or(c0 = chr(0))"
        [(breaks, lines, is_complete)] = self.duck.sql(f"SELECT {totals} FROM {source}").fetchall()
        os.truncate(self._copy, size)
        for line, kind, text in self.duck.sql(_FIRST_REJECT).fetchall():
            wanted = f"{len(options['columns'])} fields split by {options['delim']!r}"
            cause = {
                "MISSING COLUMNS": f"it has fewer than {wanted}",
                "TOO MANY COLUMNS": f"it has more than {wanted}",
                "LINE SIZE OVER MAXIMUM": f"a row is longer than {csv_text.MAX_ROW_BYTES:,} bytes",
            }.get(kind, _QUOTES)
            raise InputError(f"{self._path}: line {line + skip}: {cause}: {text.strip()[:80]!r}")
        require(is_complete, f"{self._path}: line {(lines or 0) + skip + 1}: {_QUOTES}")
        return bool(breaks)

    def _with_own_breaks(self, options: dict[str, Any], skip: int) -> Iterator[bytes]:
        """Yield the lines again, ending as they did where that is part of a value."""
        blocks = csv_text.blocks(self._path, self._encoding, skip, keep_ends=True)
        lines = (line for block in blocks for line in block.splitlines(keepends=True))
        blank = b"\r\n" if options["delim"] == " " else b" \r\n"
        rows = self.duck.execute(f"SELECT {_BREAKS} FROM {self._call('read_csv', options)}")
        for (breaks,) in iter(rows.fetchone, None):
            line = next(lines)
            while len(options["columns"]) > 1 and line.strip(blank) in (b"", b"\\."):
                line = next(lines)
            for _ in range(breaks):
                yield line
                line = next(lines)
            yield line.rstrip(b"\r\n") + b"\n"

    def _write(self, blocks: Iterable[bytes]) -> None:
        """Replace the copy, from which the blocks may come."""
        with (new := self._copy.with_suffix(".new")).open("wb") as file:
            file.writelines(blocks)
        new.replace(self._copy)

    def _call(self, function: str, options: dict[str, Any], path: Path | None = None) -> str:
        named = ", ".join(
            f"{name} = {literal(value)}" for name, value in (_FIXED | options).items()
        )
        return f"{function}({literal(str(path or self._copy))}, {named})"


def literal(value: Any) -> str:
    """Write a value in DuckDB's SQL. A view takes no parameters."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
    return str(value)


def _whole_lines(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(1 << 20) + file.readline(), b"")


def _hide_backslashes(text: bytes) -> bytes:
    return _BACKSLASH.sub(lambda found: found[1] or b"\0", text)
