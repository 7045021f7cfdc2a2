"""What SCIP's LP, MPS and CIP readers would misread without an error."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from lit_rl.errors import InputError

# The keywords and token boundaries are those of SCIP's reader_lp.c.
_OBJECTIVE = re.compile(rb"m(?:in|ax)(?:imum|imize)?", re.I)
_KEYWORD = re.compile(
    rb"(?<![^\s+\-:<>=\[\]*^])"
    rb"(m(?:in|ax)(?:imum|imi[sz]e)?|subject\s+to|such\s+that|st\.?|s\.t\.|bounds?|gen(?:erals?)?"
    rb"|int(?:egers?)?|bin(?:ary|aries)?|semi(?:s|-continuous)?|sos|end)"
    rb"(?![^\s+\-:<>=\[\]*^\x00\x1a])\s*+(?=(.?))",
    re.I,
)
_NUMBER = rb"[\d.]+(?:e[+-]?\d+)?"
_AFTER_COEFFICIENT = re.compile(rb"(?:[+-]|(?:^|[+\-:])\s*%b)\s*$" % _NUMBER, re.I)
_AFTER_RIGHT_SIDE = re.compile(rb"[<>=]\s*[+-]?\s*%b\s*$" % _NUMBER, re.I)
_LOOK_BACK = 100  # characters of a line that can hold a sign and a coefficient

# SCIP's reader_mps.c converts with `atof`, which stops at a decimal comma or Fortran's exponent.
_ODD_NUMBER = rb"[+-]?\d[\d.]*(?:,\d[\d.,]*(?:[eE][+-]?\d+)?|[dD][+-]\d+)"
_HAS_ODD_NUMBER = re.compile(rb"[ \t]%b\s" % _ODD_NUMBER)
_ODD_VALUE = re.compile(
    rb"^[ \t]++(?:(?:UP|LO|FX|LI|UI|SC)[ \t]++\S++[ \t]++\S++"
    rb"|(?!(?:BV|FR|MI|PL|UP|LO|FX|LI|UI|SC|IF)\s)\S++(?:[ \t]++\S++[ \t]++\S++)?[ \t]++\S++)"
    rb"[ \t]++(%b)\s" % _ODD_NUMBER,
    re.M,
)
_LAST_LINE = {"mps": "ENDATA", "lp": "END", "cip": "END"}


def check_syntax(path: Path, kind: str, blocks: Iterable[bytes]) -> None:
    """Refuse a file that was cut short, or that SCIP would read as another problem."""
    numbered = _numbered(blocks)
    is_whole = _lp_is_whole(path, numbered) if kind == "lp" else _has_end(path, kind, numbered)
    if not is_whole:
        raise InputError(
            f"{path}: truncated or not {kind.upper()}: it has no {_LAST_LINE[kind]} line"
        )


def _has_end(path: Path, kind: str, blocks: Iterable[tuple[int, bytes]]) -> bool:
    last_line = re.compile(rb"^[ \t]*+%b\b" % _LAST_LINE[kind].encode(), re.I | re.M)
    is_whole = False
    for first_line, block in blocks:
        if kind == "mps" and _HAS_ODD_NUMBER.search(block) and (odd := _ODD_VALUE.search(block)):
            raise InputError(
                f"{_place(path, first_line, odd)}: SCIP would misread {odd[1][:40].decode()}: "
                "write numbers as 1234.5 or 1.2345e+3"
            )
        is_whole = is_whole or bool(last_line.search(block))
    return is_whole


def _lp_is_whole(path: Path, blocks: Iterable[tuple[int, bytes]]) -> bool:
    """Follow the sections as SCIP does. It takes a keyword anywhere in a line, and needs no END."""
    section, skipped_objective, variables = b"", "", set()
    for first_line, block in blocks:
        text = re.sub(rb"\\.*", b"", block)
        for match in _KEYWORD.finditer(text):
            word, following = match.groups()
            before = text[max(0, match.start() - _LOOK_BACK) : match.start()].rpartition(b"\n")[2]
            if following == b":" or word.lower().endswith(b"ise"):  # a name, to SCIP
                if not section and not skipped_objective and _OBJECTIVE.match(word):
                    skipped_objective = _place(path, first_line, match)
                continue
            if skipped_objective and not section and not _OBJECTIVE.match(word):
                raise InputError(
                    f"{skipped_objective}: SCIP would skip this objective: "
                    "start it with `Minimize` or `Maximize`, and no colon"
                )
            if section and not _OBJECTIVE.match(section) and _is_inside_row(before):
                variables.add(word)  # here SCIP looks for no keyword
                continue
            if section and (word in variables or _is_variable(word, before, following)):
                raise InputError(
                    f"{_place(path, first_line, match)}: SCIP would take the variable "
                    f"`{word.decode()}` for a keyword: rename it, or use an MPS file"
                )
            if word.lower() == b"end":
                return True
            section = word
    return False


def _is_inside_row(before: bytes) -> bool:
    """Say whether a line so far ends in a sign, a coefficient or a comparison."""
    if before.rstrip().endswith((b"<", b">", b"=")):
        return True
    return bool(_AFTER_COEFFICIENT.search(before)) and not _AFTER_RIGHT_SIDE.search(before)


def _is_variable(word: bytes, before: bytes, following: bytes) -> bool:
    if not word.isalpha():
        return False
    if word.lower() == b"end" and following == b"+":
        return True
    is_first_term = before.rstrip().endswith(b":")
    return is_first_term or _is_inside_row(before) or following in (b"<", b">", b"=")


def _numbered(blocks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Pair each block with the number of its first line."""
    line = 1
    for block in blocks:
        yield line, block
        line += block.count(b"\n")


def _place(path: Path, first_line: int, match: re.Match[bytes]) -> str:
    lines_before = match.string.count(b"\n", 0, match.start())
    return f"{path}, line {first_line + lines_before}"
