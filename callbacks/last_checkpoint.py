"""Keeping `last.ckpt` current, and making every checkpoint self-contained."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import is_tensor

from lit_rl import __version__
from lit_rl.callbacks.deferral import Deferral
from lit_rl.checkpoint import FORMAT_VERSION, class_path, write
from lit_rl.data.base import datamodule_of
from lit_rl.errors import InputError, require, require_positive
from lit_rl.parallel import ranks
from lit_rl.policies.base import Policy
from lit_rl.task import Task

# Lightning's `log_dir` and `save_checkpoint` wait for all ranks, which one that is stopping cannot.


def checkpoint_folder(trainer: Trainer) -> Path:
    """Return where this run's checkpoints go."""
    logger = trainer.logger
    folder = logger and (logger.log_dir or logger.save_dir)
    return Path(folder or trainer.default_root_dir) / "checkpoints"


def save(trainer: Trainer, path: Path) -> None:
    """Write this rank's checkpoint in one step."""
    write(trainer._checkpoint_connector.dump_checkpoint(weights_only=False), path)


def _not_finite(state: dict[str, Any]) -> set[str]:
    return {name for name, one in state.items() if is_tensor(one) and not one.isfinite().all()}


class LastCheckpoint(Checkpoint):
    """Save `last.ckpt` at intervals, at the end, and when the run is interrupted.

    Args:
        every_s: The time between saves.
    """

    def __init__(self, every_s: float = 30.0) -> None:
        require_positive("checkpoint", every_s=every_s)
        self.every_s = every_s
        self.config: dict[str, Any] | None = None  # what `fit` ran with
        self._saved_at = time.monotonic()
        self._has_started = False
        self._were_not_finite: set[str] = set()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._folder = ranks.from_first(checkpoint_folder(trainer).absolute())
        self._signals = Deferral()
        self._were_not_finite = _not_finite(pl_module.state_dict())  # such as a mask of -inf

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        broken = _not_finite(checkpoint["state_dict"]) - self._were_not_finite
        require(
            not broken,
            f"{min(broken, default='')} has become NaN or infinite by step {trainer.global_step}, "
            "so nothing more is saved: check the rewards and observations, or lower the learning "
            "rate. The earlier checkpoints stay",
        )
        task = datamodule_of(trainer).task
        policy = cast(Policy, pl_module.policy)
        own, *bases = (class_path(kind) for kind in type(task).__mro__ if issubclass(kind, Task))
        checkpoint["lit_rl"] = {
            "format": FORMAT_VERSION,
            "version": __version__,
            "task": {"class_path": own, "bases": bases, "state": task.state_dict()},
            "policy": {"class_path": class_path(type(policy)), "init_args": policy.init_args},
            "pretrained": policy.is_pretrained,
            "config": self.config,
            "validation": None,
            "test": None,
            "curve": [],
            "training": datamodule_of(trainer).summary() | {"steps": trainer.global_step},
            **checkpoint.get("lit_rl", {}),
        }

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._signals.install(trainer.is_global_zero)
        self._save(trainer)
        self._has_started = True

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        self._signals.is_in_step = True  # so that no checkpoint holds half an update

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._signals.is_in_step = False
        self._signals.deliver()
        if time.monotonic() - self._saved_at >= self.every_s:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._signals.deliver()
        self._signals.restore()
        self._save(trainer)
        self._has_started = False

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:  # again, now with its validation
            save(trainer, self._folder / "last.ckpt")

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, error: BaseException
    ) -> None:
        if not hasattr(self, "_signals"):
            return
        self._signals.restore()
        if self._has_started and not self._signals.is_in_step and not isinstance(error, OSError):
            with suppress(InputError):  # weights that are not finite must not hide the first error
                self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            save(trainer, self._folder / "last.ckpt")
        datamodule_of(trainer).save_beside(self._folder)
        self._saved_at = time.monotonic()
