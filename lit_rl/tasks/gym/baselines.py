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

    def __init__(self, source: str) -> None:
        module, _, name = source.partition(":")
        self._source = source
        self._function: Any = getattr(import_module(module, "task.baseline"), name, None)
        require(callable(self._function), f"task.baseline: {module} has no function {name}")

    def _observe(self, observation: Any, info: Mapping[str, Any]) -> Any:
        return observation

    def _choose(self, observations: Sequence[Any]) -> list[Any]:
        try:
            actions = [self._function(observation) for observation in observations]
        except Exception as error:  # a user's function may raise anything
            raise InputError(f"task.baseline: {self._source} failed: {error!r}") from None
        if any(action is None for action in actions):
            raise InputError(f"task.baseline: {self._source} returned None, and no action")
        return actions


def is_function(source: object) -> bool:
    """Tell `module:function` from the path of a run."""
    is_so_spelt = isinstance(source, str) and re.fullmatch(r"[\w.]+:\w+", source)
    return bool(is_so_spelt) and not Path(str(source)).exists()
