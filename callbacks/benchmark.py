"""Scoring checkpoints on validation cases while training goes on."""

import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from lit_rl import checkpoint as checkpoints
from lit_rl.callbacks.last_checkpoint import checkpoint_folder, save
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import require_positive
from lit_rl.evaluation.paired import Comparison, compare, format_estimate
from lit_rl.evaluation.runner import Runner
from lit_rl.files import replacing
from lit_rl.policies.base import Policy
from lit_rl.pool import limited, usable_cores
from lit_rl.task import LEARNED


@dataclass
class _Score:
    step: int
    wall_time: float  # of the weights, not of the result
    seconds: float
    comparisons: dict[str, Comparison]  # by baseline


class CheckpointBenchmark(Callback):
    """Score checkpoints against the baselines in other processes, and keep the best ones.

    Args:
        every_steps: Optimiser steps between checkpoints. One that falls due while another is being
            scored waits for it. The final weights are always scored.
        keep: How many of the best stay as `step=N.ckpt`. The very best is also `best.ckpt`.
        workers: Processes that score while training goes on.
    """

    def __init__(self, every_steps: int = 100, keep: int = 3, workers: int = 1) -> None:
        require_positive("benchmark", every_steps=every_steps, keep=keep, workers=workers)
        self.every_steps, self.keep, self.workers = every_steps, keep, workers
        self._kept: list[tuple[float, int]] = []  # cost and step, the best first
        self._last_step = 0
        self._seconds = 0.0
        self._latest: _Score | None = None
        self._runner: Runner | None = None
        self._running: Future[_Score] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"kept": list(self._kept), "last_step": self._last_step, "seconds": self._seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._kept, self._last_step = list(state_dict["kept"]), state_dict["last_step"]
        self._seconds = state_dict["seconds"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        task = trainer.datamodule.task  # type: ignore[attr-defined]
        self._runner = Runner(task, max(self.workers, usable_cores()))
        self._thread = ThreadPoolExecutor(1)
        if trainer.ckpt_path is not None:
            self._inherit(Path(trainer.ckpt_path).parent, checkpoint_folder(trainer))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        if self._running is not None and self._running.done():
            self._record(trainer)
        if self._running is None and trainer.global_step >= self._last_step + self.every_steps:
            self._begin(trainer, self.workers)
        if self._latest is not None:
            first = next(iter(self._latest.comparisons.values()))
            pl_module.log("validation", first.estimate, prog_bar=True, logger=False)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._runner is not None
        trainer.datamodule.close()  # type: ignore[attr-defined]
        self._runner.pool.limit(self._runner.pool.size)
        if self._running is not None:
            self._record(trainer)
        if self._latest is None or self._latest.step != trainer.global_step:
            self._begin(trainer, self._runner.pool.size)
            self._record(trainer)
        self._close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, error: BaseException
    ) -> None:
        self._close()
        self._unscored(trainer).unlink(missing_ok=True)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._latest is not None and self._latest.step == trainer.global_step:
            checkpoint.setdefault("lit_rl", {})["validation"] = _stamp(self._latest)

    def _begin(self, trainer: Trainer, workers: int) -> None:
        self._last_step = trainer.global_step
        save(trainer, self._unscored(trainer))
        policy = SavedPolicy.of(cast(Policy, trainer.lightning_module.policy))
        data = trainer.datamodule  # type: ignore[attr-defined]
        self._running = self._thread.submit(self._score, data, policy, self._last_step, workers)

    def _score(self, data: Any, policy: SavedPolicy, step: int, workers: int) -> _Score:
        assert self._runner is not None
        runner, task, started = self._runner, data.task, time.time()
        baselines = task.baselines()
        sparing = data.sparing_cores(workers) if hasattr(data, "sparing_cores") else nullcontext()
        with sparing, limited(runner.pool, workers):
            rows = list(runner.rows([policy.contender(), *baselines], task.cases("validation")))
        results = {b.name: compare(rows, LEARNED, b.name, task.objective()) for b in baselines}
        return _Score(step, started, time.time() - started, results)

    def _record(self, trainer: Trainer) -> None:
        assert self._running is not None and self._runner is not None
        score = self._latest = self._running.result()
        self._running = None
        self._seconds += score.seconds
        measure, folder = self._runner.task.objective(), checkpoint_folder(trainer)
        estimate = next(iter(score.comparisons.values())).estimate
        entry = (-estimate if measure.higher_is_better else estimate, score.step)
        others = [kept for kept in self._kept if kept[1] != score.step]
        # On a tie the later one wins, since it has trained for longer.
        ranked = sorted([*others, entry], key=lambda kept: (kept[0], -kept[1]))
        self._kept = ranked[: self.keep]
        if entry in self._kept:
            content = checkpoints.read(self._unscored(trainer))
            content["lit_rl"]["validation"] = _stamp(score)
            content["callbacks"][self.state_key] = self.state_dict()
            checkpoints.write(content, folder / f"step={score.step}.ckpt")
            _copy(folder / f"step={self._kept[0][1]}.ckpt", folder / "best.ckpt")
        for _, step in ranked[self.keep :]:
            (folder / f"step={step}.ckpt").unlink(missing_ok=True)
        self._unscored(trainer).unlink()
        against = (f"{format_estimate(c, measure)} to {n}" for n, c in score.comparisons.items())
        best = ", the best so far" * (self._kept[0] == entry)
        trainer.lightning_module.print(
            f"Validation at step {score.step}: {measure.column} {measure.scale} "
            f"{', '.join(against)}{best}.",
            flush=True,
        )
        self._log(trainer, score)

    def _log(self, trainer: Trainer, score: _Score) -> None:
        figures = {"validation/evaluating_s": self._seconds}
        for name, result in score.comparisons.items():
            figures[f"validation/against_{name}"] = result.estimate
            figures[f"validation/against_{name}_low"] = result.low
            figures[f"validation/against_{name}_high"] = result.high
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                for name, value in figures.items():
                    logger.experiment.add_scalar(name, value, score.step, walltime=score.wall_time)
            else:
                logger.log_metrics(figures, score.step)

    def _inherit(self, earlier: Path, folder: Path) -> None:
        """Carry a resumed run's best checkpoints over, as far as they still lie beside it."""
        self._kept = [kept for kept in self._kept if (earlier / f"step={kept[1]}.ckpt").is_file()]
        for rank, (_, step) in enumerate(self._kept):
            for name in [f"step={step}.ckpt"] + ["best.ckpt"] * (rank == 0):
                _copy(earlier / f"step={step}.ckpt", folder / name)

    def _unscored(self, trainer: Trainer) -> Path:
        return checkpoint_folder(trainer) / ".unscored"

    def _close(self) -> None:
        if self._runner is not None:
            self._runner.pool.close()
            self._thread.shutdown()
        self._runner = self._running = None


def _stamp(score: _Score) -> dict[str, Any]:
    baseline, comparison = next(iter(score.comparisons.items()))
    return {"step": score.step, "baseline": baseline, **asdict(comparison)}


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
