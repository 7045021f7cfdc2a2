"""The on-policy DataModule: each batch is trained on once."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from lightning import LightningModule
from tensordict import TensorDict

from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.streams import StreamTask
from lit_rl.collectors.workers import Weights
from lit_rl.data.base import CollectorDataModule
from lit_rl.data.rollout.episodes import EpisodeGroups
from lit_rl.data.rollout.segments import StreamSegments
from lit_rl.data.rollout.source import BatchSource
from lit_rl.errors import require, require_positive
from lit_rl.task import Backend, Task


class RolloutData(CollectorDataModule):
    """Collect on-policy batches in worker processes that live for the whole run.

    Args:
        task: The problem. `fit` fills it in.
        workers: Collector processes of each rank; 0 collects in the training process. With whole
            episodes, such as SCIP's solves, the phases before and after training use as many.
            Null is two collectors, and every core in those phases.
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
        steps_per_job: For a Gymnasium environment, a batch is so many steps of each worker's
            environments, in place of `cases_per_batch` and `samples`.
        max_frames: Its training ends after this many frames of all ranks; null sets no limit.
    """

    def __init__(
        self,
        task: Task,
        workers: int | None = 2,
        *,
        devices: list[str] | None = None,
        cases_per_batch: int = 4,
        samples: int = 4,
        batches_per_epoch: int = 100,
        asynchronous: bool = True,
        backend: Backend = "local",
        job_timeout_s: float | None = 120.0,
        cap: float | None = None,
        steps_per_job: int = 128,
        max_frames: int | None = None,
    ) -> None:
        collectors = 2 if workers is None else workers
        super().__init__(task, collectors, devices, batches_per_epoch, backend, job_timeout_s)
        require_positive(
            "data",
            cases_per_batch=cases_per_batch,
            samples=samples,
            steps_per_job=steps_per_job,
            max_frames=max_frames,
        )
        require(cap is None or cap > 1, f"data.cap must be above 1, not {cap}")
        self.cases_per_batch, self.samples = cases_per_batch, samples
        self.asynchronous = asynchronous and collectors > 0
        self._weights = Weights(0, {})
        self._source: BatchSource
        if isinstance(task, StreamTask):
            require(cap is None, f"data.cap does not apply to {type(task).__name__}")
            self._source = StreamSegments(self, steps_per_job, max_frames)
        else:
            require(max_frames is None, f"data.max_frames does not apply to {type(task).__name__}")
            self._source = EpisodeGroups(self, cap)
            task.scoring_cores = None if workers is None else max(workers, 1)

    @property
    def episodes_per_batch(self) -> int:
        return self.cases_per_batch * self.samples

    def check(self, module: LightningModule, learner: torch.device) -> None:
        self._source.check(module)

    def publish(self) -> int:
        """Give the learner's weights to each job that starts from now on. Return their version."""
        self._weights = Weights(self._weights.version + 1, SavedPolicy.of(self._policy).arrays)
        return self._weights.version

    def batches(self) -> Iterator[TensorDict]:
        return self._source.batches()

    def sparing_cores(self, cores: int) -> AbstractContextManager[None]:
        return self._source.sparing_cores(cores)

    def share_done(self) -> float:
        return max(self._source.share_done(), super().share_done())

    def headline(self) -> dict[str, Any]:
        return self._source.headline()

    def summary(self) -> dict[str, Any]:
        return self._source.summary()

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.run_seed, **self._source.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.run_seed = state_dict["seed"]
        self._source.load_state_dict(state_dict)

    def close(self) -> None:
        self._source.close()

    def _shared_setup(self) -> Any:
        return self._source.shared_setup()

    def _take_setup(self, shared: Any) -> None:
        self._source.take_setup(shared)

    def _local_count(self) -> float:
        return self._source.local_count()

    def _take_total(self, total: float, own: float) -> None:
        self._source.take_total(total, own)
