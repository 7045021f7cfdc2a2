"""Replacing a worker that has stalled."""

import sys
import threading
from collections.abc import Callable

from lit_rl.collector import CollectorWorker, Played
from lit_rl.errors import WorkerError
from lit_rl.jobs import Job

_TRIES = 3


class WatchedWorker:
    """Kills a worker whose job takes too long, and gives the job to a new one."""

    def __init__(self, make_worker: Callable[[], CollectorWorker], timeout_s: float) -> None:
        self._make_worker, self._timeout_s = make_worker, timeout_s
        self._worker, self._is_killed, self._is_late = make_worker(), False, False

    def run(self, job: Job) -> Played:
        """Play one job."""
        stalled = f"{job.name} took over {self._timeout_s:g} s (data.job_timeout_s)"
        for tries in range(_TRIES):
            if tries:
                print(f"{stalled}, and is being replaced.", file=sys.stderr, flush=True)
                self._replace()
            if (played := self._attempt(job)) is not None:
                return played
        raise WorkerError(f"{stalled}, {_TRIES} times running")

    def kill(self) -> None:
        """End the process now, and any that is starting in its place."""
        self._is_killed = True
        self._worker.kill()

    def close(self) -> None:
        """Release the worker."""
        self._worker.close()

    def _attempt(self, job: Job) -> Played | None:
        timer, played = threading.Timer(self._timeout_s, self._give_up), None
        timer.daemon = True
        timer.start()
        try:
            played = self._worker.run(job)
        except WorkerError:
            if self._is_killed or not self._is_late:
                raise
        finally:
            timer.cancel()
            timer.join()
        return None if self._is_late else played

    def _give_up(self) -> None:
        self._is_late = True
        self._worker.kill()

    def _replace(self) -> None:
        stalled, self._worker, self._is_late = self._worker, self._make_worker(), False
        stalled.close()
        if self._is_killed:
            self._worker.kill()
