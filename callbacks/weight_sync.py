"""How fresh the actors' weights are."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from lit_rl.data.replay.datamodule import replay_of
from lit_rl.errors import require_positive


class WeightSync(Callback):
    """Publish a snapshot of the weights at intervals. Its only state is the trainer's step.

    A worker takes the newest snapshot between two jobs. Without this callback every job gets the
    present weights, which costs a copy after each step in asynchronous mode.

    Args:
        every_steps: Optimiser steps between snapshots.
    """

    def __init__(self, every_steps: int = 20) -> None:
        require_positive("weights", every_steps=every_steps)
        self.every_steps = every_steps

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._data = replay_of(trainer, "weights")
        self._data.publishes_by_itself = False

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        if trainer.global_step % self.every_steps == 0:
            self._data.publish(trainer.global_step)
