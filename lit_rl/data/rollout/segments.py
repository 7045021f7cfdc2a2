"""On-policy batches of consecutive steps of vector environments.

A batch is a TensorDict [T, N], where N counts the environments of all workers:

    the observation keys, and the policy's `out_keys`
    next     the observation keys, `reward` and `terminated`
    valid    false for the step after an episode's end, in which the environment only resets.
             Its observation is still that episode's last, so the policy has valued it
"""

import math
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from lightning import LightningModule
from tensordict import TensorDict

from lit_rl.collectors.streams import Stream, StreamTask, VectorStream
from lit_rl.collectors.workers import Played
from lit_rl.data.buffers.placement import Placement
from lit_rl.data.buffers.storage import RingStorage
from lit_rl.data.job_factory import JobFactory
from lit_rl.data.needs import Segments, needs_of
from lit_rl.data.rollout.source import BatchSource
from lit_rl.data.statistics import EpisodeStatistics
from lit_rl.errors import require
from lit_rl.parallel.pool import Pool, Worker
from lit_rl.utils.curves import log_curves

if TYPE_CHECKING:
    from lit_rl.data.rollout.datamodule import RolloutData


class StreamSegments(BatchSource):
    """One job of each worker makes a batch. Asynchronous workers play the next meanwhile."""

    def __init__(self, data: "RolloutData", steps: int, max_frames: int | None) -> None:
        self._data, self._steps, self._max_frames = data, steps, max_frames
        self._own_frames = self._other_frames = self._episodes = 0
        self._statistics = EpisodeStatistics()
        self._statistics.latest["data/learner_waiting_s"] = 0.0
        self._own_worker: Worker | None = None
        self._pools: list[Pool] = []  # one each, since a stream must go on in the same process
        self._running: list[Future[Played]] = []
        data.agreed_frames = 0

    @property
    def frames(self) -> int:
        """All ranks' frames, as far as this one knows of them."""
        return self._own_frames + self._other_frames

    def check(self, module: LightningModule) -> None:
        data, stream = self._data, self.shared_setup()
        needs = needs_of(module, Segments, data)
        name = type(data.task).__name__
        require(isinstance(stream, VectorStream), f"RolloutData cannot play a {name}")
        frames = self._steps * stream.envs * max(data.workers, 1)
        require(
            frames >= needs.least_frames,
            f"a batch has {frames} frames, and the model needs {needs.least_frames}: "
            "raise data.steps_per_job" + (f", or lower {needs.set_by}" if needs.set_by else ""),
        )

    def shared_setup(self) -> Stream:
        return cast(StreamTask, self._data.task).stream()

    def take_setup(self, shared: Stream) -> None:
        self._stream = shared

    def batches(self) -> Iterator[TensorDict]:
        data = self._data
        if self._own_worker is None and not self._pools:
            self._start()
        while True:
            asked, version = time.perf_counter(), data.publish()
            if (results := self._collect()) is None:
                return
            batch = self._as_batch([played.result for played in results])
            if data.asynchronous:
                self._submit()
            figures = self._statistics.latest
            figures["data/learner_waiting_s"] += time.perf_counter() - asked
            figures["data/policy_lag_batches"] = version - results[0].version
            figures["data/workers_replaced"] = data.failures.replaced
            yield batch

    def local_count(self) -> float:
        return self._own_frames

    def take_total(self, total: float, own: float) -> None:
        self._data.agreed_frames, self._other_frames = int(total), int(total - own)
        log_curves(self._data.fitting, self._statistics.figures())

    def share_done(self) -> float:
        return self.frames / (self._max_frames or math.inf)

    def headline(self) -> dict[str, Any]:
        shown = {k: v for k, v in self._statistics.figures().items() if k == "train/return"}
        return {"frames": str(self.frames), **shown}

    def summary(self) -> dict[str, Any]:
        figures = {name.split("/")[1]: value for name, value in self._statistics.figures().items()}
        return self.state_dict() | figures

    def state_dict(self) -> dict[str, Any]:
        return {"frames": self.frames, "episodes": self._episodes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._data.agreed_frames = frames = state_dict["frames"]
        self._episodes = state_dict["episodes"]
        self._own_frames = frames if self._data.fitting.is_global_zero else 0
        self._other_frames = frames - self._own_frames

    def close(self) -> None:
        for pool in self._pools:
            pool.close()
        if self._own_worker is not None:
            self._own_worker.close()
        self._own_worker, self._pools, self._running = None, [], []

    def _start(self) -> None:
        data, stream, actors = self._data, self._stream, max(self._data.workers, 1)
        # With the frames in the seed, a resumed run does not replay the first episodes.
        root = np.random.default_rng([data.run_seed, data.fitting.global_rank, self.frames])
        self._jobs = JobFactory(stream, self._steps, root.spawn(actors), remembers=False)
        # The ring joins each job to the last one's end, and rebuilds frame stacks.
        rows = self._steps + (stream.stacked_frames() or 1) + 2
        self._ring = RingStorage(stream, actors * stream.envs, rows, Placement(torch.device("cpu")))
        make_worker = data.worker_maker()

        def make_own(actor: int, _: int) -> Worker:
            return make_worker(actor)

        self._pools = [Pool(partial(make_own, actor), 1) for actor in range(data.workers)]
        if not data.workers:
            self._own_worker = make_worker(0)

    def _job(self, actor: int) -> Any:
        return self._jobs.job(actor, np.zeros(self._stream.envs), self.frames)

    def _submit(self) -> None:
        self._running = [pool.submit(self._job(actor)) for actor, pool in enumerate(self._pools)]

    def _collect(self) -> list[Played] | None:
        """Return each worker's next result, or None if training is to stop instead."""
        if self._own_worker is not None:
            return [self._own_worker.run(self._job(0))]
        if not self._running:
            self._submit()
        while (state := wait(self._running, 0.2, FIRST_EXCEPTION)).not_done:
            for future in state.done:
                future.result()
            if self._data.told_to_stop():
                return None
        finished, self._running = self._running, []
        return [future.result() for future in finished]

    def _as_batch(self, segments: list[TensorDict]) -> TensorDict:
        written = []
        for actor, segment in enumerate(segments):
            rows = segment["rows"]
            indices = self._ring.next_indices(actor * self._stream.envs, *rows.shape)
            self._ring.set(indices, rows)
            written.append(indices[-self._steps :])  # a new worker's first row is its reset
            self._jobs.done(actor, segment)
            self._statistics.add(segment)
            self._episodes += len(segment["returns"])
        indices = np.concatenate(written, 1)
        batch = self._ring.get(indices.ravel())
        batch["valid"] = batch.pop("steps") > 0
        batch["next", "reward"] = batch["next", "reward"][:, 0]
        self._own_frames += int(batch["valid"].sum())
        return batch.reshape(indices.shape)
