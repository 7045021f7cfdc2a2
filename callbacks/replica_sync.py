"""Keeping the ranks of a DDP run alike."""

import hashlib
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from lit_rl.errors import WorkerError, require_positive
from lit_rl.networks.normaliser import Normaliser
from lit_rl.parallel import ranks


class ReplicaSync(Callback):
    """Even out what averaged gradients do not, and check that the replicas still agree.

    Normalisers take in every rank's rows. All other buffers, the target network's and the counters
    among them, become rank 0's. With one rank it does nothing.

    Args:
        check_every_batches: How often weights, targets, buffers and step counts are compared.
    """

    def __init__(self, check_every_batches: int = 100) -> None:
        require_positive("replicas", check_every_batches=check_every_batches)
        self.check_every_batches = check_every_batches

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        modules = list(pl_module.modules()) if ranks.count() > 1 else []
        self._normalisers = [module for module in modules if isinstance(module, Normaliser)]
        self._others = [m for m in modules if not isinstance(m, Normaliser) and m._buffers]
        self._batches = 0

    def on_train_batch_start(self, *args: Any) -> None:
        self._before = [normaliser.sums() for normaliser in self._normalisers]

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        for normaliser, before in zip(self._normalisers, self._before, strict=True):
            ranks.average([added := normaliser.sums() - before])
            normaliser.set_sums(before + ranks.count() * added)
        for module in self._others:
            for buffer in module.buffers(recurse=False):
                torch.distributed.broadcast(buffer, 0)
        self._batches += 1
        if self._batches % self.check_every_batches == 0:
            _require_agreement(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _require_agreement(trainer, pl_module)


def _require_agreement(trainer: Trainer, module: LightningModule) -> None:
    if ranks.count() == 1:
        return
    marks = {name: _fingerprint(tensor) for name, tensor in module.state_dict().items()}
    marks["the step count"] = trainer.global_step
    highest, lowest = (ranks.most(*(sign * mark for mark in marks.values())) for sign in (1, -1))
    for name, high, low in zip(marks, highest, lowest, strict=True):
        if high != -low:
            raise WorkerError(f"the ranks differ in {name} at step {trainer.global_step}")


def _fingerprint(tensor: torch.Tensor) -> int:
    """Six bytes, which a double holds exactly."""
    content = tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes()
    return int.from_bytes(hashlib.blake2b(content, digest_size=6).digest())
