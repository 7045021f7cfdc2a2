"""Long-lived worker processes, each driven by a thread, so a slow job holds up no other."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from lit_rl.parallel.fork_server import start_server


class Worker(Protocol):
    """The parent's handle on one process."""

    def run(self, job: Any) -> Any:
        """Do one job, and wait for its result."""

    def kill(self) -> None:
        """End the process now. Called from another thread, to make `run` raise."""

    def close(self) -> None:
        """Release what the handle holds."""


class Pool:
    """Hands queued jobs to whichever worker is free. Each is a `Supervisor`, or wraps one."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self.size = self.active = len(workers)
        self._jobs: deque[tuple[Any, Future[Any]]] = deque()
        self._changed = threading.Condition()
        self._closed = False
        start_server()
        self._threads = [
            threading.Thread(target=self._drive, args=(index,), daemon=True)
            for index in range(self.size)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, job: Any) -> Future[Any]:
        """Queue a job. Jobs start in the order of submission."""
        future: Future[Any] = Future()
        with self._changed:
            if self._closed:
                future.set_exception(RuntimeError("the pool is closed"))
            else:
                self._jobs.append((job, future))
                self._changed.notify_all()
        return future

    def limit(self, active: int) -> None:
        """Let only this many workers take new jobs, and at least one."""
        with self._changed:
            self.active = max(1, active)
            self._changed.notify_all()

    def close(self) -> None:
        """Abandon all jobs and end every process. Safe to repeat."""
        with self._changed:
            self._closed = True
            while self._jobs:
                self._jobs.popleft()[1].set_exception(RuntimeError("the pool is closed"))
            self._changed.notify_all()
        for thread in self._threads:
            while thread.is_alive():  # again and again, since its process may yet be starting
                for worker in self._workers:
                    worker.kill()
                thread.join(0.1)

    def _drive(self, index: int) -> None:
        while (taken := self._take(index)) is not None:
            job, future = taken
            try:
                future.set_result(self._workers[index].run(job))
            except Exception as error:
                future.set_exception(error)
        self._workers[index].close()

    def _take(self, index: int) -> tuple[Any, Future[Any]] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or (self._jobs and index < self.active))
            return None if self._closed else self._jobs.popleft()


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
