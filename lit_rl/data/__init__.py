"""DataModules fed by TorchRL collectors."""

from lit_rl.data.replay import ReplayData
from lit_rl.data.rollout import RolloutData
from lit_rl.data.samplers import ClusterSampler, PrioritisedSampler
from lit_rl.data.window import WindowSampler

__all__ = ["ClusterSampler", "PrioritisedSampler", "ReplayData", "RolloutData", "WindowSampler"]
