"""SQL as people save it: statements, and what makes two of them the same."""

import re

from pglast.parser import ParseError, Token, scan

from lit_rl.files import digest

_COMMENTS = ("C_COMMENT", "SQL_COMMENT")
_SEMICOLON, _BACKSLASH = "ASCII_59", "ASCII_92"
_PLACEHOLDER = re.compile(r"%(\(\w+\))?s\b")


def tokens(text: str) -> list[Token]:
    """Return PostgreSQL's own tokens, without the comments."""
    return [token for token in scan(text) if token.name not in _COMMENTS]


def split_statements(text: str) -> list[tuple[int, str]]:
    """Return each statement with its first line's number. One may be broken, and spoil no other.

    An open quote or comment runs to the end, so all from its statement on is returned as one.
    """
    found, readable = _readable_tokens(text)
    spans: list[list[int]] = []
    is_open, resumes = False, 0
    for token in found:
        if token.name == _BACKSLASH:  # psql's own command, to the end of the line
            is_open, resumes = False, (text + "\n").index("\n", token.start)
        if token.start < resumes:
            continue
        if token.name != _SEMICOLON and not is_open:
            spans.append([token.start, 0])
        if is_open := token.name != _SEMICOLON:
            spans[-1][1] = token.end + 1
    if readable < len(text):
        spans.append([spans.pop()[0] if is_open else readable, len(text)])
    statements, line, counted = [], 1, 0
    for start, end in spans:
        line, counted = line + text.count("\n", counted, start), start
        statements.append((line, text[start:end]))
    return statements


def _readable_tokens(text: str) -> tuple[list[Token], int]:
    """Return the tokens, with a bad one read as a name, and how far the text could be read."""
    while True:
        try:
            return tokens(text), len(text)
        except ParseError as error:
            message, at = error.args[0], min(error.args[1] or 0, len(text) - 1)
            near = re.search(r'at or near "(.+)"$', message, re.DOTALL)
            if near and not message.startswith("unterminated") and text.startswith(near[1], at):
                text = text[:at] + "x" * len(near[1]) + text[at + len(near[1]) :]
            else:
                text = text[:at]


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
    except ParseError:
        return False
    for token in found:
        is_modulo = parses and token.start == token.end
        if token.name == "PARAM" or (_PLACEHOLDER.match(statement, token.end) and not is_modulo):
            return True
    return False
