"""From the parts of an observation to one feature vector.

A part is a dictionary of plain values, so that a checkpoint can hold it: `shape`, `dtype`, and a
`kind`. A `vector` has a `centre` and a `scale`, `categories` have `sizes`, and an `image` says
whether its `channels_last`.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_rl.errors import require

NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al., Nature 518, 2015


class Encoder(nn.Module):
    """Flatten each part in its own way, join them, and apply fully connected layers."""

    def __init__(
        self,
        parts: Mapping[str, dict[str, Any]],
        hidden: Sequence[int],
        convolutions: Sequence[Sequence[int]],
        layer_norm: bool,
        motion_gain: float,
        tanh: bool = False,
    ) -> None:
        super().__init__()
        self.keys, self.parts, self.layers = list(parts), nn.ModuleList(), nn.Sequential()
        self.width = 0
        for part in parts.values():
            flatten: _Image | _Categories | _Vector
            if part["kind"] == "image":
                flatten = _Image(part["shape"], part["channels_last"], convolutions, motion_gain)
            elif part["kind"] == "categories":
                flatten = _Categories(part["sizes"])
            else:
                flatten = _Vector(part["shape"], part["centre"], part["scale"])
            self.parts.append(flatten)
            self.width += flatten.width
        for width in hidden:
            self.layers.append(nn.Linear(self.width, width))
            if layer_norm:
                self.layers.append(nn.LayerNorm(width))
            self.layers.append(nn.Tanh() if tanh else nn.ReLU(inplace=True))
            self.width = width

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:  # [B, width]
        flat = [part(observation[key]) for key, part in zip(self.keys, self.parts, strict=True)]
        return self.layers(flat[0] if len(flat) == 1 else torch.cat(flat, 1))


class _Vector(nn.Module):
    shift: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int], centre: list[float], scale: list[float]) -> None:
        super().__init__()
        self.width = math.prod(shape)
        self.register_buffer("scale", torch.tensor(scale), persistent=False)
        self.register_buffer("shift", -torch.tensor(centre) * self.scale, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.shift, values.reshape(-1, self.width).float(), self.scale)


class _Categories(nn.Module):
    offsets: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.width = sum(sizes)
        self.register_buffer("offsets", torch.tensor([0, *sizes[:-1]]).cumsum(0), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        hot = torch.zeros(values.shape[0], self.width, device=values.device)
        return hot.scatter_(1, values.reshape(values.shape[0], -1) + self.offsets, 1.0)


class _Image(nn.Module):
    mixing: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        channels_last: bool,
        convolutions: Sequence[Sequence[int]],
        motion_gain: float,
    ) -> None:
        super().__init__()
        self.channels_last, self.layers = channels_last, nn.ModuleList()
        sides = shape[-3:-1] if channels_last else shape[-2:]
        channels = math.prod(shape) // math.prod(sides)
        mixing = torch.eye(channels)  # [what the first layer sees, the image's channels]
        if motion_gain:
            colours = channels // shape[0] if len(shape) == 4 else 1
            mixing[:-colours] = motion_gain * (mixing[colours:] - mixing[:-colours])
        self.register_buffer("mixing", mixing / 255, persistent=False)
        for width, kernel, stride in convolutions:
            require(
                min(sides) >= kernel,
                f"model.policy.convolutions: images of shape {list(shape)} are too small for them",
            )
            self.layers.append(nn.Conv2d(channels, width, kernel, stride))
            channels, sides = width, [(side - kernel) // stride + 1 for side in sides]
        self.width = channels * math.prod(sides)

    def forward(self, images: Tensor) -> Tensor:  # uint8
        if not self.channels_last:
            # Convolutions are faster with channels last, and `contiguous` takes 4 times as long.
            images = torch.stack(
                images.reshape(images.shape[0], -1, *images.shape[-2:]).unbind(1), -1
            )
        elif images.ndim == 5:  # a stack of colour frames
            images = torch.cat(images.unbind(1), -1)
        hidden = images.permute(0, 3, 1, 2).float()
        first: Any = self.layers[0]
        # Mixing and scaling the weights equals doing so to the image, and costs next to nothing.
        weight = torch.einsum("oshw,sc->ochw", first.weight, self.mixing)
        hidden = F.conv2d(hidden, weight, first.bias, first.stride).relu_()
        for layer in islice(self.layers, 1, None):
            hidden = layer(hidden).relu_()
        return hidden.permute(0, 2, 3, 1).flatten(1)
