"""A small fully connected network."""

from torch import nn


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """One tanh layer. The output starts at zero, so a policy on top of it starts uniform."""
    head = nn.Linear(hidden, outputs)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), head)
