"""The released path of `JoinPolicy`, which configs and checkpoints name."""

from lit_rl.tasks.joinorder.policy.network import JoinPolicy

__all__ = ["JoinPolicy"]
