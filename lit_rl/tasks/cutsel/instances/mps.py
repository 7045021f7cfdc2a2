"""A strict check of an MPS file, fixed or free. What SCIP itself refuses is left to it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from lit_rl.tasks.cutsel.instances.mps_lines import mps_lines
from lit_rl.tasks.cutsel.instances.names import Mentions, Variables, is_typed_text
from lit_rl.tasks.cutsel.instances.syntax import Insertions, Misread, number, shown

_END = re.compile(rb"\nENDATA\b|\n[ \t\"]*+(?i:ENDATA)\b")
_MAX_NAME = 254
_ROW_TYPE = re.compile(rb"N|[LGE][123]?|LE|GE|EQ")  # Gurobi numbers its lazy rows
_MARKERS = (b"'INTORG'", b"'INTEND'")
_WITH_VALUE = dict.fromkeys((b"LO", b"LI"), "lower") | {b"FX": "upper"}
_WITH_VALUE |= dict.fromkeys((b"UP", b"UI", b"SC", b"SI"), "upper")
_BOUNDS = _WITH_VALUE | {b"FR": "lower", b"MI": "lower", b"PL": "upper", b"BV": "binary"}
_SCIPS_NAMELESS_VALUE = re.compile(rb"[\d.]+")
_NAMELESS = b"(no name)"
_HEADER = re.compile(rb"^(OBJSENSE\s++\w++\s*\n)?(NAME\b.*\n)", re.M)
_SENSE_COMMENT = re.compile(rb"^\*SENSE: *Max", re.I | re.M)
MAXIMISE = b"OBJSENSE\n MAX\n"
Fields = list[bytes]


def check_mps(text: bytes) -> Insertions:
    """Raise `Misread` unless SCIP reads every field as it is meant."""
    if not _END.search(text):
        raise Misread("truncated or not MPS: it has no ENDATA line")
    return _for_pulps_sense(text[: text.find(b"\nROWS") + 1]) + _Check(text).run()


def _for_pulps_sense(top: bytes) -> Insertions:
    """PuLP states it above NAME, where SCIP refuses it, or in a comment, which SCIP skips."""
    header = _HEADER.search(top)
    if header and header[1]:  # NAME moves up, and its old line becomes a comment
        return (header.start(), header[2]), (header.start(2), b"*")
    if header and _SENSE_COMMENT.search(top) and b"\nOBJSEN" not in top:
        return ((header.end(), MAXIMISE),)
    return ()


class _Check:
    def __init__(self, text: bytes) -> None:
        self.text, self.offset, self.line, self.section = text, 0, b"", b""
        self.variables = Variables()
        self.rows: dict[bytes, bytes] = {}  # with their types
        self.objective: tuple[bytes, int] | None = None  # as OBJNAME gives it
        self.owner = b""  # the column, or the section's set, to which `entries` belong
        self.entries: set[bytes] = set()
        self.integers_from: int | None = None
        self.integers: dict[bytes, int] = {}  # with the offsets of their markers
        self.bounds: dict[tuple[bytes, bytes], tuple[float, int]] = {}
        self.at_most_one: dict[bytes, bytes] = {}  # the line that says so of an integer
        self.insertions: list[tuple[int, bytes]] = []
        self.readers: dict[bytes, Callable[[Fields], None]] = {
            **dict.fromkeys((b"NAME", b"ENDATA"), self._outside),
            **dict.fromkeys((b"OBJSENSE", b"OBJSENS", b"OBJSEN"), self._sense),
            b"OBJNAME": self._objective_name,
            **dict.fromkeys((b"ROWS", b"USERCUTS", b"LAZYCONS"), self._row),
            b"COLUMNS": self._column,
            **dict.fromkeys((b"RHS", b"RANGES"), self._side),
            b"BOUNDS": self._bound,
            b"SOS": self._sos,
            **dict.fromkeys((b"QMATRIX", b"QUADOBJ", b"QCMATRIX"), self._product),
            b"INDICATORS": self._indicator,
        }

    def run(self) -> Insertions:
        read: Callable[[Fields], None] = self._outside
        lines = mps_lines(self.text)
        try:
            for self.offset, self.line, is_header, fields in lines:
                if not is_header:
                    read(fields)
                    continue
                read = self._enter(fields)
                if self.section == b"ENDATA":
                    self._check_rest(lines)
        except Misread as error:
            error.offset = self.offset if error.offset is None else error.offset
            raise
        if self.objective and self.rows.get(self.objective[0]) != b"N":
            raise Misread(f"ROWS has no N row {shown(self.objective[0])}", self.objective[1])
        self._check_lower_bounds()
        self._check_last_marker()
        self.variables.check(is_typed_text(self.text), self._mentions)
        return tuple(self.insertions)

    def _enter(self, fields: Fields) -> Callable[[Fields], None]:
        if fields[0] not in self.readers or (len(fields) > 2 and fields[0] != b"NAME"):
            raise Misread(
                f"{shown(self.line)} is no section that SCIP reads; a section's name is in "
                "capitals, and a line of data starts with a space"
            )
        if self.section == b"COLUMNS" and fields[0] != b"RHS":
            if b"RHS" in self.owner.upper():
                first = min(self._mentions()[self.owner].values())
                raise Misread("the line `RHS` is missing above this set", first)
            self.insertions.append((self.offset, b"RHS\n"))  # SCIP needs one, even if it is empty
        self.section, self.owner, self.entries = fields[0], b"", set()
        return self.readers[self.section]

    def _check_rest(self, lines: Iterator[tuple[int, bytes, bool, Fields]]) -> None:
        """Some libraries put notes or branching priorities after the end."""
        for count, (offset, _, is_header, fields) in enumerate(lines):
            if fields[0] in self.readers or (not is_header and not count):
                raise Misread("SCIP would skip this, since it comes after ENDATA", offset)

    def _outside(self, fields: Fields) -> None:
        raise Misread(f"expected a section, from the first column, not {shown(self.line)}")

    def _sense(self, fields: Fields) -> None:
        if len(fields) > 1 or not fields[0].startswith((b"MIN", b"MAX")):
            raise self._expected("MIN or MAX")

    def _objective_name(self, fields: Fields) -> None:
        self.objective = fields[0], self.offset

    def _row(self, fields: Fields) -> None:
        if len(fields) != 2 or not _ROW_TYPE.fullmatch(fields[0]):
            raise self._expected("N, L, G or E, and a row's name", fields)
        if fields[1] in self.rows:
            raise Misread(f"there is a row {shown(fields[1])} already")
        self.rows[fields[1]] = fields[0]
        if fields[0] == b"N":
            _require_short(fields[1])

    def _column(self, fields: Fields) -> None:
        if b"'MARKER'" in fields:
            return self._marker(fields)
        if len(fields) not in (3, 5):
            raise self._expected("a column, and one or two pairs of a row and a number", fields)
        if (name := fields[0]) == self.owner:
            self.variables.used[name] += 1
        else:
            self.variables.used[_require_short(name)] = 1
            self.owner, self.entries = name, set()
            if self.integers_from is not None:
                self.integers[name] = self.integers_from
        self._entries(fields)

    def _marker(self, fields: Fields) -> None:
        marker = _MARKERS[self.integers_from is not None]
        if len(fields) not in (3, 4) or fields[-2:] != [b"'MARKER'", marker]:
            raise self._expected(f"a name, 'MARKER' and {marker.decode()}", fields)
        self.integers_from = self.offset if self.integers_from is None else None

    def _side(self, fields: Fields) -> None:
        named = [_NAMELESS, *fields] if len(fields) % 2 == 0 and fields[0] in self.rows else fields
        if len(named) not in (3, 5):
            raise self._expected("a set, and one or two pairs of a row and a number", fields)
        self._entries(named)
        self._require_one_set(named[0])
        if self.section == b"RANGES" and b"N" in (self.rows[row] for row in named[1::2]):
            raise Misread("SCIP would skip a range on an N row")

    def _entries(self, fields: Fields) -> None:
        for at in range(1, len(fields), 2):
            if (row := fields[at]) not in self.rows:
                raise Misread(f"ROWS has no {shown(row)}, so SCIP would skip this entry")
            if row in self.entries and not self._is_summand(row):
                raise Misread(f"{shown(fields[0])} has an entry for the row {shown(row)} already")
            self.entries.add(row)
            number(fields[at + 1])

    def _is_summand(self, row: bytes) -> bool:
        """SCIP writes a variable that is twice in a row twice, and adds the entries up again."""
        if self.section != b"COLUMNS" or not self.text.startswith(b"* SCIP"):
            return False
        is_copy = self.text.endswith(self.line, 0, self.offset) and self.line.split()[2] != b"0"
        return self.rows[row] != b"N" and not is_copy

    def _bound(self, fields: Fields) -> None:
        kind, *rest = fields
        if kind not in _BOUNDS:
            raise self._expected(f"a type of bound ({b', '.join(_BOUNDS).decode()})")
        needs_value = kind in _WITH_VALUE
        is_nameless = len(rest) == 1 + needs_value
        if is_nameless and (not needs_value or _SCIPS_NAMELESS_VALUE.fullmatch(rest[-1])):
            rest = [_NAMELESS, *rest]
        if not 2 + needs_value <= len(rest) <= 3:
            raise self._expected("a type, a set, a column" + " and a number" * needs_value, fields)
        name, value = rest[1], number(rest[2]) if len(rest) == 3 else 0.0
        self._require_one_set(rest[0])
        if self.bounds.setdefault((kind, name), (value, self.offset))[0] != value:
            raise Misread(f"{shown(name)} has another {kind.decode()} bound already")
        self.variables.declare(name, _BOUNDS[kind], self.offset)
        if kind == b"BV" or (kind in (b"UP", b"UI") and value <= 1 and name in self.integers):
            self.at_most_one[name] = self.line
        elif (upper := self.at_most_one.pop(name, b"")) and kind in (b"LO", b"LI", b"MI"):
            # At a binary variable's lower bound, SCIP forgets its upper one.
            self.insertions.append((self.offset + len(self.line), upper))

    def _check_lower_bounds(self) -> None:
        for (kind, name), (value, offset) in self.bounds.items():
            if kind in (b"SC", b"SI"):
                lower = self.bounds.get((b"LO", name)) or self.bounds.get((b"LI", name), (0, 0))
                if lower[0] <= 0:
                    raise Misread(f"{shown(name)} needs an LO above 0, or SCIP sets one", offset)
            elif value < 0 and kind[:1] == b"U" and "lower" not in self.variables.declared[name]:
                cause = "needs an MI or LO too: solvers differ on a negative upper bound alone"
                raise Misread(f"{shown(name)} {cause}", offset)

    def _check_last_marker(self) -> None:
        """Older writers leave it open. Unlike a slip, they give each column whole bounds."""
        columns = {name for name, marker in self.integers.items() if marker == self.integers_from}
        fractional = {name for (_, name), (value, _) in self.bounds.items() if value % 1 > 0}
        if columns & fractional or columns - self.variables.declared.keys():
            raise Misread("this 'INTORG' marker has no 'INTEND'", self.integers_from)

    def _sos(self, fields: Fields) -> None:
        if fields[0] not in (b"S1", b"S2"):
            if len(fields) != 2:
                raise self._expected("S1, S2, or a column and its weight", fields)
            self._use(fields[0])
            number(fields[1])

    def _product(self, fields: Fields) -> None:
        if len(fields) not in ((3,) if self.section == b"QCMATRIX" else (3, 5)):
            raise self._expected("two columns and a number", fields)
        for name in (fields[0], *fields[1::2]):
            self._use(name)
        for value in fields[2::2]:
            number(value)

    def _indicator(self, fields: Fields) -> None:
        if len(fields) not in (3, 4) or (fields[3:] and number(fields[3]) not in (0, 1)):
            raise self._expected("IF, a row, a column, and 0 or 1", fields)
        self._use(fields[2])

    def _use(self, name: bytes) -> None:
        if name not in self.variables.used and name not in self.variables.declared:
            raise Misread(f"COLUMNS has no {shown(name)}, so SCIP would skip this entry")
        self.variables.used[name] = 2  # it has been spelt alike twice

    def _require_one_set(self, name: bytes) -> None:
        self.owner = self.owner or _require_short(name)
        if name != self.owner:
            raise Misread(
                f"SCIP would skip the set {shown(name)}: it reads only the first one under "
                f"{self.section.decode()}, {shown(self.owner)}"
            )

    def _expected(self, what: str, fields: Fields | None = None) -> Misread:
        return Misread(f"expected {what}, not {shown(b' '.join(fields or self.line.split()))}")

    def _mentions(self) -> Mentions:
        mentions: Mentions = defaultdict(dict)
        for offset, _, is_header, fields in mps_lines(self.text):
            for row in () if is_header else fields[1::2]:
                mentions[fields[0]].setdefault(row, offset)
        return mentions


def _require_short(name: bytes) -> bytes:
    if len(name) > _MAX_NAME:
        raise Misread(f"SCIP would cut the name {shown(name)} after {_MAX_NAME} characters")
    return name
