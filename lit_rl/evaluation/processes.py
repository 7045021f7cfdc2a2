"""A pool of plain processes that call functions, and whose crashes are survived."""

import multiprocessing
import operator
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from lit_rl import cluster
from lit_rl.errors import WorkerLost, as_result
from lit_rl.forking import worker_setup
from lit_rl.pool import Pool, usable_cores
from lit_rl.task import Backend


class Processes(Pool):
    """Unlike a `ProcessPoolExecutor`, it loses only the job that crashed, and can end at once."""

    def __init__(self, workers: int | None = None, backend: Backend = "local") -> None:
        kind = _Actor if backend == "ray" else _Process
        super().__init__(lambda index: kind(), workers or usable_cores())

    def call(
        self, function: Callable[..., Any], *args: Any, limit_s: float | None = None
    ) -> Future[Any]:
        """Run a picklable function in a worker, which is lost if it takes longer than the limit."""
        return self.submit((function, args, limit_s))


class _Process:
    def __init__(self) -> None:
        context = multiprocessing.get_context("forkserver")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, worker_setup()), daemon=True)
        self._process.start()
        theirs.close()

    def run(self, job: Any) -> Any:
        try:
            self._pipe.send(job[:2])
            if not self._pipe.poll(job[2]):
                self.kill()
            result = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise WorkerLost(f"a process ended with exit code {self._process.exitcode}") from None
        if isinstance(result, Exception):
            raise result
        return result

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.join()
        self._pipe.close()


class _Actor:
    def __init__(self) -> None:
        self._remote, self._is_killed = cluster.Remote(_caller), False

    def run(self, job: Any) -> Any:
        function, args, limit_s = job
        try:
            return self._remote(function, *args, limit_s=limit_s)
        except WorkerLost:
            if self._is_killed:
                raise
        self._remote.kill()
        # A node that goes is not the case's fault, so it gets a second try.
        self._remote = cluster.Remote(_caller)
        return self._remote(function, *args, limit_s=limit_s)

    def kill(self) -> None:
        self._is_killed = True
        self._remote.kill()

    close = kill


def _caller() -> Callable[..., Any]:
    return operator.call


def _serve(pipe: Connection, set_up: Callable[[], None]) -> None:
    set_up()
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, args = pipe.recv()
            pipe.send(as_result(partial(function, *args), "an evaluation"))
