"""An MPS file's lines, split into the very fields that SCIP's reader_mps.c finds in them."""

import io
import re
from collections.abc import Iterator

from lit_rl.tasks.cutsel.instances.syntax import Misread

_MAX_LINE = 1022  # SCIP reads the rest as another line
_BLANKS = bytes.maketrans(b"\t\r\n", b"   ")
_GAPS = re.compile(rb".{12}  .{8}  .{12}   .{8}  .{12}   ", re.S)  # between the fixed fields
_DIGIT = re.compile(rb"\d")
_NAME_FIELDS = (slice(4, 13), slice(14, 23), slice(39, 48))
_NUMBER_FIELD = slice(24, 36)
_WITH_NUMBERS = (b"COLUMNS", b"RHS", b"RANGES", b"BOUNDS")


def mps_lines(text: bytes) -> Iterator[tuple[int, bytes, bool, list[bytes]]]:
    """Yield the offset and text of each line with fields, whether it is a header, and its fields.

    Names may hold spaces until the first line that does not fit the fixed columns.
    """
    section, is_fixed, end = b"", True, 0
    for line in io.BytesIO(text):
        offset, end = end, end + len(line)
        if end - offset > _MAX_LINE and len(line.rstrip()) > _MAX_LINE:
            raise Misread(f"SCIP would cut this line after {_MAX_LINE:,} characters", offset)
        if line[0] not in b" \t\r\n":
            if not line.startswith(b"*") and (fields := line.split()):
                section = fields[0]
                yield offset, line, True, fields
            continue
        content = line
        if is_fixed:
            content, is_fixed = _in_fixed_columns(line, section)
        fields = content.split()
        if b"$" in content:
            comments = (at for at, field in enumerate(fields) if at and field.startswith(b"$"))
            fields = fields[: next(comments, None)]
        if fields:
            yield offset, line, False, fields


def _in_fixed_columns(line: bytes, section: bytes) -> tuple[bytes, bool]:
    """Return the line with `_` for the spaces in its names, and whether the format stays fixed."""
    line = line.translate(_BLANKS).rstrip()
    is_short = len(line) < 14
    for column in (14, 39):
        if line[column - 1 : column + 1] == b" $":
            line = line[:column]
    line = line.ljust(80)
    if not _GAPS.match(line):
        return line, False
    if not _DIGIT.search(line[_NUMBER_FIELD]) and not (is_short and section == b"ROWS"):
        return line, section not in _WITH_NUMBERS
    for field in _NAME_FIELDS:
        if b" " in (name := line[field].strip()):
            line = line[: field.start] + name.replace(b" ", b"_").ljust(9) + line[field.stop :]
    return line, True
