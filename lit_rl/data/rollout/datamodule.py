"""The on-policy DataModule: batches of whole episodes, each trained on once."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch
from lightning import LightningModule
from tensordict import TensorDict

from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.hooks import PolicyAware
from lit_rl.collectors.jobs import EpisodeJob
from lit_rl.collectors.streams import StreamTask
from lit_rl.collectors.workers import Played, Weights
from lit_rl.data.base import CollectorDataModule
from lit_rl.data.needs import Episodes, needs_of
from lit_rl.data.rollout.capping import AdaptiveCapping, CappedWorker
from lit_rl.data.rollout.groups import Group, Skips, collate, draw_jobs
from lit_rl.data.rollout.utilisation import Utilisation
from lit_rl.errors import WorkerError, require, require_positive
from lit_rl.parallel import ranks
from lit_rl.parallel.pool import Pool, Worker, limited, usable_cores
from lit_rl.policies.base import Policy
from lit_rl.task import Backend, Case, Task
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)


class RolloutData(CollectorDataModule):
    """Play training cases in worker processes that live for the whole run.

    Args:
        task: The problem. `fit` fills it in.
        workers: Collector processes of each rank; 0 collects in the training process.
        devices: Where the workers' policies run, dealt out in turn. The default is the CPU.
        cases_per_batch: Cases in each rank's batch.
        samples: Episodes played on each of them, with the same environment seed.
        batches_per_epoch: What `trainer.max_epochs` counts.
        asynchronous: Let the workers go on while the learner trains. Otherwise each batch is played
            with the newest weights, and a run with a deterministic reward repeats exactly.
        backend: Where workers and validation run: `local`, or on a `ray` cluster.
        job_timeout_s: A worker is replaced if an episode takes this much longer than three times
            its case's time limit; null waits for ever.
        cap: Where the objective is a time: an episode is cut short at this many times the quickest
            on its case and seed, and hard cases are drawn less often. Null does neither.
    """

    def __init__(
        self,
        task: Task,
        workers: int = 2,
        *,
        devices: list[str] | None = None,
        cases_per_batch: int = 4,
        samples: int = 4,
        batches_per_epoch: int = 100,
        asynchronous: bool = True,
        backend: Backend = "local",
        job_timeout_s: float | None = 120.0,
        cap: float | None = None,
    ) -> None:
        super().__init__(task, workers, devices, batches_per_epoch, backend, job_timeout_s)
        require(
            not isinstance(task, StreamTask), f"RolloutData cannot play a {type(task).__name__}"
        )
        require_positive("data", cases_per_batch=cases_per_batch, samples=samples)
        require(cap is None or cap > 1, f"data.cap must be above 1, not {cap}")
        self._capping = None if cap is None else AdaptiveCapping(cap)
        self.cases_per_batch, self.samples = cases_per_batch, samples
        self.asynchronous = asynchronous and workers > 0
        self._groups_drawn = self._groups_taken = self._episodes = 0
        self._set_aside: dict[str, str] = {}  # cases that keep ending their workers, and how
        self._skips = Skips()
        self._pending: list[Group] = []
        self._pool: Pool | None = None
        self._own_worker: Worker | None = None
        self._weights = Weights(0, {})
        self._times = Utilisation(max(workers, 1))

    @property
    def episodes_per_batch(self) -> int:
        return self.cases_per_batch * self.samples

    def check(self, module: LightningModule, learner: torch.device) -> None:
        least = needs_of(module, Episodes, self).least_samples
        require(self.samples >= least, f"this model.baseline needs data.samples of {least} or more")
        if isinstance(self.task, PolicyAware):
            self.task.adapt_to(cast(Policy, module.policy))

    @contextmanager
    def sparing_cores(self, cores: int) -> Iterator[None]:
        """Rest workers as far as other work needs their cores: sharing one skews timed rewards."""
        if self._pool is None:
            yield
            return
        active = max(1, min(self.workers, max(self.workers, usable_cores()) - cores))
        self._times.set_active(active)
        try:
            with limited(self._pool, active):
                yield
        finally:
            self._times.set_active(self.workers)

    def summary(self) -> dict[str, Any]:
        return {
            "episodes": self._episodes,
            "set_aside": dict(self._set_aside),
            "workers_replaced": self._watchdog.replaced,
            "skipped": dict(sorted(self._skips.reasons.items())),
            **self._times.figures(),
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self.run_seed,
            "groups_taken": self._groups_taken,
            "episodes": self._episodes,
            "skips": asdict(self._skips),
            "seconds": dict(self._times.seconds),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.run_seed, self._skips = state_dict["seed"], Skips(**state_dict["skips"])
        self._groups_drawn = self._groups_taken = state_dict["groups_taken"]
        self._episodes, self._times.seconds = state_dict["episodes"], dict(state_dict["seconds"])

    def close(self) -> None:
        self._pending.clear()
        self._times.stop()
        if self._pool is not None:
            self._pool.close()
        if self._own_worker is not None:
            self._own_worker.close()
        self._pool = self._own_worker = None

    def batches(self) -> Iterator[TensorDict]:
        # A checkpoint can fall between two steps of one batch.
        needs = needs_of(self.fitting.lightning_module, Episodes, self)
        if needs.unfinished is not None:
            yield needs.unfinished
        while True:
            asked = time.perf_counter()
            self._start()
            if not (groups := self._gather()):
                return
            self._account(groups)
            batch = collate(groups, self._weights.version)
            batch["figures"] = self._figures()
            handed = time.perf_counter()
            self._times.seconds["collecting"] += handed - asked
            yield batch
            self._times.seconds["learning"] += time.perf_counter() - handed

    def _shared_setup(self) -> list[Case]:
        return self.task.cases("train")

    def _take_setup(self, shared: list[Case]) -> None:
        rank, count = self.fitting.global_rank, ranks.count()
        self._all_cases = shared
        if self.task.objective().column != self.task.time_column:
            self._capping = None
        self._cases = shared[rank::count] if len(shared) >= count else shared

    def _local_count(self) -> float:
        cases = [case for case in self._cases if case.name not in self._set_aside]
        return not self._skips.offer_nothing(cases)

    def _take_total(self, total: float, own: float) -> None:
        if not total:
            raise self._skips.complaint()

    def _start(self) -> None:
        """Publish the learner's weights, and start the workers if this is the first batch."""
        self._weights = Weights(self._weights.version + 1, SavedPolicy.of(self._policy).arrays)
        if self._pool is not None or self._own_worker is not None:
            return
        make_plain = self._worker_maker()

        def make_worker(index: int) -> Worker:
            worker = make_plain(index)
            if self._capping is None:
                return worker
            return CappedWorker(worker, self._capping, self.task.objective().column)

        self._times.start()
        if self.workers:
            self._pool = Pool(make_worker, self.workers)
        else:
            self._own_worker = make_worker(0)

    def _gather(self) -> list[Group]:
        """Wait for the first groups to finish. Return none if training is to stop instead."""
        while True:
            self._top_up()
            running = [f for group in self._pending for f in group.futures if not f.done()]
            done = [group for group in self._pending if group.done()]
            if lost := [group for group in self._pending if group.is_lost()]:
                self._put_aside(lost)
                continue
            finished = done[: self.cases_per_batch]
            if len(finished) == self.cases_per_batch:
                self._pending = [group for group in self._pending if group not in finished]
                return finished
            if self._told_to_stop():
                return []
            wait(running, timeout=0.2, return_when=FIRST_COMPLETED)

    def _top_up(self) -> None:
        def has_enough() -> bool:
            if len(self._pending) < self.cases_per_batch:
                return False
            # A batch of jobs waits beyond those running, so workers go on while the learner works.
            ahead = self.workers + self.episodes_per_batch
            unfinished = sum(not f.done() for group in self._pending for f in group.futures)
            # Workers that outrun the learner are held back, or the policy lag would grow for ever.
            backlog = sum(group.done() for group in self._pending) > self.cases_per_batch
            return not self.asynchronous or backlog or unfinished >= ahead

        rank = self.fitting.global_rank
        while not has_enough() and not self._told_to_stop():
            jobs = draw_jobs(self._cases, self.samples, self.run_seed, rank, self._groups_drawn)
            self._groups_drawn += 1
            chance = 1 if self._capping is None else self._capping.chance(jobs[0].case)
            if np.random.default_rng(jobs[0].env_seed).random() < chance:
                self._pending.append(Group(jobs[0].case, [self._submit(job) for job in jobs]))
            else:
                self._groups_taken += 1

    def _submit(self, job: EpisodeJob) -> Future[Played]:
        if self._pool is not None:
            return self._pool.submit(job)
        assert self._own_worker is not None
        future: Future[Played] = Future()
        future.set_result(self._own_worker.run(job))
        return future

    def _put_aside(self, lost: list[Group]) -> None:
        """Later groups of these cases come back at once, with no worker started for them."""
        self._pending = [group for group in self._pending if group not in lost]
        self._groups_taken += len(lost)
        for name in {group.case.name for group in lost} - self._set_aside.keys():
            self._set_aside[name] = cause = self._watchdog.hopeless[name]
            log.warning(f"{name} is set aside, as it keeps ending its workers.")
            if all(case.name in self._set_aside for case in self._cases):
                self._cases = self._all_cases  # the other ranks' share may be sound
            if all(case.name in self._set_aside for case in self._cases):
                raise WorkerError(f"workers keep failing, lastly {cause}")

    def _account(self, groups: list[Group]) -> None:
        self._episodes += self.episodes_per_batch * ranks.count()
        for group in groups:
            self._groups_taken += 1
            self._times.seconds["in_system"] += sum(o.system_s for o in group.outcomes())
            self._skips.judge(group)

    def _figures(self) -> dict[str, float]:
        counts = {
            "skipped_cases": len(self._skips.reasons),
            "workers_replaced": self._watchdog.replaced,
        }
        return self._times.figures() | {name: float(count) for name, count in counts.items()}
