"""Replacing workers that die or hang, and knowing when to stop trying."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import cast

from lit_rl.collectors.jobs import EpisodeJob, Job
from lit_rl.collectors.workers import Played
from lit_rl.errors import WorkerCrashed, WorkerError, WorkerLost
from lit_rl.parallel.pool import Worker
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_LOSSES_OF_A_JOB = 3  # in a row
_LOSSES_OF_A_WORKER = 3 * _LOSSES_OF_A_JOB
_START_S = 60.0  # more for a worker's first job
_SLACK = 3  # a case's time limit may count CPU time, and the core may be shared


class Watchdog:
    """The losses of all of a DataModule's workers.

    An error that a job raises is no loss: it would only happen again, so it stops the run.
    """

    def __init__(self, timeout_s: float | None) -> None:
        self.replaced, self._timeout_s, self._lock = 0, timeout_s, threading.Lock()
        self.hopeless: dict[str, str] = {}  # jobs that are not tried again, and how they last ended

    def limit_s(self, job: Job) -> float | None:
        """Return how long a job may take."""
        own_s = job.case.time_limit_s if isinstance(job, EpisodeJob) else None
        return self._timeout_s and self._timeout_s + _SLACK * (own_s or 0)

    def record(self, cause: str) -> None:
        """Take note of a lost worker."""
        with self._lock:
            self.replaced += 1
        log.warning(f"A worker is being replaced: {cause}.")


class WatchedWorker:
    """Gives a job to one new worker after another. A hopeless episode's result is None."""

    def __init__(
        self, make_worker: Callable[[], Worker], watchdog: Watchdog, blames_policy: bool = False
    ) -> None:
        self._make_worker, self._watchdog = make_worker, watchdog
        self._blames_policy = blames_policy
        self._worker: Worker | None = None
        self._is_killed = self._is_late = False
        self._losses = 0

    def run(self, job: Job) -> Played | None:
        """Play one job."""
        # Counted here and not by name: a lost node takes all the samples of a case at once.
        watchdog, tries = self._watchdog, 0
        while job.name not in watchdog.hopeless:
            try:
                played = self._attempt(job)
            except WorkerLost as error:
                if self._is_killed:
                    raise
                self.close()
                self._losses, tries = self._losses + 1, tries + 1
                if self._losses >= _LOSSES_OF_A_WORKER:
                    raise WorkerError(f"workers keep failing, lastly {error}") from None
                watchdog.record(str(error))
                if isinstance(error, WorkerCrashed) and self._blames_policy:
                    job = replace(cast(EpisodeJob, job), has_crashed=True)
                if tries == _LOSSES_OF_A_JOB:
                    watchdog.hopeless[job.name] = str(error)
            else:
                self._losses = 0
                return played
        if isinstance(job, EpisodeJob):
            return None
        raise WorkerError(f"workers keep failing, lastly {watchdog.hopeless[job.name]}")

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
        start_s = _START_S if self._worker is None else 0
        self._worker, self._is_late = self._worker or self._make_worker(), False
        if self._is_killed:
            raise WorkerLost("it was told to stop")
        if (limit_s := self._watchdog.limit_s(job)) is None:
            return self._worker.run(job)
        timer = threading.Timer(limit_s + start_s, self._give_up)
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
