"""A pool of plain processes that call functions, and whose crashes are survived."""

import multiprocessing
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from lit_rl.errors import InputError, WorkerError
from lit_rl.pool import Pool, become_worker, usable_cores


class ProcessDied(WorkerError):
    """The process ended with no Python error: it was killed, or crashed in native code."""


class Processes(Pool):
    """Unlike a `ProcessPoolExecutor`, it loses only the job that crashed, and can end at once."""

    def __init__(self, workers: int | None = None) -> None:
        super().__init__(lambda index: _Process(), workers or usable_cores())

    def call(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Run a picklable function in a worker."""
        return self.submit((function, args))


class _Process:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def run(self, job: Any) -> Any:
        try:
            self._pipe.send(job)
            result = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise ProcessDied(f"a process ended with exit code {self._process.exitcode}") from None
        if isinstance(result, Exception):
            raise result
        return result

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.join()
        self._pipe.close()


def _serve(pipe: Connection) -> None:
    become_worker()
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, args = pipe.recv()
            try:
                result = function(*args)
            except InputError as error:
                result = error
            except Exception:
                result = WorkerError(f"an evaluation failed:\n{traceback.format_exc()}")
            pipe.send(result)
