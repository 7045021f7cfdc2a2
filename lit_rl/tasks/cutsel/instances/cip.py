"""A strict check of a file in SCIP's own CIP format."""

import io
import re
from collections.abc import Iterator

from lit_rl.tasks.cutsel.instances.syntax import Insertions, Misread, shown

_END = re.compile(rb"\n[ \t\"]*+END\b", re.I)
_MAX_NAME = 1023
_SECTIONS = (b"STATISTICS", b"OBJECTIVE", b"VARIABLES", b"FIXED", b"CONSTRAINTS", b"END")
_DECIMAL = rb"\d++\.?+\d*+(?:[eE][+-]?+\d++)?+"  # SCIP ends a sum at `.5`
_PARTS = {
    b"name": rb"<(?!=)(?:\\.|[^>\n])*+>",
    b"variable": rb"<(?!=)(?:\\.|[^>\n])*+>(?:\[[BICM]\])?+\s*+",
    b"factor": rb"(?:%b\s*+)?+" % _DECIMAL,
    b"number": rb"\s*+[+-]?+(?:%b|\.\d++|inf(?:inity)?+)\s*+" % _DECIMAL,
}
_PARTS[b"term"] = rb"%(factor)b%(variable)b" % _PARTS
_PARTS[b"sum"] = rb"\s*+(?:[+-]?+\s*+%(term)b(?:[+-]\s*+%(term)b)*+|0\s*+)?+" % _PARTS
_PARTS[b"side"] = rb"(?:[<>=]=%(number)b|\[free\]\s*+)" % _PARTS


def _compile(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern % _PARTS, re.S)


_NAME = _compile(rb"%(name)b")
_LABEL = _compile(rb"%(name)b\s*+:")  # of a constraint within another
_NAME_OR_LIST = _compile(rb"%(name)b|\[[^\]\s)]*+[\])]")
_OBJECTIVE = _compile(rb"(?i:sense\s*:\s*m(?:in|ax)[a-z]*|(?:offset|scale)\s*:%(number)b)")
_VARIABLE = _compile(
    rb"\[[a-z ]++\]\s*+(%(name)b)\s*+:\s*+obj\s*+=%(number)b"
    rb"(?:, ++(?:original|global|local|lazy) bounds\s*+=\s*+\[%(number)b,%(number)b\])++"
    rb"(?:, implied: \w++)?+"
    rb"(?:, (?:fixed:[^<]*+|(?:negated:|aggregated:)((?:%(number)b(?!<))?+%(sum)b)))?+"
)
_CONSTRAINT = _compile(rb"\[(\w++)\]\s*+(%(name)b)\s*+:\s*+(.*);")
_SET = _compile(rb"(?:%(variable)b(?:\(%(number)b\))?+(?:,\s*+|$))*+")
# SCIP drops what does not fit these forms, such as a factor in `setppc`.
_FORMS = {
    b"linear": _compile(rb"(?:%(number)b<=(?=%(sum)b<=))?+%(sum)b%(side)b"),
    b"varbound": _compile(rb"(?:%(number)b<=)?+\s*+\+?+%(variable)b[+-]%(term)b%(side)b"),
    b"setppc": _compile(rb"(?:\+?+%(variable)b(?:\+%(variable)b)*+|0\s*+)[<>=]=\s*+1\s*+"),
    b"knapsack": _compile(rb"(?:\+?+\d*+%(variable)b(?:\+\d*+%(variable)b)*+|0\s*+)?+<=\s*\d+\s*"),
    b"SOS1": _SET,
    b"SOS2": _SET,
    b"nonlinear": _compile(rb"(?:%(number)b<=)?+(?:%(name)b|[^<>=])++%(side)b"),
}
# In the other kinds: a decimal comma, a split number, a spreadsheet's error, or a lost semicolon.
_SLIP = re.compile(rb"\d,\d|\d \d|[^\s!-~]|[#;\"']|\b(?i:nan|none|null)\b")


def check_cip(text: bytes) -> Insertions:
    """Raise `Misread` unless SCIP reads every statement as it is meant."""
    if not _END.search(text):
        raise Misread("truncated or not CIP: it has no END line")
    names: set[bytes] = set()
    for offset, section, statement in _statements(text):
        try:
            if section == b"OBJECTIVE" and not _OBJECTIVE.fullmatch(statement):
                raise _expected(
                    "`Sense : minimize`, `maximize`, or an `Offset` or `Scale`", statement
                )
            if statement.startswith(_SECTIONS) and section != b"END":
                raise _expected(
                    "a section's name alone on a line, from the first column", statement
                )
            if section in (b"VARIABLES", b"FIXED"):
                _check_variable(statement, names)
            elif section == b"CONSTRAINTS":
                _check_constraint(statement, names)
            elif section == b"END" and _NAME.search(statement):
                raise Misread("SCIP would skip this, since it comes after END")
        except Misread as error:
            error.offset = offset
            raise
    return () if text.endswith(b"\n") else ((len(text), b"\n"),)  # SCIP drops an open last line


def _statements(text: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield offsets, sections and lines. A constraint runs on to its semicolon."""
    section, start, end = b"", 0, 0
    for line in io.BytesIO(text):
        end += len(line)
        header = line.rstrip() in _SECTIONS
        if section == b"CONSTRAINTS" and not header and not line.rstrip().endswith(b";"):
            start = end if start == end - len(line) and not line.strip() else start
            continue
        if statement := text[start : end - len(line) * header].strip():
            yield start, section, statement
        section, start = line.rstrip() if header else section, end
    if section != b"END":
        raise Misread("expected END alone on a line, from the first column", len(text.rstrip()))


def _check_variable(line: bytes, names: set[bytes]) -> None:
    if not (match := _VARIABLE.fullmatch(line)):
        raise _expected("a variable, as in `[integer] <x>: obj=1, original bounds=[0,5]`", line)
    if len(match[1]) > _MAX_NAME + len("<>"):
        raise Misread(f"SCIP would cut the name {shown(match[1])} after {_MAX_NAME:,} characters")
    if match[1] in names:
        raise Misread(f"there is a variable {shown(match[1])} already")
    _require_known(match[2] or b"", names)
    names.add(match[1])


def _check_constraint(statement: bytes, names: set[bytes]) -> None:
    if not (match := _CONSTRAINT.fullmatch(statement)):
        raise _expected("a constraint, as in `[linear] <c>: <x> +2<y> <= 5;`", statement)
    kind, name, body = match.groups()
    form = _FORMS.get(kind)
    is_slip = kind == b"nonlinear" or form is None
    if (form and not form.fullmatch(body)) or (
        is_slip and _SLIP.search(_NAME_OR_LIST.sub(b"<>", body))
    ):
        raise Misread(f"SCIP would misread the {kind.decode()} constraint {shown(name)}")
    if kind != b"linear":  # SCIP checks the names in a linear one
        _require_known(_LABEL.sub(b"", body), names)
    names.add(name)  # an indicator names its linear constraint


def _require_known(text: bytes, names: set[bytes]) -> None:
    for name in _NAME.findall(text):
        if name not in names and name.replace(b"<~", b"<", 1) not in names:
            raise Misread(f"nothing is named {shown(name)} above this line")


def _expected(what: str, statement: bytes) -> Misread:
    return Misread(f"expected {what}, not {shown(statement)}")
