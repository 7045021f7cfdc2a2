"""A residual network with a policy head and a value head."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class PolicyValue(nn.Module):
    """Plain layers of the given widths, then residual blocks of two layers of the last width.

    Both heads start at zero: a uniform policy, and no opinion of a position.
    """

    def __init__(self, features: int, actions: int, widths: Sequence[int], blocks: int) -> None:
        super().__init__()
        width = widths[-1]
        self.stem = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([features, *widths]))
        self.inner = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.outer = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.heads = nn.Linear(width, actions + 1)
        nn.init.zeros_(self.heads.weight)
        nn.init.zeros_(self.heads.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:  # [B, F] -> [B, A], [B]
        hidden = features
        for layer in self.stem:
            hidden = torch.relu_(layer(hidden))
        for inner, outer in zip(self.inner, self.outer, strict=True):
            hidden = hidden + outer(torch.relu_(inner(hidden)))
        # In full precision, since a search compares the values of nearly equal positions.
        with torch.autocast(hidden.device.type, enabled=False):
            output = self.heads(hidden.float())
        return output[:, :-1], output[:, -1]
