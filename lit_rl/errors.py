"""The errors that the command line shows as a message rather than a traceback."""


class InputError(ValueError):
    """A file or option is wrong. The message names it and the cause."""


class WorkerError(RuntimeError):
    """A worker process failed. The message holds its own traceback, if it left one."""


def require(condition: object, message: str) -> None:
    """Raise an `InputError` unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_positive(section: str, **options: float | None) -> None:
    """Check that each option of a config section is above zero, or unset."""
    for name, value in options.items():
        require(value is None or value > 0, f"{section}.{name} must be above 0, not {value}")
