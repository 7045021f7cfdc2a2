"""DataModules fed by TorchRL collectors."""

from lit_rl.data.replay import ReplayData
from lit_rl.data.rollout import RolloutData
from lit_rl.data.samplers import ClusterSampler, PrioritisedSampler

__all__ = ["ClusterSampler", "PrioritisedSampler", "ReplayData", "RolloutData"]
