"""Checking `solve`'s files in another process, since SCIP's readers can crash on a malformed one.

It is a plain fork. The pool that training uses would first import torch, for seconds.
"""

import multiprocessing
import signal
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from lit_rl.errors import WorkerLost, as_result
from lit_rl.tasks.cutsel.instances.reading import Inspection, collect_inspections, inspect_instance


def check_files(files: list[Path]) -> list[Inspection]:
    """Inspect each file, and refuse the first that is wrong."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    context = multiprocessing.get_context("fork")
    child = context.Process(target=_check, args=(files, ours, theirs), daemon=True)
    child.start()
    theirs.close()
    try:
        return collect_inspections(files, (_received(ours) for _ in files))
    finally:
        child.kill()
        child.join()


def _check(files: list[Path], parents_end: Connection, pipe: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # it ends with no traceback, and the parent reports
    parents_end.close()  # so that sending fails if the parent is killed
    with suppress(BrokenPipeError):
        for file in files:
            pipe.send(as_result(partial(inspect_instance, file), f"checking {file}"))


def _received(pipe: Connection) -> Inspection:
    try:
        result = pipe.recv()
    except EOFError:
        raise WorkerLost from None
    if isinstance(result, Exception):
        raise result
    return result
