"""An instance file's text, however it was saved."""

from collections.abc import Iterator
from pathlib import Path

from lit_rl.errors import require
from lit_rl.utils.files import open_text

MAX_LINE_CHARACTERS = 100_000_000  # a row of some five million terms
_BLOCK_CHARACTERS = 1 << 20
_ANY_BYTES = "surrogateescape"  # SCIP takes names as bytes, so those that are not UTF-8 stay


def text_blocks(path: Path) -> Iterator[bytes]:
    """Yield the text in blocks of whole lines: unzipped, with no BOM, UTF-16 or CR line ends."""
    with open_text(path, errors=_ANY_BYTES, newline="\n") as file:
        if file.encoding == "utf-16" or _has_cr_line_ends(path):
            file.reconfigure(newline=None)
        while block := file.read(_BLOCK_CHARACTERS):
            rest = file.readline(MAX_LINE_CHARACTERS + 1)
            require(
                len(block.rpartition("\n")[2]) + len(rest.rstrip("\n")) <= MAX_LINE_CHARACTERS,
                f"{path}: a line is longer than {MAX_LINE_CHARACTERS:,} characters",
            )
            yield (block + rest).encode(errors=_ANY_BYTES)


def is_plain_text(path: Path) -> bool:
    """Say whether SCIP reads the same text from the file as `text_blocks` does."""
    with open_text(path) as file:
        return file.encoding == "utf-8" and not _has_cr_line_ends(path)


def _has_cr_line_ends(path: Path) -> bool:
    with open_text(path) as file:
        return b"\r" in file.buffer.readline(_BLOCK_CHARACTERS).rstrip()
