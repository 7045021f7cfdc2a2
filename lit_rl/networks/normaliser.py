"""Running statistics that travel with the weights."""

import torch
from torch import Tensor, nn


class Normaliser(nn.Module):
    """Standardise features by the mean and deviation of all rows passed to `update`.

    Args:
        size: The number of features.
        least_deviation: Stops a feature that hardly varied in training from exploding later.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, least_deviation: float) -> None:
        super().__init__()
        self.least_deviation = least_deviation
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def forward(self, rows: Tensor) -> Tensor:  # [..., F] -> [..., F]
        deviation = self.variance.sqrt().clamp(min=self.least_deviation)
        return ((rows - self.mean) / deviation).clamp(-5, 5)

    @torch.no_grad()
    def update(self, rows: Tensor) -> None:  # [B, F]
        """Merge a batch into the statistics."""
        if not len(rows):
            return
        self.count += len(rows)
        weight = len(rows) / self.count
        shift = rows.mean(0) - self.mean
        self.variance.lerp_(rows.var(0, correction=0), weight)
        self.variance += weight * (1 - weight) * shift.square()
        self.mean += weight * shift
