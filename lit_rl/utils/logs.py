"""The `lit_rl` logger. As Lightning's does, it writes to the console unless logging is set up."""

import logging
import re
import sys

_LOGGER = logging.getLogger("lit_rl")


class _Console(logging.Handler):
    """Progress goes to stdout and warnings to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # not at the top, which a deployed policy imports

        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        tqdm.write(self.format(record), stream)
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
