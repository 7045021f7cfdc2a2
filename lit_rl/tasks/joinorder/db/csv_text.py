"""A CSV file's text, unzipped and decoded, in bounded memory."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lit_rl.errors import InputError, require

MAX_ROW_BYTES = 50_000_000
_BLOCK_CHARACTERS = 1 << 20
_START = re.compile(rb'("?sep=(?P<delimiter>[!-~\t])"?[,;]*\n)?(?P<blank>[ \n]*\n)?(?P<line>.*)')


class Start(NamedTuple):
    """The top of a file."""

    delimiter: str | None  # as Excel's `sep=;` line states it
    blank_lines: int  # below that line, if it has one
    line: str  # the first after those


def start(path: Path, encoding: str) -> Start:
    """Read up to the first line that holds fields."""
    found = _START.match(next(blocks(path, encoding), b""))
    assert found is not None  # every part is optional
    delimiter = found["delimiter"] and found["delimiter"].decode()
    return Start(delimiter or None, (found["blank"] or b"").count(b"\n"), found["line"].decode())


def blocks(path: Path, encoding: str, skip: int = 0, keep_ends: bool = False) -> Iterator[bytes]:
    """Yield blocks of whole lines as UTF-8, from line `skip` + 1. They end in LF, or as saved."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    newline, line = "" if keep_ends else None, skip + 1
    not_text = f"not {encoding} text: set task.csv.encoding, as to cp1252 or utf-16"
    try:
        with opener(
            path, "rt", encoding=encoding, errors="surrogateescape", newline=newline
        ) as file:
            for _ in range(skip):
                file.readline(MAX_ROW_BYTES)
            while block := file.read(_BLOCK_CHARACTERS):
                rest = file.readline(MAX_ROW_BYTES + 1)
                too_long = f"{path}: a line is longer than {MAX_ROW_BYTES:,} bytes"
                require(len(rest) <= MAX_ROW_BYTES, too_long)
                text = ((block.removeprefix("\ufeff") if line == 1 else block) + rest).encode()
                require(b"\0" not in text, f"{path}: it holds a NUL, so it is {not_text}")
                line += text.count(b"\n") or 1
                yield text
    except UnicodeEncodeError as error:  # an escaped byte, whose place is known
        line += error.object.count("\n", 0, error.start)
        raise InputError(f"{path}: line {line}: {not_text}") from None
    except UnicodeError:
        raise InputError(f"{path}: {not_text}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: a truncated or damaged gzip file") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
