"""A trained policy in a user's own loop."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from tensordict import TensorDict

from lit_rl import checkpoint
from lit_rl.policies.greedy import best_legal
from lit_rl.tasks.gym.codec import Codec
from lit_rl.tasks.gym.recipe import Recipe
from lit_rl.utils.outcome import warn_if_worse
from lit_rl.utils.specs import MASK
from lit_rl.utils.trust import Trust

TASK_CLASS = "lit_rl.tasks.gym.task.Gym"


class Agent:
    """A greedy policy that takes observations as its environment gives them. See `load`."""

    def __init__(self, saved: checkpoint.SavedPolicy, codec: Codec, recipe: Recipe) -> None:
        self._policy: Any = saved.build()
        self._codec, self._recipe, self._trust = codec, recipe, Trust()

    @classmethod
    def load(cls, run: str | os.PathLike[str], *, trust: Sequence[str] = ()) -> "Agent":
        """Load a run folder's best checkpoint, or a checkpoint file.

        Args:
            run: The folder or file.
            trust: Modules of your own that it may import: an encoder's, and for `make_env` an
                environment's and its wrappers'.
        """
        content = checkpoint.read(run, TASK_CLASS)
        state, trusted = content["lit_rl"]["task"]["state"], Trust.of(trust)
        saved = checkpoint.SavedPolicy.from_checkpoint(content, run, trusted)
        agent = cls(saved, Codec(**state["codec"]), Recipe(**state["recipe"]))
        agent._trust = trusted
        warn_if_worse(content["lit_rl"]["test"], run)
        return agent

    def act(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Return the best legal action. `info` is needed only if the action mask comes from it."""
        arrays = self._codec.encode_one(observation, info or {})
        state = TensorDict({key: torch.from_numpy(array) for key, array in arrays.items()}, [1])
        with torch.inference_mode():
            index = best_legal(self._policy.values(state), state.get(MASK, None))
        return one_action(self._codec, index.numpy())

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """Build the environment that it was trained on, with its wrappers or preprocessing."""
        for name in self._recipe.imports():
            self._trust.require(name, "the checkpoint")
        return self._recipe.single(render_mode)


class RandomAgent:
    """The baseline: a uniform choice among the legal actions."""

    def __init__(self, codec: Codec, seed: int) -> None:
        # A stream of its own: the environment's is seeded with the bare seed.
        self._codec, self._rng = codec, np.random.default_rng([1, seed])

    def act(self, observation: Any, info: Mapping[str, Any]) -> Any:
        """Return an action."""
        mask = self._codec.encode_one(observation, info).get(MASK)
        choices = self._codec.actions if mask is None else np.flatnonzero(mask)
        return one_action(self._codec, self._rng.choice(choices, 1))


def one_action(codec: Codec, index: np.ndarray) -> Any:
    """Turn a choice [1] into what `env.step` takes: an int, or an array for a MultiDiscrete."""
    action = codec.decode(index)[0]
    return action if action.ndim else int(action)
