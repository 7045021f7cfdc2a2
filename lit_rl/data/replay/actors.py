"""Filling a replay buffer: in this process, in rounds of workers, or while the learner trains."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from lit_rl.collectors.jobs import Job
from lit_rl.collectors.workers import Played
from lit_rl.data.pools import PATIENCE_S, actor_pools, results_of
from lit_rl.data.replay.rate_limiter import RateLimiter
from lit_rl.parallel.pool import Worker


class Actors:
    """Whichever side is ahead waits: an actor for its next job, or the learner for frames.

    Args:
        make_worker: Builds an actor, given its number.
        make_job: Returns an actor's next job.
        store: Writes an actor's result to the buffer, and returns how many frames it held.
        workers: Processes; with 0 there is one actor, in this process.
        asynchronous: Whether results are stored, and jobs given out, while the learner trains.
    """

    def __init__(
        self,
        make_worker: Callable[[int], Worker],
        make_job: Callable[[int], Job],
        store: Callable[[int, Played], int],
        limiter: RateLimiter,
        frames_per_job: int,
        workers: int,
        asynchronous: bool,
    ) -> None:
        self.limiter, self._frames_per_job = limiter, frames_per_job
        self._asynchronous = asynchronous
        self._make_job, self._store = make_job, store
        self._own = None if workers else make_worker(0)
        self._pools = actor_pools(make_worker, workers)
        self._changed = threading.Condition()
        self._idle = deque((actor, time.perf_counter()) for actor in range(workers))
        self._error: BaseException | None = None
        self._closed = False
        self.learner_waiting_s = self.actor_waiting_s = 0.0  # the latter is the mean over actors

    def earn_batch(self, before_jobs: Callable[[], None], told_to_stop: Callable[[], bool]) -> bool:
        """Return once the learner may take a batch, or False if it is to stop instead."""
        while self._error is not None or not self.limiter.allows_batch():
            if self._error is not None:
                raise self._error
            if told_to_stop():
                return False
            started = time.perf_counter()
            before_jobs()
            if self._asynchronous:
                self._await_arrival()
            else:
                self._collect_round(told_to_stop)
            if self.limiter.sampled:  # the warm-up and the workers' start are no imbalance
                self.learner_waiting_s += time.perf_counter() - started
        if self._asynchronous:
            before_jobs()
        with self._changed:
            self.limiter.sampled += self.limiter.batch_size
            self._dispatch()
        return True

    def close(self) -> None:
        """End the workers."""
        with self._changed:
            self._closed = True
        for pool in self._pools:
            pool.close()
        if self._own is not None:
            self._own.close()

    def _collect_round(self, told_to_stop: Callable[[], bool]) -> None:
        """Store one job of each actor, in their order, so that a run can be repeated exactly."""
        if self._own is not None:
            self.limiter.collected += self._store(0, self._own.run(self._make_job(0)))
            return
        futures = [self._submit()[1] for _ in self._pools]
        for actor, played in enumerate(results_of(futures, told_to_stop)):
            self.limiter.collected += self._store(actor, played)
            self._idle.append((actor, time.perf_counter()))

    def _await_arrival(self) -> None:
        with self._changed:
            self._dispatch()
            self._changed.wait_for(lambda: self._error or self.limiter.allows_batch(), PATIENCE_S)

    def _dispatch(self) -> None:
        # Actors may be one job each ahead of the learner, or it would wait for every job.
        while self._asynchronous and self._idle and not self._closed:
            lead = len(self._idle) * self._frames_per_job
            if self.limiter.wants_no_more(self.limiter.collected - lead):
                return
            actor, future = self._submit()
            future.add_done_callback(partial(self._arrive, actor))

    def _submit(self) -> tuple[int, Future[Played]]:
        actor, since = self._idle.popleft()
        if self.limiter.sampled:
            self.actor_waiting_s += (time.perf_counter() - since) / len(self._pools)
        return actor, self._pools[actor].submit(self._make_job(actor))

    def _arrive(self, actor: int, future: Future[Played]) -> None:
        """Runs in the actor's own thread."""
        with self._changed:
            try:
                self.limiter.collected += self._store(actor, future.result())
                self._idle.append((actor, time.perf_counter()))
                self._dispatch()
            except Exception as error:
                self._error = self._error or error
            self._changed.notify_all()
