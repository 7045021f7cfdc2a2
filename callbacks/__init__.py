"""Whatever happens on a schedule while training goes on."""

from lit_rl.callbacks.benchmark import CheckpointBenchmark
from lit_rl.callbacks.last_checkpoint import LastCheckpoint
from lit_rl.callbacks.progress import Progress

__all__ = ["CheckpointBenchmark", "LastCheckpoint", "Progress"]
