"""One progress bar for the whole run, where Lightning's starts anew each epoch."""

import time
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from lit_rl.data.base import datamodule_of
from lit_rl.utils.timing import time_share

_FORMAT = "Training {percentage:3.0f}%|{bar:12}| {elapsed}<{remaining}{postfix}"
_LINE_EVERY_S = 60.0


class Progress(ProgressBar):
    """Show the share of the budget used, the step, and the figures logged with `prog_bar=True`.

    Outside a terminal, a line each minute takes the bar's place.
    """

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm[Any] | None = None
        self._shown_at = 0.0
        self.is_enabled = True

    def enable(self) -> None:
        self.is_enabled = True

    def disable(self) -> None:
        self.is_enabled = False

    def print(self, *args: Any, **kwargs: Any) -> None:
        with tqdm.external_write_mode():
            print(*args, **kwargs)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.is_enabled and trainer.ckpt_path:
            print(f"Resuming from step {trainer.global_step}.", flush=True)
        self._shown_at = time.monotonic()
        self._bar = tqdm(
            total=1.0,
            initial=share_done(trainer),
            bar_format=_FORMAT,
            smoothing=0,
            miniters=0,
            dynamic_ncols=True,
            disable=None if self.is_enabled else True,  # None: only on a terminal
        )

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        assert self._bar is not None
        has_bar = not self._bar.disable
        every_s = 0.1 if has_bar else _LINE_EVERY_S  # a small network's step takes a millisecond
        if not self.is_enabled or time.monotonic() - self._shown_at < every_s:
            return
        self._shown_at = time.monotonic()
        if not has_bar:
            print(f"Training: {share_done(trainer):.0%}, step {trainer.global_step}.", flush=True)
            return
        shown = datamodule_of(trainer).tally.headline() | dict(trainer.progress_bar_metrics)
        figures = {name.split("/")[-1]: value for name, value in shown.items()}
        self._bar.set_postfix({"step": str(trainer.global_step), **figures}, refresh=False)
        self._bar.update(share_done(trainer) - self._bar.n)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar is not None:
            self._bar.update(share_done(trainer) - self._bar.n)
            self._bar.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, error: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)


def share_done(trainer: Trainer) -> float:
    """Return the progress towards whichever limit is nearest."""
    shares = [datamodule_of(trainer).share_done(), time_share(trainer)]
    if trainer.max_steps > 0:
        shares.append(trainer.global_step / trainer.max_steps)
    if trainer.max_epochs is not None and trainer.max_epochs > 0:
        shares.append(trainer.current_epoch / trainer.max_epochs)
    return min(max(shares), 1.0)
