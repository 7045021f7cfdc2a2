"""Watching a worker process, for training and evaluation alike."""

import threading
from collections.abc import Callable
from typing import Any

from lit_rl.errors import WorkerError, WorkerHung
from lit_rl.parallel.pool import Worker

_START_S = 60.0  # more for a worker's first job
_TICK_S = 0.5


class Supervisor:
    """Starts a worker for its first job, kills it if it falls silent, and replaces it if it fails.

    The clock is kept here, so it also catches a process that is stopped, or never releases the GIL.
    A subclass's `run` decides whether a lost job gets another attempt.
    """

    def __init__(self, make_worker: Callable[[], Worker]) -> None:
        self._make_worker = make_worker
        self._worker: Worker | None = None
        self._is_killed = self._is_hung = False
        self._silent_s = 0.0

    def attempt(self, job: Any, limit_s: float) -> Any:
        """Do a job once. Raise `WorkerLost` if the worker dies, or goes so long with no `beat`."""
        self._silent_s, self._is_hung = -_START_S if self._worker is None else 0.0, False
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(limit_s, done), daemon=True)
        watcher.start()
        try:
            self._worker = self._worker or self._make_worker()
            return self._worker.run(job)
        except Exception:
            self.close()
            if self._is_killed:
                raise WorkerError("the worker was told to stop") from None
            if self._is_hung:
                raise WorkerHung(f"took over {limit_s:g} s") from None
            raise
        finally:
            done.set()
            watcher.join()
            if self._is_hung:  # even if its result came just in time
                self.close()

    def beat(self) -> None:
        """Take note that the job makes progress."""
        self._silent_s = 0.0

    def kill(self) -> None:
        """End the process now, and fail its job for good."""
        self._is_killed = True
        self._end()

    def close(self) -> None:
        """Release the worker. The next job gets a new one."""
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.kill()
            worker.close()

    def _watch(self, limit_s: float, done: threading.Event) -> None:
        # In ticks and not by a deadline, so that a suspended run does not lose its workers.
        while not done.wait(_TICK_S):
            if self._silent_s >= limit_s:
                self._is_hung = True
                self._end()
            self._silent_s += _TICK_S

    def _end(self) -> None:
        if (worker := self._worker) is not None:
            worker.kill()
