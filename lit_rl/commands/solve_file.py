"""One file of `solve`: solving it, and stopping on a signal."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from pyscipopt import SCIP_STAGE, Model

from lit_rl.commands.solve_result import SOLVED, Result, report
from lit_rl.tasks.cutsel.runtime.host import Host

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PATIENCE_S = 0.4  # for SCIP to heed an interrupt, so that the solution is written within a second
Attach = Callable[[Model], AbstractContextManager[Host]]


def solve_file(
    model: Model,
    attach: Attach,
    file: Path,
    solution: Path,
    as_json: bool = False,
    remember: Callable[[Model], None] | None = None,
) -> int:
    """Solve a file's model, write and remember any solution, and return the exit status."""
    started, has_ended, ending = time.monotonic(), threading.Event(), threading.Lock()
    hosts: list[Host] = []

    def end(status: str) -> int:
        result = Result.of(model, file, status, time.monotonic() - started, has_ended.is_set())
        unseen = hosts[0].unseen if hosts else None  # if the tree is still in an LP
        is_taken = unseen is not None and result.take(unseen.objective, model)
        code = report(unseen if unseen and is_taken else model, result, solution, as_json)
        if remember and code == SOLVED and model.getNSols():
            remember(model)
        return code

    def stop(number: int) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not has_ended.wait(0.01) and time.monotonic() < deadline:
            if model.getStage() != SCIP_STAGE.INITSOLVE:  # there SCIP refuses an interrupt
                with suppress(Exception):
                    model.interruptSolve()
        with ending:
            if has_ended.is_set():
                return
            # An LP or a sub-MIP heeds no interrupt, and can take hours. It leaves the incumbent be.
            try:
                end("userinterrupt")
            finally:
                os._exit(128 + number)

    with _signals_deferred(stop):
        try:
            status = _solve(model, attach, hosts)
        finally:
            with ending:
                has_ended.set()
        return end(status)


@contextmanager
def _signals_deferred(stop: Callable[[int], None]) -> Iterator[None]:
    """Call `stop` in a thread at a signal to end, and run the usual handler after the block.

    Python runs handlers only in the main thread, which is in SCIP or in one of its callbacks.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    received: list[int] = []
    heeded = [one for one in _SIGNALS if signal.getsignal(one) != signal.SIG_IGN]  # see `nohup`

    def listen() -> None:
        while number := os.read(reader, 1):
            if number[0] in heeded and not received:
                received.append(number[0])
                stop(number[0])

    (thread := threading.Thread(target=listen, daemon=True)).start()
    earlier = signal.set_wakeup_fd(writer)
    handlers = {number: signal.signal(number, lambda *_: None) for number in heeded}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(earlier)
        os.close(writer)
        thread.join()
        os.close(reader)
        if received:
            signal.raise_signal(received[0])


def _solve(model: Model, attach: Attach, hosts: list[Host]) -> str:
    """Return SCIP's status, or `error`."""
    try:
        with attach(model) as host:
            hosts.append(host)
            model.optimizeNogil()
    except Exception as error:
        if not str(error).startswith("SCIP: "):  # PySCIPOpt has no error class of its own
            raise
        return "error"
    return model.getStatus()
