"""One file of `solve`: solving it, stopping on a signal, and writing its solution."""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from pyscipopt import SCIP_STAGE, Model

from lit_rl.tasks.cutsel.runtime.problem import bounded_gap
from lit_rl.utils.files import replacing
from lit_rl.utils.logs import printable

SOLVED, FAILED, NONE_IN_TIME, NONE_EXISTS = 0, 1, 3, 4  # exit statuses
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PATIENCE_S = 1.0  # for SCIP to heed an interrupt
_NO_OPTIMUM = ("infeasible", "unbounded", "inforunbd")
Attach = Callable[[Model], AbstractContextManager[object]]


def solve_file(model: Model, attach: Attach, file: Path, solution: Path) -> int:
    """Solve the model of a file, write its solution if it has one, and return the exit status."""
    started, has_ended, ending = time.monotonic(), threading.Event(), threading.Lock()

    def report(status: str) -> int:
        seconds = time.monotonic() - started
        return _report(model, status, seconds, file, solution, has_ended.is_set())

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
                report("userinterrupt")
            finally:
                os._exit(128 + number)

    with _signals_deferred(stop):
        try:
            status = _solve(model, attach)
        finally:
            with ending:
                has_ended.set()
        return report(status)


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


def _solve(model: Model, attach: Attach) -> str:
    """Return SCIP's status, or `error`."""
    try:
        with attach(model):
            model.optimizeNogil()
    except Exception as error:
        if not str(error).startswith("SCIP: "):  # PySCIPOpt has no error class of its own
            raise
        return "error"
    return model.getStatus()


def _report(
    model: Model, status: str, seconds: float, file: Path, solution: Path, has_ended: bool
) -> int:
    has_older = os.access(solution, os.F_OK)  # which, unlike `exists`, raises nothing
    older = f"; the older {printable(solution)} stays" if has_older else ""
    say = partial(print, f"{printable(file)}:", flush=True)
    if status == "error":
        say(f"SCIP failed, for the reason that it gave above{older}", file=sys.stderr)
        return FAILED
    is_found = model.getStage() >= SCIP_STAGE.TRANSFORMED and model.getNSols() > 0
    if status in _NO_OPTIMUM or not is_found or model.isInfinity(abs(model.getPrimalbound())):
        say(f"{status}, no solution, {seconds:.2f} s{older}")
        return NONE_EXISTS if status in _NO_OPTIMUM else NONE_IN_TIME
    objective, gap = model.getPrimalbound(), ""
    if has_ended:  # until then, another thread is changing the tree that holds the bound
        gap = f", gap {bounded_gap(objective, model.getDualbound(), model.infinity()):.2%}"
    outcome = f"{status}, objective {objective:.12g}{gap}, {seconds:.2f} s"
    try:
        _write(model, solution)
    except OSError as error:
        say(f"{outcome}, but {error}{_write_elsewhere(model, solution)}", file=sys.stderr)
        return FAILED
    say(f"{outcome} -> {printable(solution)}")
    return SOLVED


def _write(model: Model, solution: Path) -> None:
    with replacing(solution) as scratch:
        model.writeBestSol(str(scratch))
        # SCIP does not notice a failed write. If the disk is full, one more byte fails too.
        with scratch.open("ab", buffering=0) as written:
            size = written.tell()
            written.write(b"\n")
            written.truncate(size)
            os.fsync(written)


def _write_elsewhere(model: Model, solution: Path) -> str:
    """Keep the work of a long solve if any folder takes it, and say where."""
    with suppress(OSError):
        spare = Path(tempfile.mkdtemp(prefix="lit_rl-"), solution.name)
        _write(model, spare)
        return f"; the solution is in {printable(spare)}"
    return ""
