"""On-policy batches of whole episodes, in groups that share a case."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from lightning import LightningModule, Trainer
from tensordict import TensorDict

from lit_rl.data.base import CollectorDataModule
from lit_rl.data.needs import Episodes, needs_of
from lit_rl.data.pools import PATIENCE_S, InProcess
from lit_rl.data.rollout.capping import AdaptiveCapping, CappedWorker
from lit_rl.data.rollout.groups import Group, Skips, collate, draw_jobs
from lit_rl.data.rollout.utilisation import Utilisation
from lit_rl.data.tally import Tally
from lit_rl.errors import WorkerError, require
from lit_rl.parallel import ranks
from lit_rl.parallel.pool import Pool, Worker, usable_cores
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)


class EpisodeGroups(Tally):
    """Deals training cases to whichever worker is free, and takes the first groups to finish."""

    def __init__(
        self,
        data: CollectorDataModule,
        groups: int,
        samples: int,
        asynchronous: bool,
        cap: float | None,
    ) -> None:
        self._data, self._groups, self._samples = data, groups, samples
        self._asynchronous = asynchronous
        self._capping = None if cap is None else AdaptiveCapping(cap)
        self._groups_drawn = self._groups_taken = self._episodes = 0
        self._set_aside: dict[str, str] = {}  # cases that keep ending their workers, and how
        self._skips = Skips()
        self._pending: list[Group] = []
        self._pool: Pool | InProcess | None = None
        self._times = Utilisation(max(data.workers, 1))

    def check(self, module: LightningModule) -> None:
        """Refuse an algorithm that needs other batches."""
        least = needs_of(module, Episodes, self._data).least_samples
        require(
            self._samples >= least, f"this model.baseline needs data.samples of {least} or more"
        )

    @contextmanager
    def sparing_cores(self, cores: int) -> Iterator[None]:
        """Rest workers as far as other work needs their cores: sharing one skews timed rewards."""
        if not isinstance(pool := self._pool, Pool):
            yield
            return
        active = max(1, min(self._data.workers, max(self._data.workers, usable_cores()) - cores))
        self._times.set_active(active)
        pool.limit(active)
        try:
            yield
        finally:
            pool.limit(pool.size)
            self._times.set_active(self._data.workers)

    def summary(self) -> dict[str, Any]:
        return {
            "episodes": self._episodes,
            "set_aside": dict(self._set_aside),
            "workers_replaced": self._data.failures.replaced,
            "skipped": dict(sorted(self._skips.reasons.items())),
            **self._times.figures(),
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "groups_taken": self._groups_taken,
            "episodes": self._episodes,
            "skips": asdict(self._skips),
            "seconds": dict(self._times.seconds),
        }

    def load_state_dict(self, state: dict[str, Any], is_first_rank: bool) -> None:
        self._skips = Skips(**state["skips"])
        self._groups_drawn = self._groups_taken = state["groups_taken"]
        self._episodes, self._times.seconds = state["episodes"], dict(state["seconds"])
        if self._capping is not None:
            self._capping.episodes = self._episodes // ranks.count()

    def close(self) -> None:
        """End the workers."""
        self._pending.clear()
        self._times.stop()
        if self._pool is not None:
            self._pool.close()
        self._pool = None

    def batches(self) -> Iterator[TensorDict]:
        """Yield batches until training is to stop."""
        # A checkpoint can fall between two steps of one batch.
        needs = needs_of(self._data.fitting.lightning_module, Episodes, self._data)
        if needs.unfinished is not None:
            yield needs.unfinished
        while True:
            asked = time.perf_counter()
            self._start()
            if not (groups := self._gather()):
                return
            self._account(groups)
            batch = collate(groups, self._version)
            batch["figures"] = self._figures()
            handed = time.perf_counter()
            self._times.seconds["collecting"] += handed - asked
            yield batch
            self._times.seconds["learning"] += time.perf_counter() - handed

    def start_rank(self) -> None:
        """Take this rank's share of the training cases."""
        rank, count = self._data.fitting.global_rank, ranks.count()
        self._all_cases = shared = ranks.from_first([] if rank else self._data.task.cases("train"))
        if self._data.task.objective().column != self._data.task.time_column:
            self._capping = None
        self._cases = shared[rank::count] if len(shared) >= count else shared

    def own_count(self) -> float:
        cases = [case for case in self._cases if case.name not in self._set_aside]
        return not self._skips.offer_nothing(cases)

    def take_total(self, total: float, own: float, trainer: Trainer) -> None:
        if not total:
            raise self._skips.complaint()

    def _start(self) -> None:
        """Publish the learner's weights, and start the workers if this is the first batch."""
        self._version = self._data.publish()
        if self._pool is not None:
            return
        make_plain = self._data.worker_maker()

        def make_worker(index: int) -> Worker:
            worker = make_plain(index)
            if self._capping is None:
                return worker
            return CappedWorker(worker, self._capping, self._data.task.objective().column)

        self._times.start()
        workers = [make_worker(index) for index in range(self._data.workers)]
        self._pool = Pool(workers) if workers else InProcess(make_worker(0))

    def _gather(self) -> list[Group]:
        """Wait for the first groups to finish. Return none if training is to stop instead."""
        while True:
            self._top_up()
            running = [f for group in self._pending for f in group.futures if not f.done()]
            done = [group for group in self._pending if group.done()]
            if lost := [group for group in self._pending if group.is_lost()]:
                self._put_aside(lost)
                continue
            finished = done[: self._groups]
            if len(finished) == self._groups:
                self._pending = [group for group in self._pending if group not in finished]
                return finished
            if self._data.told_to_stop():
                return []
            wait(running, timeout=PATIENCE_S, return_when=FIRST_COMPLETED)

    def _top_up(self) -> None:
        def has_enough() -> bool:
            if len(self._pending) < self._groups:
                return False
            # A batch of jobs waits beyond those running, so workers go on while the learner works.
            ahead = self._data.workers + self._data.episodes_per_batch
            unfinished = sum(not f.done() for group in self._pending for f in group.futures)
            # Workers that outrun the learner are held back, or the policy lag would grow for ever.
            backlog = sum(group.done() for group in self._pending) > self._groups
            return not self._asynchronous or backlog or unfinished >= ahead

        assert self._pool is not None
        rank = self._data.fitting.global_rank
        while not has_enough() and not self._data.told_to_stop():
            jobs = draw_jobs(
                self._cases, self._samples, self._data.run_seed, rank, self._groups_drawn
            )
            self._groups_drawn += 1
            chance = 1 if self._capping is None else self._capping.chance(jobs[0].case)
            if np.random.default_rng(jobs[0].env_seed).random() < chance:
                self._pending.append(Group(jobs[0].case, [self._pool.submit(job) for job in jobs]))
            else:
                self._groups_taken += 1

    def _put_aside(self, lost: list[Group]) -> None:
        """Later groups of these cases come back at once, with no worker started for them."""
        self._pending = [group for group in self._pending if group not in lost]
        self._groups_taken += len(lost)
        for name in {group.case.name for group in lost} - self._set_aside.keys():
            self._set_aside[name] = cause = self._data.failures.hopeless[name]
            log.warning(f"{name} is set aside, as it keeps ending its workers.")
            if all(case.name in self._set_aside for case in self._cases):
                self._cases = self._all_cases  # the other ranks' share may be sound
            if all(case.name in self._set_aside for case in self._cases):
                raise WorkerError(f"workers keep failing, lastly {cause}")

    def _account(self, groups: list[Group]) -> None:
        self._episodes += self._data.episodes_per_batch * ranks.count()
        for group in groups:
            self._groups_taken += 1
            self._times.seconds["in_system"] += sum(o.system_s for o in group.outcomes())
            self._skips.judge(group)

    def _figures(self) -> dict[str, float]:
        counts = {
            "skipped_cases": len(self._skips.reasons),
            "workers_replaced": self._data.failures.replaced,
        }
        return self._times.figures() | {name: float(count) for name, count in counts.items()}
