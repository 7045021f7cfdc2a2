"""A user's own `nn.Module` in place of the built-in encoder."""

from typing import Any

import torch
from torch import nn

from lit_rl.errors import InputError, require
from lit_rl.utils.imports import import_class


def build_own(path: str, kwargs: dict[str, Any], parts: dict[str, Any]) -> tuple[nn.Module, int]:
    """Build `module.Class` for an observation's parts. Return it, and its number of features."""
    kind = import_class(path, nn.Module, "model.policy.encoder")
    shapes = {key: tuple(part["shape"]) for key, part in parts.items()}
    zeros = {
        key: torch.zeros(2, *shapes[key], dtype=getattr(torch, part["dtype"]))
        for key, part in parts.items()
    }
    try:
        encoder = kind(as_given(shapes), **kwargs)
        with torch.no_grad():
            shape = list(encoder.eval()(as_given(zeros)).shape)
    except Exception as error:
        raise InputError(f"model.policy.encoder: {path} failed: {error!r}") from None
    require(
        len(shape) == 2 and shape[0] == 2,
        f"model.policy.encoder: {path} must return [B, F], not {shape} for a batch of 2",
    )
    return encoder.train(), shape[1]


def as_given(parts: dict[str, Any]) -> Any:
    """A user's encoder gets a plain observation bare, and the parts of another by their paths."""
    if "observation" in parts:
        return parts["observation"]
    return {key.removeprefix("observation/"): part for key, part in parts.items()}
