"""Telling whether another command is at work in a folder. A lock ends with its process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lit_rl.errors import InputError

_NAME = ".lock"


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Hold a folder for the length of a block, or refuse if another command does."""
    try:
        held = FileLock(folder / _NAME).acquire(timeout=1)  # `is_in_use` holds it for a moment
    except Timeout:
        raise InputError(f"{folder}: another command is still running there") from None
    with held:
        yield


def is_in_use(folder: Path) -> bool:
    """Whether a command holds it."""
    if not (folder / _NAME).exists():
        return False
    try:
        with FileLock(folder / _NAME, blocking=False):
            return False
    except OSError as error:  # such as a folder that is read-only
        return isinstance(error, Timeout)
