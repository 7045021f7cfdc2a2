"""The off-policy DataModule: actors fill a buffer, and batches are drawn from it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from lightning import LightningModule, Trainer
from tensordict import TensorDict

from lit_rl.checkpoint import SavedPolicy
from lit_rl.collector import Played, Weights
from lit_rl.curves import is_log_step, log_curves
from lit_rl.data import snapshot
from lit_rl.data.actors import Actors
from lit_rl.data.buffer import ReplayBuffer
from lit_rl.data.feed import Feed, feed_of
from lit_rl.data.orders import Orders
from lit_rl.data.pace import Pace
from lit_rl.data.placement import Placement, Storage, place, sent, size_text
from lit_rl.data.recent import Recent
from lit_rl.data.ring import Ring, bytes_per_row
from lit_rl.data.samplers import Sampler, Source
from lit_rl.data.window import WindowSampler
from lit_rl.errors import require, require_positive
from lit_rl.files import cache_folder
from lit_rl.jobs import SegmentJob
from lit_rl.pool import usable_cores
from lit_rl.streams import Layout, StreamTask
from lit_rl.task import Backend, Task


class ReplayData(Feed):
    """Replay transitions at a set number of samples for each one collected.

    Args:
        task: The problem. `fit` fills it in.
        workers: Collector processes of each rank; 0 collects in the training process.
        asynchronous: Let the workers collect while the learner trains. Otherwise the two take
            turns, and the weights at each step repeat exactly.
        devices: Where the workers' policies run, dealt out in turn. The default is the CPU.
        batch_size: Transitions in each rank's batch.
        samples_per_frame: Transitions trained on for each one collected.
        steps_per_job: Steps of a worker's environments between its writes to the buffer. If the
            task rewards only whole episodes, the last one is played to its end.
        warmup_frames: Frames collected before the first batch. A new run plays them at random.
        max_frames: Training ends after this many frames of all ranks; null sets no limit.
        capacity: Rows in each rank's buffer. Each frame takes one, and so does each reset.
        storage: Where it lives. `auto` is the learner's GPU if it fits there, else main memory.
        storage_dir: The folder for `disk`; null is the cache folder.
        sampler: How batches are drawn; null is uniformly. Self-play takes a `WindowSampler`.
        batches_per_epoch: What `trainer.max_epochs` counts.
        learner_threads: Threads for the learner's arithmetic on a CPU; null leaves torch's own.
        job_timeout_s: A worker whose job takes longer is replaced; null waits for ever.
        backend: Where workers and validation run: `local`, or on a `ray` cluster.
        save_buffer: Save the buffer with each `last.ckpt`, and resume with it.
    """

    task: StreamTask

    def __init__(
        self,
        task: Task,
        workers: int = 0,
        *,
        asynchronous: bool = False,
        devices: list[str] | None = None,
        batch_size: int = 256,
        samples_per_frame: float = 8.0,
        steps_per_job: int = 4,
        warmup_frames: int = 1000,
        max_frames: int | None = None,
        capacity: int = 100_000,
        storage: Storage = "auto",
        storage_dir: str | None = None,
        sampler: Sampler | None = None,
        batches_per_epoch: int = 1000,
        learner_threads: int | None = None,
        job_timeout_s: float | None = 600.0,
        backend: Backend = "local",
        save_buffer: bool = False,
    ) -> None:
        super().__init__(task, workers, devices, batches_per_epoch, backend, job_timeout_s)
        require(isinstance(task, StreamTask), f"ReplayData cannot play a {type(task).__name__}")
        require(warmup_frames >= 0, f"data.warmup_frames must be 0 or more, not {warmup_frames}")
        require_positive(
            "data",
            batch_size=batch_size,
            samples_per_frame=samples_per_frame,
            steps_per_job=steps_per_job,
            max_frames=max_frames,
            capacity=capacity,
            learner_threads=learner_threads,
        )
        for name, limit in (("capacity", capacity), ("max_frames", max_frames)):
            require(
                limit is None or warmup_frames <= limit,
                f"data.warmup_frames ({warmup_frames}) is larger than data.{name} ({limit})",
            )
        self.asynchronous, self.steps_per_job = asynchronous and workers > 0, steps_per_job
        self.batch_size, self.samples_per_frame = batch_size, samples_per_frame
        self.warmup_frames, self.max_frames = warmup_frames, max_frames
        self.capacity, self.storage, self.storage_dir = capacity, storage, storage_dir
        self.sampler, self.learner_threads = sampler or Sampler(), learner_threads
        self.save_buffer = save_buffer
        # Callbacks take these over. The first maps frames and a count of environments to epsilons.
        self.epsilons: Callable[[int, int], np.ndarray] = lambda frames, envs: np.full(envs, 0.1)
        self.publishes_by_itself = True
        self.agreed_frames = 0  # all ranks' at the latest batch, so their schedules are equal
        self._own_frames = self._other_frames = self._episodes = 0
        self._actors: Actors | None = None
        self._batch: TensorDict | None = None
        self._scorings: list[bool] = []  # those under way, and whether each needs quiet
        self._recent = Recent()

    @property
    def frames(self) -> int:
        """All ranks' frames, as far as this one knows of them."""
        return self._own_frames + self._other_frames

    def check(self, module: LightningModule, learner: torch.device) -> None:
        self._fit_to(self.task.layout(), module, learner)

    def _fit_to(self, layout: Layout, module: LightningModule, learner: torch.device) -> None:
        self._layout = layout
        require(
            hasattr(module, "with_targets" if layout.games else "n_step"),
            f"ReplayData cannot feed {type(module).__name__} from {type(self.task).__name__}",
        )
        require(
            bool(layout.games) == isinstance(self.sampler, WindowSampler),
            "data.sampler: self-play needs a WindowSampler, and nothing else takes one",
        )
        self._columns = layout.envs * max(self.workers, 1)
        rows_per_job = layout.most_rows(self.steps_per_job)
        least = self._columns * (rows_per_job + (layout.stack or 1) + 2)
        if isinstance(self.sampler, WindowSampler):
            self.capacity = self.sampler.generations * least
            self.samples_per_frame = self.sampler.passes
        require(
            self.capacity >= least,
            f"data.capacity must be at least {least} for {self._columns} environments",
        )
        self._place(learner)

    def publish(self) -> None:
        """Give the learner's present weights to each job that starts from now on."""
        trainer = self.fitting
        self._weights = Weights(trainer.global_step, SavedPolicy.of(self._policy).arrays)

    def forecast(self, budget_s: float | None) -> list[str]:
        return self.task.forecast(self.workers, 0, budget_s)

    @contextmanager
    def sparing_cores(self, cores: int) -> Iterator[None]:
        """Rest the learner, and so the actors, if a score is a time and cores are short."""
        is_crowded = 1 + self.workers + cores > usable_cores()
        self._scorings.append(self.task.scores_by_time and is_crowded)
        try:
            yield
        finally:
            self._scorings.pop()

    def share_done(self) -> float:
        return max(self.frames / (self.max_frames or math.inf), self.task.share_done())

    def headline(self) -> dict[str, Any]:
        figures = self._recent.figures()
        shown: dict[str, float] = {
            name: figures[name] for name in ("train/return", "data/epsilon") if name in figures
        }
        return {"frames": str(self.frames), **shown}

    def summary(self) -> dict[str, Any]:
        figures = {name.split("/")[1]: value for name, value in self._recent.figures().items()}
        return {"frames": self.frames, "episodes": self._episodes, **figures}

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.run_seed, "frames": self.frames, "episodes": self._episodes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.run_seed, self._episodes = state_dict["seed"], state_dict["episodes"]
        self.agreed_frames = frames = state_dict["frames"]
        self._own_frames = frames * self.fitting.is_global_zero
        self._other_frames = frames - self._own_frames

    def save_beside(self, folder: Path) -> None:
        if not self.save_buffer:
            return
        pace = (self._actors or self._start()).pace
        self._report_errors()
        extras = {
            "step": self.fitting.global_step,
            "orders": self._orders.state_dict(),
            "pace": asdict(pace),
            "weights": vars(self._weights),
            "torch_rng": torch.get_rng_state().numpy(),
        }
        self._buffer.save(snapshot.path_in(folder, self.fitting.global_rank), extras)

    def close(self) -> None:
        if self._actors is not None:
            self._actors.close()
            torch.set_num_threads(self._threads_before)
            del self._buffer
        self._actors = None

    def batches(self) -> Iterator[TensorDict]:
        trainer = self.fitting
        actors, device = self._actors or self._start(), trainer.strategy.root_device
        while True:
            self._report_errors()
            while any(self._scorings) and not self._told_to_stop():
                time.sleep(0.05)
            if not actors.earn_batch(self._freshen, self._told_to_stop):
                return
            self._batch = self._buffer.sample(self.batch_size, self.frames)
            if device != self._buffer.device:
                self._batch = self._batch.apply(lambda tensor: sent(tensor, device), device=device)
            self._recent.latest |= {
                "data/samples_per_frame": actors.pace.achieved(),
                "data/learner_waiting_s": actors.learner_waiting_s,
                "data/actor_waiting_s": actors.actor_waiting_s,
                "data/workers_replaced": self._watchdog.replaced,
            }
            yield self._batch

    def transfer_batch_to_device(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        return batch  # it is there already, and a copy would not bring its errors back

    def _outline(self) -> Layout:
        return self._layout

    def _adopt(self, outline: Layout) -> None:
        self._fit_to(outline, self.fitting.lightning_module, self.fitting.strategy.root_device)

    def _tally(self) -> float:
        return self._own_frames

    def _agreed(self, total: float, own: float) -> None:
        self.agreed_frames, self._other_frames = int(total), int(total - own)
        if is_log_step(self.fitting):
            log_curves(self.fitting, self._recent.figures())

    def _report_errors(self) -> None:
        """The algorithm leaves its errors in the batch, as TorchRL's losses do."""
        if self._batch is not None and (error := self._batch.get("td_error", None)) is not None:
            self._buffer.learned(error)
        self._batch = None

    @property
    def _bytes(self) -> int:
        return self.capacity * bytes_per_row(self._layout)

    def _place(self, learner: torch.device) -> Placement:
        folder = Path(self.storage_dir).expanduser() if self.storage_dir else cache_folder()
        return place(self.storage, self._bytes, learner, folder)

    def _start(self) -> Actors:
        trainer, module = self.fitting, cast(Any, self.fitting.lightning_module)
        # With the frames in the seed, a resumed run does not replay the first episodes.
        streams = np.random.default_rng([self.run_seed, trainer.global_rank, self.frames])
        sampling, *seeding = streams.spawn(1 + max(self.workers, 1))
        remembers = self.save_buffer and not self.workers
        self._orders = Orders(self._layout, self.steps_per_job, seeding, remembers)
        placement = self._place(trainer.strategy.root_device)
        ring = Ring(self._layout, self._columns, self.capacity // self._columns, placement.allocate)
        module.print(f"Replay buffer: {ring.size:,} rows, {size_text(self._bytes)}, {placement}.")
        source = Source(ring, getattr(module, "n_step", 1), sampling, lambda b: module.describe(b))
        self._buffer, self._batch = ReplayBuffer(source, self.sampler), None
        self._threads_before = torch.get_num_threads()
        torch.set_num_threads(self.learner_threads or self._threads_before)
        self.publish()
        pace = Pace(self.samples_per_frame, self.warmup_frames, self.batch_size)
        self._actors = Actors(
            self._worker_maker(),
            self._make_job,
            self._store,
            pace,
            self._layout.most_rows(0)
            if self._layout.games
            else self.steps_per_job * self._layout.envs,
            self.workers,
            self.asynchronous,
        )
        if self.save_buffer and trainer.ckpt_path is not None:
            self._restore(snapshot.path_in(Path(trainer.ckpt_path).parent, trainer.global_rank))
        elif trainer.ckpt_path is not None:
            module.print("The buffer starts empty, as data.save_buffer is off.", flush=True)
        needed = max(self.warmup_frames - pace.collected, 0)
        if self.frames and self.frames + needed >= (self.max_frames or math.inf):
            module.print("No frames are left to train on: raise data.max_frames to go on.")
        return self._actors

    def _restore(self, path: Path) -> None:
        if not path.is_file():
            print(f"There is no {path}, so the buffer starts empty.", flush=True)
            return
        extras, pace = self._buffer.load(path), cast(Actors, self._actors).pace
        self._orders.load_state_dict(extras["orders"])
        pace.go_on_from(Pace(**extras["pace"]))
        if extras["step"] != self.fitting.global_step:
            print(f"The buffer in {path} is that of step {extras['step']}.", flush=True)
            return
        self._weights = Weights(**extras["weights"])
        torch.set_rng_state(torch.from_numpy(extras["torch_rng"].copy()))

    def _freshen(self) -> None:
        if self.publishes_by_itself and self._weights.version != self.fitting.global_step:
            self.publish()

    def _make_job(self, actor: int) -> SegmentJob:
        epsilons = np.ones(self._columns)
        if self.frames >= self.warmup_frames:
            epsilons = self.epsilons(self.frames, self._columns)
        self._recent.latest["data/epsilon"] = float(epsilons.mean())
        return self._orders.job(actor, epsilons.reshape(-1, self._layout.envs)[actor], self.frames)

    def _store(self, actor: int, played: Played) -> int:
        segment, frames = played.result, played.result.frames
        if self._layout.games:
            segment.rows = cast(Any, self.fitting.lightning_module).with_targets(segment.rows)
        if segment.rows:
            self._buffer.write(actor * self._layout.envs, segment.rows)
        self._orders.done(actor, segment)
        self._own_frames += frames
        self._episodes += len(segment.returns)
        self._recent.add(segment)
        self._recent.latest["data/policy_lag_steps"] = self.fitting.global_step - played.version
        return frames


def replay_of(trainer: Trainer, section: str) -> ReplayData:
    """Return the DataModule for a callback that works with replay alone."""
    data = feed_of(trainer)
    require(isinstance(data, ReplayData), f"{section}: does not apply to {type(data).__name__}")
    return cast(ReplayData, data)
