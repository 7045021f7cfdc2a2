"""What the checks of the three formats share.

SCIP's readers skip what they do not know, cut numbers short, and take any word for a new variable.
So `mps`, `lp` and `cip` each hold a strict grammar, and a file must pass it before SCIP reads it.
"""

import re
import unicodedata
from functools import lru_cache

# What SCIP needs at these offsets of a valid text, to read it as it is meant.
Insertions = tuple[tuple[int, bytes], ...]
DECIMAL = rb"(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+"
_NUMBER = re.compile(rb"[+-]?+(?:%b|(?i:inf(?:inity)?+))" % DECIMAL)
# SCIP ends a line at a NUL, and does not end one, or a comment, at a CR.
_CONTROL = [re.compile(pattern) for pattern in (rb"\0", rb"\r[ \t]*+\S", rb"\v", rb"\f")]


class Misread(Exception):
    """SCIP would not read the text as it is meant, from this offset on."""

    def __init__(self, cause: str, offset: int | None = None) -> None:
        super().__init__(cause)
        self.offset = offset


@lru_cache(4096)  # a model has few different ones
def number(word: bytes) -> float:
    """Return a field's value. Python's `float` alone would also take `nan` and `1_000`."""
    if not _NUMBER.fullmatch(word):
        raise Misread(f"SCIP would misread {shown(word)}: write numbers as 1234.5 or 1.2345e+3")
    return float(word)


def require_plain(text: bytes) -> None:
    """Refuse the control characters at which SCIP and an editor see different lines."""
    text = text.rstrip(b"\0")
    for control in _CONTROL:
        if match := control.search(text):
            cause = "a control character or mixed line ends: save it as plain UTF-8 text"
            raise Misread(cause, match.start())


def shown(text: bytes) -> str:
    """Quote a piece of a file, and name a character in it that only looks like an ASCII one."""
    line = text.strip()[:1000].decode(errors="backslashreplace")
    odd = next((c for c in line if not c.isascii() and not c.isalnum()), None)
    quoted = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in line[:60])
    return f"`{quoted}`" + (f" (with a {unicodedata.name(odd, ascii(odd))})" if odd else "")


def rest_of_line(text: bytes, offset: int) -> str:
    """Quote the text from an offset to the end of its line."""
    return shown(text[offset : offset + 60].partition(b"\n")[0])
