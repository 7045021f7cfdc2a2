"""The `lit_rl` logger. As Lightning's does, it writes to the console unless logging is set up."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGER = logging.getLogger("lit_rl")


class _Console(logging.Handler):
    """Progress goes to stdout and warnings to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        bars = sys.modules.get("tqdm")  # only training imports it
        (bars.tqdm.write if bars else print)(self.format(record), file=stream)
        stream.flush()


# As libpq takes them, also once `repr` has escaped the quotes; and in a URI, a flag or a mapping.
PASSWORD = re.compile(
    r"""((?:password|client_secret)(?:\s*=\s*|['"]:\s*)|--[\w.]{0,99}password\s+)"""
    r"""(?:\\'.*?(?<!\\)\\'|'(?:\\+.|[^'\\])*'?|"[^"]*"|(?:\\+.|\S)+)"""
    r"|(:/+[^\s:/]*:)\S*(?=@)",
    re.IGNORECASE,
)


def log_to_console() -> None:
    """Show the package's messages, and keep them from the root logger. Safe to repeat."""
    _LOGGER.handlers, _LOGGER.propagate = [_Console()], False
    _LOGGER.setLevel(logging.INFO)


def get_logger(name: str) -> logging.Logger:
    """Return a module's logger."""
    if not _LOGGER.hasHandlers() and _LOGGER.level == logging.NOTSET:
        log_to_console()
    return logging.getLogger(name)


def printable(path: os.PathLike[str] | str) -> str:
    """Escape the bytes of a name that is not UTF-8, which no report or terminal would take."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def printed_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Print a block's warnings after it, with no source line. It may take some off the list."""
    with warnings.catch_warnings(record=True, action="default") as caught:
        yield caught
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
