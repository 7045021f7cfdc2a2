"""What the user states of the CSV files in `task.load`."""

import io
from dataclasses import dataclass

from lit_rl.errors import InputError, require


@dataclass(frozen=True)
class CsvFormat:
    """How the CSV files of `load` are written, where a file cannot show it.

    Args:
        delimiter: The character between fields, or `tab`; null reads it from each file.
        quote: The character around a field; empty if fields are never quoted.
        escape: The character before a quote within quotes; null reads it from each file.
        header: Whether files start with a header; null takes a line of column names for one.
        null_text: The unquoted text that stands for NULL. `auto` is an empty field, but refuses a
            file that may mean `NULL` or `\\N`.
        encoding: Python's name for it; null is the `client_encoding` of `schema.sql`, or UTF-8.
        date_order: `dmy`, `mdy` or `ymd`, for a date such as 04.03.2001; null refuses to guess.
        decimal: `.` or `,`, the mark before a number's fraction.
    """

    delimiter: str | None = None
    quote: str = '"'
    escape: str | None = None
    header: bool | None = None
    null_text: str = "auto"  # were None allowed, the parser would read the text NULL as None
    encoding: str | None = None
    date_order: str | None = None
    decimal: str = "."

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        marks = {"delimiter": self.delimiter, "quote": self.quote or None, "escape": self.escape}
        for name, mark in marks.items():
            is_valid = mark is None or (len(mark) == 1 and mark.isascii() and mark not in "\0\r\n")
            require(is_valid, f"task.csv.{name} must be one ASCII character, not {mark!r}")
        require(self.delimiter != self.quote, "task.csv.delimiter and task.csv.quote must differ")
        require(self.decimal in (".", ","), f"task.csv.decimal must be . or , not {self.decimal!r}")
        is_known = self.date_order is None or self.date_order.lower() in ("dmy", "mdy", "ymd")
        require(is_known, f"task.csv.date_order must be dmy, mdy or ymd, not {self.date_order!r}")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"task.csv.encoding: there is no {self.encoding!r}") from None

    @property
    def null(self) -> str:
        """The field that stands for NULL."""
        return "" if self.null_text == "auto" else self.null_text
