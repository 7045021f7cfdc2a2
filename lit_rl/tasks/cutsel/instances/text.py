"""An instance file's text, however it was saved."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError

MAX_LINE_CHARACTERS = 100_000_000  # a row of some five million terms
UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BLOCK_CHARACTERS = 1 << 20


def text_blocks(path: Path) -> Iterator[bytes]:
    """Yield the text in blocks of whole lines: unzipped, with no BOM, UTF-16 or CR line ends."""
    try:
        start = _start(path)
        is_utf16 = start.startswith(UTF16_BOMS)
        newline = None if is_utf16 or _has_cr_line_ends(start) else "\n"
        # Latin-1 keeps every byte as it is, and SCIP takes names as bytes.
        with io.TextIOWrapper(
            _open(path), "utf-16" if is_utf16 else "latin-1", newline=newline
        ) as file:
            if start.startswith(codecs.BOM_UTF8):
                file.read(len(codecs.BOM_UTF8))
            while block := file.read(_BLOCK_CHARACTERS):
                begun = len(block) - block.rfind("\n") - 1
                rest = file.readline(MAX_LINE_CHARACTERS - begun + 1)
                if begun + len(rest) - rest.endswith("\n") > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}: a line is longer than {MAX_LINE_CHARACTERS:,} characters"
                    )
                yield (block + rest).encode("utf-8" if is_utf16 else "latin-1")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: a truncated or damaged gzip file") from None
    except UnicodeError:
        raise InputError(f"{path}: truncated or damaged UTF-16 text") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def is_plain_text(path: Path) -> bool:
    """Say whether SCIP reads the same text from the file as `text_blocks` does."""
    start = _start(path)
    return not start.startswith((codecs.BOM_UTF8, *UTF16_BOMS)) and not _has_cr_line_ends(start)


def _has_cr_line_ends(first_line: bytes) -> bool:
    return b"\r" in first_line.rstrip()


def _start(path: Path) -> bytes:
    with _open(path) as file:
        return file.readline(_BLOCK_CHARACTERS)


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")
