"""Keeping a statement within what the parser can take."""

import re
from contextlib import suppress
from dataclasses import dataclass

from pglast.parser import ParseError, Token

from lit_rl.tasks.joinorder.sql.query import Refused
from lit_rl.tasks.joinorder.sql.text import tokens

MOST_CHARACTERS = 1_000_000
# pglast builds its tree by recursion in C, and a stack of 8 MB overflows after 10,000 levels.
MOST_LEVELS = 5_000
_OPENS = {"ASCII_40": "ASCII_41", "ASCII_91": "ASCII_93", "CASE": "END_P"}  # ( ) and [ ]
_CHAINS = {"UNION", "INTERSECT", "EXCEPT", "JOIN"}
_SEPARATES = {"ASCII_44", "ASCII_59", "AND", "OR", "WHEN", "THEN", "ELSE"}  # , and ; too
_LEAVES = {"IDENT", "ICONST", "FCONST", "SCONST", "PARAM", "ASCII_46"}  # . too
_PLAIN_STRING = re.compile(r"(?<!\w)'(?:[^']|'')*+'")


@dataclass
class _Bracket:
    """What has been read since a bracket opened."""

    closer: str = ""
    chained: int = 0  # set operations and joins: each puts all before it one level down
    operators: int = 0  # in the present item of a list
    inner: int = 0  # the depth of the deepest bracket in that item
    deepest: int = 0  # of the earlier items
    in_between: bool = False

    @property
    def depth(self) -> int:
        return self.chained + max(self.deepest, self.operators + self.inner)

    def read(self, name: str) -> None:
        if name == "BETWEEN" or (name == "AND" and self.in_between):
            self.in_between = name == "BETWEEN"
            self.operators += 1
        elif name in _CHAINS or name in _SEPARATES:
            self.deepest = max(self.deepest, self.operators + self.inner)
            self.chained += name in _CHAINS
            self.operators = self.inner = 0
        elif name not in _LEAVES:
            self.operators += 1


def parsable(text: str) -> str:
    """Return a statement of the same meaning that is safe and quick to parse, or refuse it."""
    if len(text) > MOST_CHARACTERS:
        raise Refused(f"is longer than {MOST_CHARACTERS:,} characters")
    if "\0" in text:  # the parser would stop there
        raise Refused("does not parse: it holds a NUL character")
    if len(text) > MOST_LEVELS:
        with suppress(ParseError, UnicodeError):  # the parser then builds no tree, and says why
            found = tokens(text)
            if depth(found) > MOST_LEVELS:
                raise Refused(f"is nested, or chains its operators, over {MOST_LEVELS:,} deep")
            return _with_ascii_strings(text, found)
    return text


def depth(found: list[Token]) -> int:
    """Bound the levels of expressions, joins and set operations in a statement's tree."""
    brackets, previous = [_Bracket()], ""

    def close() -> None:
        inner = brackets.pop().depth + 1
        brackets[-1].inner = max(brackets[-1].inner, inner)

    for token in found:
        is_name = previous in ("ASCII_46", "AS") and token.kind != "NO_KEYWORD"  # as in `t.end`
        previous = name = "IDENT" if is_name else token.name
        if name in _OPENS:
            brackets.append(_Bracket(_OPENS[name]))
        elif name == brackets[-1].closer:
            close()
        else:
            brackets[-1].read(name)
    while len(brackets) > 1:
        close()
    return brackets[0].depth


def _with_ascii_strings(text: str, found: list[Token]) -> str:
    """Write strings with escapes: pglast's time is its nodes times the characters beyond ASCII."""
    pieces, done = [], 0
    for token in () if text.isascii() else found:
        string = _PLAIN_STRING.fullmatch(text, token.start, token.end + 1)
        if string and not string[0].isascii():
            escaped = (c if c.isascii() and c != "\\" else f"\\U{ord(c):08x}" for c in string[0])
            pieces += [text[done : token.start], " E", *escaped]
            done = string.end()
    return "".join([*pieces, text[done:]])
