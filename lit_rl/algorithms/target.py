"""What an algorithm with a target network declares, for the `TargetSync` callback."""

from torch import nn


class HasTarget:
    """Mixed into a LightningModule whose `target` is a lagging copy of its `policy`."""

    policy: nn.Module
    target: nn.Module
    target_is_synced = False  # set by the callback
