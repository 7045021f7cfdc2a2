"""Gymnasium's spaces as plain values."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lit_rl.errors import InputError, require

MOST_CATEGORIES = 65_536  # each is a column of a dense layer
_LEAST_IMAGE_SIDE = 36  # what the Nature CNN needs
_WIDEST_SCALED = 256  # wider bounds are usually placeholders, and would shrink values to nothing


def leaves_of(space: Space[Any], path: tuple[Any, ...]) -> Iterator[tuple[Any, Space[Any]]]:
    """Yield the path and space of each array in a nest of Tuples and Dicts."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for name, inner in items:
            yield from leaves_of(inner, (*path, _plain(name)))
    elif 0 not in (space.shape or ()):
        yield path, space


def is_text(space: Space[Any]) -> bool:
    """Whether it is Gymnasium's Text or, like MiniGrid's mission, a space of its own strings."""
    return space.dtype is not None and space.dtype.kind == "U"


def _plain(key: Any) -> Any:
    """A checkpoint that held NumPy's strings or an enum's members could not be loaded."""
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int | np.integer):
        return int(key)
    require(not isinstance(key, Enum), f"its observation's key {key} must be text or a number")
    return key


def part_of(space: Space[Any]) -> dict[str, Any]:
    """Describe one array of an observation, as `lit_rl.networks.encoders` takes it."""
    shape = [int(side) for side in space.shape or ()]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, start = choices_of(space)
        sizes = np.ravel(sizes).tolist()
        require(sum(sizes) <= MOST_CATEGORIES, f"{space} has over {MOST_CATEGORIES:,} categories")
        return dict(kind="categories", shape=shape, dtype="int64", sizes=sizes, start=start)  # noqa: C408
    if isinstance(space, spaces.MultiBinary):
        space = spaces.Box(0, 1, shape, np.uint8)
    if not isinstance(space, spaces.Box):
        raise InputError(f"its observation holds a {type(space).__name__}: add a wrapper")
    dtype = "uint8" if space.dtype == np.uint8 else "float32"
    if dtype == "uint8" and len(shape) in (2, 3, 4) and space.high.max() > 127:
        channels_last = len(shape) > 2 and shape[-1] < shape[-3]
        sides = shape[-3:-1] if channels_last else shape[-2:]
        if min(sides) >= _LEAST_IMAGE_SIDE:
            return {"kind": "image", "shape": shape, "dtype": dtype, "channels_last": channels_last}
    low, high = (
        np.nan_to_num(bound.astype(float).ravel()) / 2 for bound in (space.low, space.high)
    )
    scaled = (high > low) & (high - low <= _WIDEST_SCALED / 2)
    centre, scale = np.where(scaled, high + low, 0), 1 / np.where(scaled, high - low, 1)
    if np.ptp(centre) == np.ptp(scale) == 0:
        centre, scale = centre[:1], scale[:1]
    bounds = {"centre": centre.tolist(), "scale": scale.tolist()}
    return {"kind": "vector", "shape": shape, "dtype": dtype, **bounds}


def choices_of(space: Space[Any]) -> tuple[Any, Any]:
    """Return how many choices each factor has, and the number of its first."""
    if isinstance(space, spaces.Discrete):
        return int(space.n), int(space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.tolist(), space.start.tolist()
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2).tolist(), 0
    raise InputError(
        f"its actions are of an unsupported kind ({space}): "
        "use Discrete, MultiDiscrete, MultiBinary or Box"
    )
