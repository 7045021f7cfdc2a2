"""What an agent is compared with, besides another run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.errors import InputError, require
from lit_rl.tasks.gym.agent import State, as_list
from lit_rl.tasks.gym.codec import Codec
from lit_rl.utils.imports import import_module
from lit_rl.utils.specs import MASK, MOST_ACTIONS


class RandomAgent:
    """A uniform choice among the legal actions, or within a Box. An open side ends at 1."""

    def __init__(self, codec: Codec, seed: int) -> None:
        # A stream of its own: the environment's is seeded with the bare seed.
        self._codec, self._rng = codec, np.random.default_rng([1, seed])

    def _observe(self, observation: Any, info: Mapping[str, Any]) -> State:
        return self._codec.encode_one(observation, info)

    def _choose(self, states: Sequence[State]) -> list[Any]:
        return as_list(self._codec.decode(np.array([self._draw(state) for state in states])))

    def _draw(self, state: State) -> Any:
        codec, rng = self._codec, self._rng
        if codec.action_bounds is not None:
            return rng.uniform(-1, 1, codec.box.low.size)
        if codec.actions > MOST_ACTIONS:
            return rng.integers(np.ravel(codec.action_sizes))
        return rng.choice(np.flatnonzero(state[MASK]) if MASK in state else codec.actions, 1)[0]


class Controller:
    """The user's `module:function`, from an observation to an action."""

    def __init__(self, source: str, codec: Codec) -> None:
        module, _, name = source.partition(":")
        self._source, self._codec = source, codec
        self._function: Any = getattr(import_module(module, "task.baseline"), name, None)
        require(callable(self._function), f"task.baseline: {module} has no function {name}")

    def _observe(self, observation: Any, info: Mapping[str, Any]) -> Any:
        return observation

    def _choose(self, observations: Sequence[Any]) -> list[Any]:
        try:
            actions = [self._function(observation) for observation in observations]
        except Exception as error:  # a user's function may raise anything
            raise InputError(f"task.baseline: {self._source} failed: {error!r}") from None
        return [self._checked(action) for action in actions]

    def _checked(self, action: Any) -> Any:
        """A cast would make 1.7 the action 1, and the environment would be blamed for a NaN."""
        codec, is_box = self._codec, self._codec.action_bounds is not None
        shape = codec.box.low.shape if is_box else np.shape(codec.action_sizes)
        try:
            values = np.asarray(action, float).reshape(shape)
        except (TypeError, ValueError, RuntimeError):
            values = np.full(shape, np.nan)
        fits = np.isfinite(values).all()
        if np.dtype(codec.action_dtype).kind != "f":
            fits &= (values == values.round()).all()
        if not is_box:  # a Box's bounds are left to the environment, as in the user's own loop
            choices = values - codec.action_starts
            fits &= ((choices >= 0) & (choices < codec.action_sizes)).all()
        if not fits:
            raise InputError(
                f"task.baseline: {self._source} returned {action!r:.80}, "
                f"which is not one of this environment's actions, of shape {shape}"
            )
        return values.astype(codec.action_dtype)[()]


def is_function(source: object) -> bool:
    """Tell `module:function` from the path of a run."""
    is_so_spelt = isinstance(source, str) and re.fullmatch(r"[\w.]+:\w+", source)
    return bool(is_so_spelt) and not Path(str(source)).exists()
