"""A CSV file's rows, as the `csv` module splits them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.utils.files import open_text

QUOTED = "\0"  # starts a value that was in quotes, and so is not NULL. No file may hold one
_SPACE = "\udc80"  # stands for one that `csv` must not skip. No file may hold this either
_MOST_CHARACTERS = 50_000_000  # of a line or a value
_TOO_LONG = f"a line is longer than {_MOST_CHARACTERS:,} characters"
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_QUOTES = "a quote is unclosed, or text follows it (see task.csv.quote and task.csv.escape)"


class BadRow(InputError):
    """A row cannot be split into its table's fields."""

    def __init__(self, path: Path, line: int, cause: str) -> None:
        super().__init__(f"{path}: line {line}: {cause}")
        self.line = line


def lines(path: Path, form: CsvFormat) -> Iterator[str]:
    """Yield each line with its own end, which may be part of a value."""
    with open_text(path, form.encoding or "utf-8", "surrogateescape") as file:
        complaint = f"not {file.encoding} text: set task.csv.encoding, as to cp1252 or utf-16-le"
        try:
            for number, line in enumerate(iter(lambda: file.readline(_MOST_CHARACTERS + 1), ""), 1):
                if len(line) > _MOST_CHARACTERS:
                    raise InputError(f"{path}: {_TOO_LONG}")
                if ("\0" in line or not line.isascii()) and _NOT_TEXT.search(line):
                    raise InputError(f"{path}: line {number}: {complaint}")
                yield line
        except UnicodeError:  # such as UTF-16 that lacks its byte order mark
            raise InputError(f"{path}: {complaint}") from None


def rows(path: Path, form: CsvFormat, skip: int, trims: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and values of each row after `skip` lines.

    Args:
        trims: Whether the spaces after a delimiter are dropped. Before a quote they always are.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CHARACTERS))
    prepared = (_keeping_quotes(line, form) for line in islice(lines(path, form), skip, None))
    if keeps_spaces := bool(not trims and form.quote and form.delimiter != " "):
        mark, quote = re.escape(form.delimiter or ","), re.escape(form.quote)
        leading = re.compile(f" (?<![^{mark}] )(?! *{quote})")
        prepared = (leading.sub(_SPACE, line) for line in prepared)
    reader = csv.reader(
        prepared,
        delimiter=form.delimiter or ",",
        quotechar=form.quote or None,
        quoting=csv.QUOTE_MINIMAL if form.quote else csv.QUOTE_NONE,
        skipinitialspace=trims or keeps_spaces,
        strict=True,
    )
    number = skip + 1
    try:
        for fields in reader:
            if _SPACE in (text := "".join(fields)):
                fields = [field.replace(_SPACE, " ") for field in fields]
            if form.quote and (form.quote in text or "\0" in text):
                fields = [_value(field, form) for field in fields]
            yield number, fields
            number = skip + reader.line_num + 1
    except csv.Error:
        raise BadRow(path, number, _QUOTES) from None


def _keeping_quotes(line: str, form: CsvFormat) -> str:
    """Prepare a line for `csv`, which does not say which fields were in quotes.

    Tripled, a quote still opens or closes its field, and one stays in it. An escaped quote travels
    as NUL, since `escapechar` would also drop the backslashes that are plain text.
    """
    if not form.quote or form.quote not in line:
        return line
    if form.escape != form.quote:
        line = re.sub(_escaped(form), lambda pair: pair[0].replace(form.quote, "\0"), line)
    return line.replace(form.quote, 3 * form.quote)


def _value(field: str, form: CsvFormat) -> str:
    """Undo `_keeping_quotes`."""
    is_quoted = field.startswith(form.quote)
    text = field[1:-1] if is_quoted else field
    text = text.replace(3 * form.quote, form.quote).replace("\0", form.quote)
    if is_quoted and form.escape != form.quote:
        text = re.sub(_escaped(form), r"\1", text)
    return QUOTED + text if is_quoted else text


def _escaped(form: CsvFormat) -> str:
    escape = re.escape(form.escape or "")
    return f"{escape}({escape}|{re.escape(form.quote)})"
