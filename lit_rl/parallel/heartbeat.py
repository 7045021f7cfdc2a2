"""Ending a scoring process that has stopped making progress.

`faulthandler`'s timer is a native thread, so it also ends a call that never releases the GIL.
"""

import faulthandler
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

EXIT_CODE = 1  # `faulthandler`'s


@dataclass
class _Timer:
    limit_s: float
    sink: IO[str]  # for the stacks that it dumps
    started: float = 0.0

    def restart(self) -> None:
        self.started = time.monotonic()
        faulthandler.dump_traceback_later(self.limit_s, file=self.sink, exit=True)


_timers: list[_Timer] = []  # that of the job under way, if any


def watched(limit_s: float, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function, and end this process if it goes so long with no `beat`."""
    with open(os.devnull, "w", encoding="utf-8") as sink:  # noqa: PTH123
        _timers.append(_Timer(min(limit_s, 1e9), sink))
        try:
            _timers[0].restart()
            return function(*args)
        finally:
            faulthandler.cancel_dump_traceback_later()
            _timers.clear()


def beat() -> None:
    """Report progress, such as one step of a long episode."""
    for timer in _timers:
        if time.monotonic() - timer.started > timer.limit_s / 100:  # a restart costs a thread
            timer.restart()
