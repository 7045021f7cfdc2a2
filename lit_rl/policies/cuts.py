"""The released path of `CutPolicy`, which configs and checkpoints name."""

from lit_rl.tasks.cutsel.training.policy import CutPolicy

__all__ = ["CutPolicy"]
