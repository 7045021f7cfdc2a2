"""Holding Ctrl-C and SIGTERM back until a training step has ended."""

import os
import signal
import threading
from types import FrameType
from typing import Any

_SIGNALS = signal.SIGINT, signal.SIGTERM
_GRACE_S = 2.0  # for the next step to end; collecting its batch can take minutes
_FOLLOWER_S = 6.0


class Deferral:
    """Stands in for the program's handlers while training runs. Make it before Lightning's are set.

    Lightning's own would end a terminated run with status 0, and under DDP make a collective call
    from within the handler.
    """

    def __init__(self) -> None:
        self.is_in_step = False
        self._programs = {number: signal.getsignal(number) for number in _SIGNALS}
        self._replaced: dict[signal.Signals, Any] = {}
        self._pending: signal.Signals | None = None
        self._timer: threading.Timer | None = None

    def install(self, is_first_rank: bool) -> None:
        """Take over. The other ranks only have to outlive the first one's last step."""
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if self._programs[number] != signal.SIG_IGN:
                    handler = self._hold if is_first_rank else _leave_soon
                    self._replaced[number] = signal.signal(number, handler)

    def deliver(self) -> None:
        """Pass on a signal that was held."""
        if (number := self._pending) is not None:
            self.restore()
            if not callable(handler := self._programs[number]):
                raise SystemExit(128 + number)
            handler(number, None)

    def restore(self) -> None:
        """Step down. Safe to repeat."""
        if self._timer is not None:
            self._timer.cancel()
        while self._replaced:
            number, _ = self._replaced.popitem()
            signal.signal(number, self._programs[number])
        self._pending = None

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if self._pending is None:
            self._pending = signal.Signals(number)
            self._timer = _later(_GRACE_S, signal.pthread_kill, threading.get_ident(), number)
        elif not self.is_in_step:
            self.deliver()


def _leave_soon(number: int, frame: FrameType | None) -> None:
    _later(_FOLLOWER_S, os._exit, 128 + number)


def _later(seconds: float, function: Any, *args: Any) -> threading.Timer:
    timer = threading.Timer(seconds, function, args)
    timer.daemon = True
    timer.start()
    return timer
