"""What the rollout and replay DataModules share, and what commands and callbacks ask of them."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from lightning import LightningDataModule, LightningModule, Trainer
from tensordict import TensorDict
from torch.utils.data import IterableDataset

from lit_rl.collector import CollectorWorker, Weights
from lit_rl.data.time_sheet import time_left_s
from lit_rl.errors import InputError
from lit_rl.policies.base import Policy
from lit_rl.task import Task


class Feed(LightningDataModule, ABC):
    """A DataModule whose batches come from collectors. They start with the first batch."""

    task: Task
    workers: int
    devices: list[str]
    _weights: Weights  # what the next job gets
    batches_per_epoch: int
    run_seed = -1  # taken from torch's at set-up, unless a checkpoint brings one

    @abstractmethod
    def check(self, module: LightningModule, learner: torch.device) -> None:
        """Refuse an algorithm, or sizes, that cannot work."""

    @abstractmethod
    def batches(self) -> Iterator[TensorDict]:
        """Yield one epoch, or less if training is to stop."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Return the totals of training so far."""

    @abstractmethod
    def close(self) -> None:
        """End the workers. Safe to repeat."""

    def forecast(self, budget_s: float | None) -> list[str]:
        """Say what each phase is expected to cost."""
        return []

    def share_done(self) -> float:
        """Return the progress towards a limit of this DataModule's own."""
        return 0.0

    def headline(self) -> dict[str, Any]:
        """Return figures for the progress bar."""
        return {}

    def sparing_cores(self, cores: int) -> AbstractContextManager[None]:
        """Make room for other work, if sharing cores would skew the rewards."""
        return nullcontext()

    @property
    def fitting(self) -> Trainer:
        """The trainer that this feeds."""
        assert self.trainer is not None
        return self.trainer

    def setup(self, stage: str) -> None:
        self.check(self.fitting.lightning_module, self.fitting.strategy.root_device)
        if self.run_seed < 0:
            self.run_seed = torch.initial_seed()
        self.task.prepare()

    def train_dataloader(self) -> IterableDataset[TensorDict]:
        return _Stream(self)

    def teardown(self, stage: str) -> None:
        self.close()

    def on_exception(self, exception: BaseException) -> None:
        self.close()  # Lightning skips `teardown` after an error

    @property
    def _policy(self) -> Policy:
        return cast(Policy, self.fitting.lightning_module.policy)

    def _worker_maker(self) -> Callable[[int], CollectorWorker]:
        """Copy the policy now, since workers are built later and in other threads."""
        template = copy.deepcopy(self._policy).cpu()

        def make_worker(index: int) -> CollectorWorker:
            device = self.devices[index % len(self.devices)]
            return CollectorWorker(
                self.task, template, lambda: self._weights, device, not self.workers
            )

        return make_worker


class _Stream(IterableDataset[TensorDict]):
    """Handed to Lightning bare: a DataLoader's collation cannot take a TensorDict."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __len__(self) -> int:
        # Without a length Lightning reads a batch ahead, which makes the data an update older.
        return self._feed.batches_per_epoch

    def __iter__(self) -> Iterator[TensorDict]:
        return self._feed.batches()


def feed_of(trainer: Trainer) -> Feed:
    """Return the DataModule that a trainer is fitting."""
    return trainer.datamodule  # type: ignore[attr-defined]


def told_to_stop(trainer: Trainer) -> bool:
    """Look at the clock and for SIGTERM. Lightning does so only between batches."""
    left_s = time_left_s(trainer)
    trainer.should_stop |= trainer.received_sigterm or (left_s is not None and left_s <= 0)
    return trainer.should_stop


def checked_devices(names: list[str] | None) -> list[str]:
    """Return the devices for the workers' policies, if this machine has them."""
    for name in names or ():
        try:
            torch.empty(0, device=name)
        except (RuntimeError, AssertionError):
            raise InputError(f"data.devices: this machine has no device {name!r}") from None
    return names or ["cpu"]
