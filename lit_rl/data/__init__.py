"""DataModules fed by TorchRL collectors."""

from lit_rl.data.rollout import RolloutData

__all__ = ["RolloutData"]
