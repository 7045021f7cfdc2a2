"""The errors that the command line shows as a message rather than a traceback."""

import traceback
from collections.abc import Callable
from typing import Any

__all__ = ["InputError", "WorkerError"]


class InputError(ValueError):
    """A file or option is wrong. The message names it and the cause."""


class WorkerError(RuntimeError):
    """A worker process failed. The message holds its own traceback, if it left one."""


class WorkerLost(WorkerError):
    """A process ended with no Python error: it was killed, or crashed in native code."""


class WorkerCrashed(WorkerLost):
    """A process crashed in native code."""


class WorkerHung(WorkerLost):
    """A process was ended, since it made no progress."""


def as_result(work: Callable[[], Any], name: str) -> Any:
    """Return what `work` returns, or its error in a form that can be sent to another process."""
    try:
        return work()
    except (InputError, WorkerError) as error:
        return error
    except Exception:
        return WorkerError(f"{name} failed:\n{traceback.format_exc()}")


def missing_extra(feature: str, extra: str) -> str:
    """Say how to install an optional part. With lit_rl installed, pip adds only what it lacks."""
    return f"{feature} needs the `{extra}` extra: pip install 'lit_rl[{extra}]'"


def require(condition: object, message: str) -> None:
    """Raise an `InputError` unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_positive(section: str, **options: float | None) -> None:
    """Check that each option of a config section is above zero, or unset."""
    for name, value in options.items():
        require(value is None or value > 0, f"{section}.{name} must be above 0, not {value}")
