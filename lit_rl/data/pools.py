"""Where a DataModule's jobs run: in pools of processes, or with no workers in this one."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait

from lit_rl.collectors.jobs import Job
from lit_rl.collectors.workers import Played
from lit_rl.parallel.pool import Pool, Worker

PATIENCE_S = 0.2  # how often a waiting learner looks whether it was told to stop


class InProcess:
    """Stands in for a `Pool`, and does each job as it is submitted."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self.close = worker, worker.close

    def submit(self, job: Job) -> Future[Played]:
        """Do a job."""
        future: Future[Played] = Future()
        future.set_result(self._worker.run(job))
        return future


def actor_pools(make_worker: Callable[[int], Worker], workers: int) -> list[Pool]:
    """Give each actor a pool of its own, since its streams must go on in the same process."""
    return [Pool([make_worker(actor)]) for actor in range(workers)]


def results_of(futures: Sequence[Future[Played]], told_to_stop: Callable[[], bool]) -> list[Played]:
    """Wait for all of them, or for the first error. Return none if training is to stop instead."""
    while (state := wait(futures, PATIENCE_S, FIRST_EXCEPTION)).not_done:
        for future in state.done:
            future.result()
        if told_to_stop():
            return []
    return [future.result() for future in futures]
