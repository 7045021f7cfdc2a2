"""Replacing workers that die or hang, and knowing when to stop trying."""

import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from lit_rl.collector import Played
from lit_rl.errors import WorkerError, WorkerLost
from lit_rl.jobs import EpisodeJob, Job
from lit_rl.pool import Worker

_LOSSES_OF_A_JOB = 3  # in a row
_LOSSES_OF_A_WORKER = 3 * _LOSSES_OF_A_JOB
_SLACK = 3  # a case's time limit may count CPU time, and the core may be shared


class Watchdog:
    """The losses of all of a DataModule's workers, by the name of the job.

    An error that a job raises is no loss: it would only happen again, so it stops the run.
    """

    def __init__(self, timeout_s: float | None) -> None:
        self.replaced, self.causes = 0, dict[str, str]()
        self._timeout_s, self._losses, self._lock = timeout_s, Counter[str](), threading.Lock()

    def limit_s(self, job: Job) -> float | None:
        """Return how long a job may take."""
        own_s = job.case.time_limit_s if isinstance(job, EpisodeJob) else None
        return self._timeout_s and self._timeout_s + _SLACK * (own_s or 0)

    def is_hopeless(self, name: str) -> bool:
        """Whether a job has lost too many workers to be tried again."""
        return self._losses[name] >= _LOSSES_OF_A_JOB

    def record(self, name: str, cause: str | None) -> None:
        """Take note of why a job lost its worker, or with None that it was done."""
        with self._lock:
            if cause is None:
                if not self.is_hopeless(name):
                    self._losses.pop(name, None)
                return
            self._losses[name] += 1
            self.replaced, self.causes[name] = self.replaced + 1, cause
        print(f"A worker is being replaced: {cause}.", file=sys.stderr, flush=True)


class WatchedWorker:
    """Gives a job to one new worker after another. A hopeless episode's result is None."""

    def __init__(self, make_worker: Callable[[], Worker], watchdog: Watchdog) -> None:
        self._make_worker, self._watchdog = make_worker, watchdog
        self._worker: Worker | None = None
        self._is_killed = self._is_late = False
        self._losses = 0

    def run(self, job: Job) -> Played | None:
        """Play one job."""
        watchdog = self._watchdog
        while not watchdog.is_hopeless(job.name):
            try:
                played = self._attempt(job)
            except WorkerLost as error:
                if self._is_killed:
                    raise
                self.close()
                self._losses += 1
                if self._losses >= _LOSSES_OF_A_WORKER:
                    raise WorkerError(f"workers keep failing, lastly {error}") from None
                watchdog.record(job.name, str(error))
            else:
                self._losses = 0
                watchdog.record(job.name, None)
                return played
        if isinstance(job, EpisodeJob):
            return None
        raise WorkerError(f"workers keep failing, lastly {watchdog.causes[job.name]}")

    def kill(self) -> None:
        """End the process now, and any that is starting."""
        self._is_killed = True
        self._end()

    def close(self) -> None:
        """Release the worker."""
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.kill()
            worker.close()

    def _attempt(self, job: Job) -> Played:
        self._worker, self._is_late = self._worker or self._make_worker(), False
        if self._is_killed:
            raise WorkerLost("it was told to stop")
        if (limit_s := self._watchdog.limit_s(job)) is None:
            return self._worker.run(job)
        timer = threading.Timer(limit_s, self._give_up)
        timer.daemon = True
        timer.start()
        try:
            return self._worker.run(job)
        finally:
            timer.cancel()
            timer.join()
            if self._is_late:
                raise WorkerLost(f"{job.name} took over {limit_s:g} s (data.job_timeout_s)")

    def _give_up(self) -> None:
        self._is_late = True
        self._end()

    def _end(self) -> None:
        with suppress(AttributeError):  # it is between two workers
            self._worker.kill()  # type: ignore[union-attr]
