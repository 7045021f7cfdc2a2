"""Whatever happens on a schedule while training goes on."""

from lit_rl.callbacks.benchmark import CheckpointBenchmark
from lit_rl.callbacks.epsilon_decay import EpsilonDecay
from lit_rl.callbacks.last_checkpoint import LastCheckpoint
from lit_rl.callbacks.progress import Progress
from lit_rl.callbacks.replica_sync import ReplicaSync
from lit_rl.callbacks.stop_on_reward import StopOnReward
from lit_rl.callbacks.target_sync import TargetSync
from lit_rl.callbacks.weight_sync import WeightSync

__all__ = [
    "CheckpointBenchmark",
    "EpsilonDecay",
    "LastCheckpoint",
    "Progress",
    "ReplicaSync",
    "StopOnReward",
    "TargetSync",
    "WeightSync",
]
