"""Refusing the values of a CSV file that PostgreSQL would take, but perhaps for something else."""

import re
from pathlib import Path

from lit_rl.errors import require
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.tasks.joinorder.db.csv_header import Column
from lit_rl.tasks.joinorder.db.csv_rows import QUOTED

DATE_ORDER = "set task.csv.date_order to dmy, mdy or ymd"
# Also within an array or a range.
_DATE = re.compile(r'(?<![^\0{\[(,"])\s*((\d\d?)[-./ ]+(\d\d?)[-./ ]+(\d{4}|\d\d))(?!\d)')
_NULL_WORDS = r"\N", "NULL"
_COPYS_ESCAPE = re.compile(r"\\[tnr\\]")


class Doubts:
    """Sees all of a file's rows before it judges, since a late one may settle an early one."""

    def __init__(self, path: Path, columns: list[Column], stated: CsvFormat) -> None:
        self._path, self._columns, self._stated = path, columns, stated
        self._date, self._null_word = "", ""  # the first that is ambiguous
        self._is_month_first = self._has_empty_null = self._has_escape = self._has_quotes = False
        self.ends_in_backslash = False  # whether any text does
        self.may_escape_quotes, self.count = False, 0

    def see(self, rows: list[list[str]]) -> None:
        """Take in some rows."""
        self._require_no_header(rows)
        self.count += len(rows)
        filled = filter(any, rows)  # an empty row shows nothing of how NULL is written
        for column, values in zip(self._columns, zip(*filled, strict=True), strict=False):
            self._has_quotes |= QUOTED in (text := "\n".join(values))
            self.may_escape_quotes |= f"\\{self._stated.quote}" in text
            if column.category == "S":
                words = (word for word in _NULL_WORDS if word in values and not column.is_required)
                self._null_word = self._null_word or next(words, "")
                self._has_escape |= bool(_COPYS_ESCAPE.search(text))
                self.ends_in_backslash |= "\\\n" in f"{text}\n"
            else:
                self._has_empty_null |= "" in values
            if column.category == "D" and self._stated.date_order is None:
                self._see_dates("\0".join(values))

    def require_none(self, delimiter: str | None) -> None:
        """Name the option that would settle what the file has left open."""
        require(
            not self._date or self._is_month_first,
            f"{self._path}: a date such as {self._date!r} is ambiguous: {DATE_ORDER}",
        )
        # A missing number or date shows that the file writes NULL as an empty field.
        require(
            not self._null_word or self._has_empty_null or self._stated.null_text != "auto",
            f"{self._path}: {self._null_word} is ambiguous: give --task.csv.null_text="
            f"'{self._null_word}' if it stands for NULL, or --task.csv.null_text='' if it is text",
        )
        may_be_copy = delimiter == "\t" and self._has_escape and not self._has_quotes
        require(
            not may_be_copy or self._stated.escape is not None,
            f"{self._path}: a backslash as in \\t is ambiguous. If this is COPY's text format, "
            "export it with FORMAT csv; if backslashes are plain text, set task.csv.escape to the "
            "quote",
        )

    def _see_dates(self, text: str) -> None:
        for date, first, second, year in _DATE.findall(text):
            self._is_month_first |= int(second) > 12  # which is PostgreSQL's default order
            if int(first) <= 12 and (int(first) != int(second) or len(year) == 2):
                self._date = self._date or date

    def _require_no_header(self, rows: list[list[str]]) -> None:
        """Below a title, or where files were joined. A column that is not text refuses it."""
        names = {column.name.lower() for column in self._columns if column.category == "S"}
        if self._stated.header is None and len(names) == len(self._columns) > 1:
            for row in rows:
                words = [value.strip(f"{QUOTED} \ufeff") for value in row]
                require(
                    set(map(str.lower, words)) != names,
                    f"{self._path}: the header {','.join(words)[:80]!r} stands among its rows: "
                    "only the first line may be one; if it is a row, set task.csv.header to true "
                    "or false",
                )
