"""Playing a lost job again, and knowing when to stop trying."""

import math
import threading
from collections.abc import Callable
from dataclasses import replace

from lit_rl.collectors.jobs import EpisodeJob, Job
from lit_rl.collectors.workers import Played
from lit_rl.errors import WorkerCrashed, WorkerError, WorkerHung, WorkerLost
from lit_rl.parallel.pool import Worker
from lit_rl.parallel.supervisor import Supervisor
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_LOSSES_OF_A_JOB = 3  # in a row
_LOSSES_OF_A_WORKER = 3 * _LOSSES_OF_A_JOB
_SLACK = 3  # a case's time limit may count CPU time, and the core may be shared


class Failures:
    """The losses of all of a DataModule's workers.

    An error that a job raises is no loss: it would only happen again, so it stops the run.
    """

    def __init__(self, timeout_s: float | None) -> None:
        self.replaced, self._timeout_s, self._lock = 0, timeout_s or math.inf, threading.Lock()
        self.hopeless: dict[str, str] = {}  # jobs that are not tried again, and how they last ended

    def limit_s(self, job: Job) -> float:
        """Return how long a job may take."""
        own_s = job.case.time_limit_s if isinstance(job, EpisodeJob) else None
        return self._timeout_s + _SLACK * (own_s or 0)

    def record(self, cause: str) -> None:
        """Take note of a lost worker."""
        with self._lock:
            self.replaced += 1
        log.warning(f"A worker is being replaced: {cause}.")


class RetryingWorker(Supervisor):
    """Gives a job to one new worker after another. A hopeless episode's result is None."""

    def __init__(self, make_worker: Callable[[], Worker], failures: Failures) -> None:
        super().__init__(make_worker)
        self._failures, self._losses = failures, 0

    def run(self, job: Job) -> Played | None:
        """Play one job."""
        # Counted here and not by name: a lost node takes all the samples of a case at once.
        failures, tries = self._failures, 0
        while job.name not in failures.hopeless:
            try:
                played = self.attempt(job, failures.limit_s(job))
            except WorkerLost as error:
                is_hung = isinstance(error, WorkerHung)
                cause = f"{job.name} {error} (data.job_timeout_s)" if is_hung else str(error)
                self._losses, tries = self._losses + 1, tries + 1
                if self._losses >= _LOSSES_OF_A_WORKER:
                    raise WorkerError(f"workers keep failing, lastly {cause}") from None
                failures.record(cause)
                if isinstance(error, WorkerCrashed) and isinstance(job, EpisodeJob):
                    job = replace(job, has_crashed=job.case.forfeits)
                if tries == _LOSSES_OF_A_JOB:
                    failures.hopeless[job.name] = cause
            else:
                self._losses = 0
                return played
        if isinstance(job, EpisodeJob):
            return None
        raise WorkerError(f"workers keep failing, lastly {failures.hopeless[job.name]}")
