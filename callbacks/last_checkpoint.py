"""Keeping `last.ckpt` current, and making every checkpoint self-contained."""

import signal
import threading
import time
from pathlib import Path
from typing import Any, cast

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from lit_rl import __version__
from lit_rl.checkpoint import FORMAT_VERSION, class_path
from lit_rl.data.feed import feed_of
from lit_rl.errors import require_positive
from lit_rl.files import replacing
from lit_rl.policies.base import Policy


def checkpoint_folder(trainer: Trainer) -> Path:
    """Return where this run's checkpoints go."""
    return Path(trainer.log_dir or trainer.default_root_dir) / "checkpoints"


def save(trainer: Trainer, path: Path) -> None:
    """Write a checkpoint in one step. Lightning's own is not atomic across file systems."""
    with replacing(path) as scratch:
        trainer.save_checkpoint(scratch, weights_only=False)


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
        self._consistent = False
        self._handlers: dict[int, Any] = {}
        self._deferred: list[int] = []

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        task = feed_of(trainer).task
        policy = cast(Policy, pl_module.policy)
        checkpoint["lit_rl"] = {
            "format": FORMAT_VERSION,
            "version": __version__,
            "task": {"class_path": class_path(type(task)), "state": task.state_dict()},
            "policy": {"class_path": class_path(type(policy)), "init_args": policy.init_args},
            "config": self.config,
            "validation": None,
            **checkpoint.get("lit_rl", {}),
        }

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._consistent = True
        self._save(trainer)

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        # A signal waits for the end of the step, so that no checkpoint holds half an update.
        self._consistent = False
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(
                    number, lambda n, _: self._deferred.append(n)
                )

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._consistent = True
        self._restore_handlers()
        if self._deferred:
            signal.raise_signal(self._deferred.pop())
        if time.monotonic() - self._saved_at >= self.every_s:
            self._save(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, error: BaseException
    ) -> None:
        self._restore_handlers()
        if self._consistent and not isinstance(error, OSError):
            self._save(trainer)

    def _restore_handlers(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _save(self, trainer: Trainer) -> None:
        save(trainer, checkpoint_folder(trainer) / "last.ckpt")
        self._saved_at = time.monotonic()
