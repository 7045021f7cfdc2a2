"""SQL as people save it: statements, and what makes two of them the same."""

import re
from collections.abc import Iterator

from pglast.parser import ParseError, Token, scan

from lit_rl.utils.files import digest

_COMMENTS = ("C_COMMENT", "SQL_COMMENT")
_PLACEHOLDER = re.compile(r"%(\(\w+\))?s\b")
_LETTER = r"A-Za-z_\x80-\U0010ffff"
_DOLLAR_TAG = rf"\$(?:[{_LETTER}][{_LETTER}0-9]*+)?\$"
_ESCAPED = r"'(?:[^'\\]++|\\.|'')*+'?"
_NEXT_LINE = r"[ \t\f\v]*+(?:--[^\r\n]*+)?[\r\n](?:[ \t\r\n\f\v]++|--[^\r\n]*+)*"
# PostgreSQL's own scanner knows nothing of psql's commands, and stops at the first bad token.
_LEXEME = re.compile(
    rf"""(?P<blank> [ \t\r\n\f\v]++ | --[^\r\n]*+ )
    | (?P<comment> /\* )
    | (?P<end> \\?; | \\(?:g|gx|gset|gexec|gdesc|watch|crosstabview)\b[^\r\n]*+ )
    | (?P<command> \\[^\r\n]*+ )
    | (?P<dollars> {_DOLLAR_TAG} )
    | [eE]{_ESCAPED} (?:{_NEXT_LINE}{_ESCAPED})* | '[^']*+'? | "[^"]*+"?
    | (?: [ ]? (?![eE]') [{_LETTER}][{_LETTER}0-9$]*+ | [ ]? [0-9(),.=<>+*]++ ){{1,1000}} | .""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_ANY_TAG = re.compile(rf"(?=({_DOLLAR_TAG}))")


def tokens(text: str) -> list[Token]:
    """Return PostgreSQL's own tokens, without the comments."""
    # pglast's time is tokens times characters beyond ASCII. To the scanner those are letters, and
    # which ones matters only in a dollar quote's tag.
    if not text.isascii() and all(tag.isascii() for tag in _ANY_TAG.findall(text)):
        text = _NOT_ASCII.sub("z", text)
    return [token for token in scan(text) if token.name not in _COMMENTS]


def split_statements(text: str) -> list[tuple[int, str]]:
    """Return each statement with its first line's number. One may be broken, and spoil no other.

    psql's commands are left out. An open quote or comment runs to the end, so all from its
    statement on is returned as one.
    """
    statements, line, counted = [], 1, 0
    for spans in _spans(text):
        line, counted = line + text.count("\n", counted, spans[0][0]), spans[0][0]
        statements.append((line, "\n".join(text[start:end] for start, end in spans)))
    return statements


def _spans(text: str) -> Iterator[list[list[int]]]:
    """Yield where each statement lies: in several pieces, if psql's commands interrupt it."""
    spans: list[list[int]] = []
    is_open = False
    for kind, start, end in _lexemes(text):
        if kind == "sql" and is_open:
            spans[-1][1] = end
        elif kind == "sql":
            spans.append([start, end])
        elif kind == "end" and spans:
            yield spans
            spans = []
        is_open = kind == "sql"
    if spans:
        yield spans


def _lexemes(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the kind (`sql`, `end` or `command`) and span of all but blanks and whole comments."""
    end = 0
    while found := _LEXEME.match(text, end):
        kind, (start, end) = found.lastgroup or "sql", found.span()
        if kind == "dollars":
            closing = text.find(found[0], end)
            kind, end = "sql", len(text) if closing < 0 else closing + len(found[0])
        elif kind == "comment":
            closing = _comment_end(text, end)
            kind, end = ("sql", len(text)) if closing < 0 else ("blank", closing)
        if kind != "blank":
            yield kind, start, end


def _comment_end(text: str, start: int) -> int:
    """Return where a comment ends, or -1. Comments nest."""
    depth = 1
    for mark in _COMMENT_MARK.finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return -1


def content_key(statement: str) -> str:
    """Hash a statement apart from its comments, spacing and the case of its bare words."""
    words = []
    for token in tokens(statement):
        word = statement[token.start : token.end + 1]
        is_bare = token.kind != "NO_KEYWORD" or (token.name == "IDENT" and word[0] != '"')
        words.append(word.lower() if is_bare else word)
    return digest(words)


def has_placeholder(statement: str, parses: bool) -> bool:
    """Whether it holds `$1`, `%s` or `%(name)s`. To the parser, `y=%s` is an operator `=%`."""
    if "%" not in statement and "$" not in statement:
        return False
    try:
        found = tokens(statement)
    except (ParseError, UnicodeError):
        return False
    for token in found:
        is_modulo = parses and token.start == token.end
        if token.name == "PARAM" or (_PLACEHOLDER.match(statement, token.end) and not is_modulo):
            return True
    return False
