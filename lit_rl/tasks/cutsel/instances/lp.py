"""A strict check of a file in CPLEX's LP format."""

import math
import re
from collections import Counter, defaultdict

from lit_rl.tasks.cutsel.instances import lp_grammar as grammar
from lit_rl.tasks.cutsel.instances.names import Mentions, Variables, is_typed_text
from lit_rl.tasks.cutsel.instances.syntax import Insertions, Misread, rest_of_line, shown

_SIDES = {b"<": ("upper",), b">": ("lower",), b"=": ("lower", "upper")}
_MIRRORED = {b"<": b">", b">": b"<", b"=": b"="}


def check_lp(text: bytes) -> Insertions:
    """Raise `Misread` unless SCIP reads every token as it is meant."""
    bare = re.sub(rb"\\.*", lambda comment: b" " * len(comment[0]), text)
    check = _Check(bare, is_typed_text(text))
    try:
        check.read_sections()
    except Misread:
        if not grammar.END.search(check.text, check.at):
            raise Misread("truncated or not LP: it has no END line") from None
        raise
    return check.finish()


class _Check:
    def __init__(self, text: bytes, is_typed: bool) -> None:
        self.text, self.at, self.is_typed = text, 0, is_typed
        self.keywords: list[re.Match[bytes]] = []
        self.sections: set[str | None] = set()
        self.sums: list[tuple[int, int]] = []  # where variables are used
        self.variables = Variables()
        self.bounds: dict[tuple[str, bytes], float] = {}

    def read_sections(self) -> None:
        keyword = self._first_keyword()
        while True:
            self._enter(keyword)
            if (section := str(keyword.lastgroup)) == "end":
                break
            self.at = self._skip_space(keyword.end())
            if section == "objective":
                self._objective()
            while not (following := grammar.SECTION.match(self.text, self.at)):
                self._statement(section)
            keyword = following
        if skipped := grammar.MODEL_TEXT.search(self.text[keyword.end() :]):
            offset = keyword.end() + skipped.start()
            raise Misread("SCIP would skip this, since it comes after END", offset)

    def finish(self) -> Insertions:
        used = Counter(grammar.NAMES.findall(b" ".join(self.text[a:b] for a, b in self.sums)))
        del used[b""]
        self.variables.used = used
        for keyword in self.keywords:
            if keyword[0] in used:
                raise _taken_for_keyword(keyword)
        for name in used if self.is_typed else ():
            if name.count(b"(") != name.count(b")"):
                cause = f"SCIP would take {shown(name)} for a variable: multiply the brackets out"
                raise Misread(cause, min(self._mentions()[name].values()))
        self.variables.check(self.is_typed, self._mentions)
        for (side, name), value in self.bounds.items():
            # OR-Tools means no lower bound by it, and SCIP would find the model infeasible.
            if side == "upper" and value < 0 and ("lower", name) not in self.bounds:
                cause = "needs a lower bound too, such as -inf: its upper one is below 0"
                raise Misread(f"{shown(name)} {cause}", self.variables.declared[name][side])
        # SCIP looks ahead, and would take the last row above `User Cuts` for a cut too.
        insertions = [(word.start(), b"st ") for word in self.keywords if word["cuts"]]
        # It refuses to make a variable an integer that it has not seen before.
        new = [
            b"%b >= 0 " % name
            for name, kinds in self.variables.declared.items()
            if name not in used and kinds.keys() <= {"integer", "binary"}
        ]
        if new:
            first = next(word for word in self.keywords if word["integer"] or word["binary"])
            insertions.append((first.start(), b"Bounds " + b"".join(new)))
        return tuple(sorted(insertions))

    def _first_keyword(self) -> re.Match[bytes]:
        """To SCIP, all above it is a comment."""
        keyword = grammar.SECTION.search(self.text)
        start = self._skip_space(0)
        if keyword is None or (start < keyword.start() and not keyword["objective"]):
            raise Misread(
                f"SCIP would skip this objective, from {rest_of_line(self.text, start)}: "
                "start it with `Minimize` or `Maximize`, and no colon",
                start,
            )
        if skipped := grammar.MODEL_TEXT.search(self.text, 0, keyword.start()):
            raise Misread("SCIP would skip this, above the objective", skipped.start())
        return keyword

    def _enter(self, keyword: re.Match[bytes]) -> None:
        after = self._skip_space(keyword.end())
        if self.text.startswith((b"<", b">", b"="), after):
            raise _taken_for_keyword(keyword)
        if keyword["objective"] and "objective" in self.sections:
            raise Misread("SCIP would add a second objective to the first", keyword.start())
        if keyword["bounds"] and "semi" in self.sections:
            raise Misread(
                "SCIP needs the bounds above the semi-continuous section", keyword.start()
            )
        self.keywords.append(keyword)
        self.sections.add(keyword.lastgroup)

    def _statement(self, section: str) -> None:
        if section in ("rows", "cuts"):
            self._row()
        elif section == "bounds":
            self._bound()
        elif section == "sos":
            if (member := self._take(grammar.SET, "`S1::`, `S2::` or `variable:weight`"))[1]:
                self.sums.append(member.span(1))
        elif section == "objective":
            raise self._expected("+ or - and a term, or `Subject To`")
        else:
            listed = self._take(grammar.LISTED, "the name of a variable")
            self.variables.declare(listed[1], section, listed.start())

    def _objective(self) -> None:
        objective = self._take(grammar.OBJECTIVE, "a term")
        self.sums.append(objective.span(1))
        if not objective[0] and (start := self._skip_space(0)) < self.keywords[0].start():
            raise Misread("SCIP would skip this, and find the objective empty", start)
        # To SCIP, the `bin` of `+ bin` or `+ 2 bin` starts a section.
        has_sign = self.text.startswith((b"+", b"-"), self.at)
        if has_sign or grammar.AWAITS_NAME.search(objective[0][-100:]):
            keyword = grammar.SECTION.match(self.text, self._skip_space(self.at + has_sign))
            if keyword and keyword[0].isalpha():
                raise _taken_for_keyword(keyword)

    def _row(self, is_implied: bool = False) -> None:
        row = self._take(grammar.ROW, "a row")
        label, terms, sense, value, space = row.groups()
        if not label and not terms:
            self.at = row.start()
            raise self._expected("a row, as in `name: 2 x + y <= 5`")
        if self.is_typed and label and label.startswith((b"#", b"//")):
            raise Misread("SCIP would read this row: a comment starts with \\", row.start())
        if not value:
            raise self._expected("a number" if sense else "+ or - and a term, or <=, >= or =")
        self.sums.append(row.span(2))
        if self.text.startswith(b"->", self.at) and not is_implied:
            self.at = self._skip_space(self.at + 2)
            self._row(is_implied=True)
        elif b"\n" not in space and not grammar.ANEW.match(self.text, self.at):
            raise self._expected("the end of the line, after the number on the right")

    def _bound(self) -> None:
        bound = self._take(grammar.BOUND, "a bound, as in `0 <= x <= 5`")
        left, left_sense, name, sense, right, free = bound.groups()
        if sense and not right:
            raise self._expected("a number")
        if not (left or right or free):
            self.at = bound.start()
            raise self._expected("a bound, as in `0 <= x <= 5`, or a section")
        limits = []
        if left:
            limits += [(side, _value(left)) for side in _SIDES[_MIRRORED[_direction(left_sense)]]]
        if right:
            limits += [(side, _value(right)) for side in _SIDES[_direction(sense)]]
        if free:
            limits += [("lower", -math.inf)] + [("upper", math.inf)] * (
                ("upper", name) in self.bounds
            )
        for side, value in limits:
            if self.bounds.setdefault((side, name), value) != value:
                raise Misread(f"{shown(name)} has another {side} bound already", bound.start())
            if not 0 <= value <= 1 and "binary" in self.variables.declared.get(name, ()):
                raise Misread(f"{shown(name)} is binary, by a section above", bound.start())
            self.variables.declare(name, side, bound.start())

    def _take(self, pattern: re.Pattern[bytes], what: str) -> re.Match[bytes]:
        if not (match := pattern.match(self.text, self.at)):
            raise self._expected(what)
        self.at = match.end()
        return match

    def _expected(self, what: str) -> Misread:
        return Misread(f"expected {what}, not {rest_of_line(self.text, self.at)}", self.at)

    def _skip_space(self, at: int) -> int:
        return grammar.SPACE.match(self.text, at).end()  # type: ignore[union-attr]  # it always matches

    def _mentions(self) -> Mentions:
        mentions: Mentions = defaultdict(dict)
        for span in self.sums:
            for term in grammar.NAMES.finditer(self.text, *span):
                mentions[term[1]].setdefault(span, term.start(1))
        return mentions


def _direction(sense: bytes) -> bytes:
    return sense.strip().strip(b"=") or b"="


def _value(text: bytes) -> float:
    return float(b"".join(text.split()))


def _taken_for_keyword(keyword: re.Match[bytes]) -> Misread:
    cause = f"SCIP would take the variable {shown(keyword[0])} for a keyword"
    return Misread(f"{cause}: rename it, or use an MPS file", keyword.start())
