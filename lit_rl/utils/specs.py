"""Describing arrays without torch or TorchRL, for code that must stay light."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torchrl.data import Composite

MASK = "action_mask"
MOST_ACTIONS = 65_536  # outputs of a network, each of which is a column of a dense layer


class Field(NamedTuple):
    """The shape and type of one key, for one environment."""

    shape: tuple[int, ...]
    dtype: str


def composite(fields: Mapping[str, Field], envs: int) -> "Composite":
    """Return TorchRL's spec for a batch of environments."""
    import torch
    from torchrl.data import Categorical, Composite, Unbounded

    specs = {}
    for key, (shape, dtype) in fields.items():
        if dtype == "bool":
            specs[key] = Categorical(2, (envs, *shape), dtype=torch.bool)
        else:
            specs[key] = Unbounded((envs, *shape), dtype=getattr(torch, dtype))
    return Composite(specs, shape=(envs,))
