"""A pool of plain processes that call functions, and whose crashes are survived."""

import math
import multiprocessing
import operator
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

from lit_rl.errors import InputError, WorkerHung, WorkerLost, as_result
from lit_rl.parallel import cluster, heartbeat
from lit_rl.parallel.fork_server import worker_setup
from lit_rl.parallel.pool import Pool, usable_cores
from lit_rl.parallel.supervisor import Supervisor
from lit_rl.task import Backend

_NO_WORKER = 'no worker process can start: a script needs `if __name__ == "__main__":` for its work'


class Processes(Pool):
    """Loses only the job that crashed or hung, can end at once, and runs on Ray too.

    A crash breaks a whole `ProcessPoolExecutor`, and loky's. Pebble's timeout counts from a job's
    start rather than its last heartbeat, and it cannot drive Ray's actors.
    """

    def __init__(self, workers: int | None = None, backend: Backend = "local") -> None:
        super().__init__([_Caller(backend) for _ in range(workers or usable_cores())])

    def call(
        self, function: Callable[..., Any], *args: Any, limit_s: float = math.inf
    ) -> Future[Any]:
        """Run a picklable function in a worker, which is lost after so long with no heartbeat."""
        return self.submit((limit_s, (function, *args)))


class _Caller(Supervisor):
    def __init__(self, backend: Backend) -> None:
        kind = partial(cluster.Remote, _caller) if backend == "ray" else _Process
        super().__init__(lambda: kind(on_beat=self.beat))
        self._backend = backend

    def run(self, job: Any) -> Any:
        limit_s, call = job
        try:
            return self.attempt(call, limit_s)
        except WorkerLost as error:
            if self._backend == "local" or isinstance(error, WorkerHung):
                raise
        # A node that goes is not the case's fault, so it gets a second try.
        return self.attempt(call, limit_s)


class _Process:
    def __init__(self, on_beat: Callable[[], None]) -> None:
        context = multiprocessing.get_context("forkserver")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, worker_setup()), daemon=True)
        self._process.start()
        theirs.close()
        self._has_started, self._on_beat = False, on_beat

    def run(self, job: Any) -> Any:
        try:
            self._pipe.send(job)
            self._has_started = self._has_started or self._receive()
            while (result := self._receive()) is _Beat:
                self._on_beat()
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode
            if not self._has_started and code == 1:  # an exception while it imported the script
                raise InputError(_NO_WORKER) from None
            raise WorkerLost(f"a process ended with exit code {code}") from None
        if isinstance(result, Exception):
            raise result
        return result

    def _receive(self) -> Any:
        # A process that the job has forked may keep the pipe open after the worker's end.
        if self._pipe not in wait([self._pipe, self._process.sentinel]):
            raise EOFError
        return self._pipe.recv()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.join()
        self._pipe.close()


class _Beat:
    """What a process sends while its result is still to come."""


def _caller() -> Callable[..., Any]:
    return operator.call


def _serve(pipe: Connection, set_up: Callable[[], None]) -> None:
    set_up()
    with suppress(EOFError, BrokenPipeError):
        pipe.send(True)  # it has started
        while True:
            work = partial(heartbeat.call, partial(pipe.send, _Beat), *pipe.recv())
            pipe.send(as_result(work, "an evaluation"))
