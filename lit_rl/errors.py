"""The errors that the command line shows as a message rather than a traceback."""

import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

__all__ = ["InputError", "WorkerError"]
IS_RUNTIME = Path(__file__).parents[1].name == "lit_rl_runtime"  # see packaging/runtime


class InputError(ValueError):
    """A file or option is wrong. The message names it and the cause."""


class NotInstalled(InputError, ImportError):
    """An extra or the full package is needed. The message has the command that installs it."""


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
    """Say how to install an optional part. pip adds only what the installed package lacks."""
    package = "lit-rl-runtime" if IS_RUNTIME else "lit_rl"
    return f"{feature} needs the `{extra}` extra: pip install '{package}[{extra}]'"


def require_extra(feature: str, extra: str, *modules: str) -> None:
    """Raise `NotInstalled` unless the modules that an extra brings are there."""
    if not all(map(find_spec, modules)):
        raise NotInstalled(missing_extra(feature, extra))


def require_full_package(feature: str) -> None:
    """Raise `NotInstalled` under lit-rl-runtime, which leaves out all that needs torch."""
    if IS_RUNTIME:
        # Not by its name, under which a package index may hold somebody else's code.
        raise NotInstalled(
            f"{feature} needs the full package: `pip uninstall lit-rl-runtime`, then "
            "`pip install .` in a clone of lit_rl"
        )


def require(condition: object, message: str) -> None:
    """Raise an `InputError` unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_positive(section: str, **options: float | None) -> None:
    """Check that each option of a config section is above zero, or unset."""
    for name, value in options.items():
        require(value is None or value > 0, f"{section}.{name} must be above 0, not {value}")
