"""How a long job tells its supervisor that it is still making progress."""

import time
from collections.abc import Callable
from typing import Any

EVERY_S = 0.2  # at most, since a beat is a message to another process
_report: Callable[[], None] | None = None  # None where nobody listens
_reported = 0.0


def call(report: Callable[[], None], function: Callable[..., Any], *args: Any) -> Any:
    """Call a function, and `report` as it starts and when it beats."""
    global _report
    _report = report
    report()
    return function(*args)


def beat() -> None:
    """Report progress, such as one step of a long episode."""
    global _reported
    if _report is not None and (now := time.monotonic()) - _reported > EVERY_S:
        _reported = now
        _report()
