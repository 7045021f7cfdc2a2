"""DataModules fed by TorchRL collectors."""

from lit_rl.data.replay.datamodule import ReplayData
from lit_rl.data.rollout.datamodule import RolloutData
from lit_rl.data.samplers.cluster import ClusterSampler
from lit_rl.data.samplers.prioritised import PrioritisedSampler
from lit_rl.data.samplers.window import WindowSampler

__all__ = ["ClusterSampler", "PrioritisedSampler", "ReplayData", "RolloutData", "WindowSampler"]
