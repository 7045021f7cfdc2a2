"""Between Gymnasium's spaces and the flat arrays that policies and buffers take."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

from lit_rl.errors import InputError, require
from lit_rl.tasks.gym.box import BoxScaling
from lit_rl.utils.logs import get_logger
from lit_rl.utils.specs import MASK, MOST_ACTIONS, Field

log = get_logger(__name__)
MaskSource = Literal["auto", "observation", "info"]
MOST_CATEGORIES = 65_536  # each is a column of a dense layer
_LEAST_IMAGE_SIDE = 36  # what the Nature CNN needs
_WIDEST_SCALED = 256  # wider bounds are usually placeholders, and would shrink values to nothing


@dataclass(frozen=True)
class Codec:
    """Plain values, which are saved in every checkpoint."""

    parts: dict[str, dict[str, Any]]  # as `lit_rl.networks.encoders` has them, with their `path`
    action_sizes: Any  # a number, or nested lists of them
    action_starts: Any
    mask_source: Literal["observation", "info"] | None
    mask_key: str
    mask_is_stacked: bool  # by a wrapper that stacks the whole observation; the newest counts
    action_dtype: str = "int64"
    action_bounds: list[Any] | None = None  # a Box's lows and highs; it has no sizes or starts

    @classmethod
    def of(
        cls, observations: Space[Any], actions: Space[Any], mask: MaskSource | None, key: str
    ) -> "Codec":
        """Describe an environment's spaces, or say why they cannot be taken."""
        leaves = dict(_leaves(observations, ()))
        for path in [path for path in leaves if path and is_text(leaves[path])]:
            log.info(
                f"The observation's entry {'/'.join(map(str, path))} is text, and is left out."
            )
            del leaves[path]
        has_key = (key,) in leaves
        require(has_key or mask != "observation", f"its observation has no entry {key!r}")
        source = ("observation" if has_key else None) if mask == "auto" else mask
        is_stacked = source == "observation" and len(leaves[(key,)].shape or ()) == 2
        if source == "observation" and len(leaves) > 1:
            del leaves[(key,)]
        parts: dict[str, dict[str, Any]] = {}
        for path, space in leaves.items():
            name = "/".join(["observation", *map(str, path)])
            while name in parts:  # a key may itself hold a slash
                name += "_"
            parts[name] = {"path": list(path), **_part(space)}
        require(parts, "its observation is empty")
        if isinstance(actions, spaces.Box):
            require(source is None, "continuous actions take no mask: set task.action_mask=null")
            require(0 < actions.low.size <= MOST_ACTIONS, f"its actions have shape {actions.shape}")
            bounds = [actions.low.tolist(), actions.high.tolist()]
            codec = cls(parts, 1, 0, None, key, False, str(actions.dtype), bounds)
            if codec.box.has_placeholders():
                log.info(
                    "Some actions' bounds are over a million apart, so those actions are not "
                    "scaled to them. If they are meant, add gymnasium.wrappers.RescaleAction."
                )
            return codec
        sizes, starts = _choices(actions)
        codec = cls(parts, sizes, starts, source, key, is_stacked, str(actions.dtype))
        outputs = codec.actions if source else int(np.sum(sizes))  # a mask is over combinations
        require(outputs <= MOST_ACTIONS, f"it has over {MOST_ACTIONS:,} actions")
        return codec

    def action_spaces(self) -> dict[str, Any]:
        """Describe the actions to a policy: a count, and its `factors` or the size of a `box`."""
        if self.action_bounds is not None:
            return {"box": int(np.size(self.action_bounds[0]))}
        if isinstance(self.action_sizes, int) or self.mask_source:
            return {"actions": self.actions}
        return {
            "actions": min(self.actions, 2**62),
            "factors": np.ravel(self.action_sizes).tolist(),
        }

    @cached_property
    def box(self) -> BoxScaling:
        """How a policy's continuous actions become the environment's."""
        return BoxScaling.of(*np.array(self.action_bounds, float))

    @property
    def actions(self) -> int:
        """How many there are. Each combination of a MultiDiscrete's choices is one."""
        return math.prod(np.ravel(self.action_sizes).tolist())

    @property
    def info_key(self) -> str | None:
        """The one entry of `info` that is needed, if any."""
        return self.mask_key if self.mask_source == "info" else None

    def fields(self) -> dict[str, Field]:
        """Describe what `encode` returns for one environment."""
        fields = {key: Field(tuple(p["shape"]), p["dtype"]) for key, p in self.parts.items()}
        return fields | ({MASK: Field((self.actions,), "bool")} if self.mask_source else {})

    def encode(self, observation: Any, info: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Flatten one observation, or a vector environment's batch of them."""
        state = {}
        for key, part in self.parts.items():
            value = observation
            for step in part["path"]:
                value = value[step]
            if part["kind"] == "categories":
                value = np.asarray(value, np.int64) - part["start"]
            state[key] = np.asarray(value, part["dtype"])
        if self.mask_source:
            state[MASK] = self._mask(observation if self.mask_source == "observation" else info)
        return state

    def encode_one(self, observation: Any, info: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Flatten one observation into a batch of one, and check it."""
        state = self._checked(observation, info, is_batch=False)
        require(MASK not in state or state[MASK].any(), "the action mask allows no action")
        return {key: value[None].copy() for key, value in state.items()}

    def encode_many(self, observations: Any, info: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Flatten a vector environment's batch, and check it."""
        state = self._checked(observations, info, is_batch=True)
        require(len(next(iter(state.values()))), "the batch has no observations")
        if MASK in state:  # an episode's last observation is in the batch, and its action ignored
            state[MASK] = state[MASK] | ~state[MASK].any(-1, keepdims=True)
        return {key: value.copy() for key, value in state.items()}

    def _checked(
        self, observation: Any, info: Mapping[str, Any], is_batch: bool
    ) -> dict[str, np.ndarray]:
        try:
            state = self.encode(observation, info)
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"the observation does not fit the trained space: {error!r}") from None
        batch = (next(iter(state.values())).shape[:1] or (1,)) if is_batch else ()
        for key, field in self.fields().items():
            if state[key].shape != (shape := batch + field.shape):
                hint = "; to go without, set task.action_mask=null" if key == MASK else ""
                raise InputError(f"expected {key} of shape {shape}, not {state[key].shape}{hint}")
        self.check_values(state)
        return state

    def check_values(self, state: dict[str, np.ndarray]) -> None:
        """Refuse what `encode` returned, if no network could take it."""
        for key, part in self.parts.items():
            value, sizes = state[key], part.get("sizes")
            if sizes and not ((value >= 0).all() and (value.reshape(-1, len(sizes)) < sizes).all()):
                raise InputError(f"{key} lies outside its space")
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise InputError(f"{key} holds NaN or infinity")

    def decode(self, chosen: np.ndarray) -> np.ndarray:
        """Turn a policy's indices [N], factors [N, K] or floats [N, D] into actions [N, ...]."""
        if self.action_bounds is not None:
            return self.box.apply(chosen, self.action_dtype)
        if isinstance(self.action_sizes, int):
            return chosen + self.action_starts
        choices = chosen
        if chosen.ndim == 1:
            choices = np.stack(np.unravel_index(chosen, np.ravel(self.action_sizes).tolist()), -1)
        choices = choices.reshape(-1, *np.shape(self.action_sizes)) + self.action_starts
        return choices.astype(self.action_dtype)

    def _mask(self, holder: Mapping[str, Any]) -> np.ndarray:
        if self.mask_key not in holder:
            raise InputError(f"the action mask is missing: {self.mask_source}[{self.mask_key!r}]")
        mask = np.asarray(holder[self.mask_key], bool)
        return mask[..., -1, :] if self.mask_is_stacked else mask


def _leaves(space: Space[Any], path: tuple[Any, ...]) -> Iterator[tuple[Any, Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for name, inner in items:
            yield from _leaves(inner, (*path, _plain(name)))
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


def _part(space: Space[Any]) -> dict[str, Any]:
    shape = [int(side) for side in space.shape or ()]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, start = _choices(space)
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


def _choices(space: Space[Any]) -> tuple[Any, Any]:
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
