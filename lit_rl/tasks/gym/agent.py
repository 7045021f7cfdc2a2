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
State = dict[str, np.ndarray]  # one observation, from `Codec.encode_one`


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
        return self._choose([self._codec.encode_one(observation, info or {})])[0]

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """Build the environment that it was trained on, with its wrappers or preprocessing."""
        for name in self._recipe.imports():
            self._trust.require(name, "the checkpoint")
        return self._recipe.single(render_mode)

    def _choose(self, states: Sequence[State]) -> list[Any]:
        batch = {key: np.concatenate([state[key] for state in states]) for key in states[0]}
        inputs = TensorDict({key: torch.from_numpy(a) for key, a in batch.items()}, [len(states)])
        with torch.inference_mode():
            indices = best_legal(self._policy.values(inputs), inputs.get(MASK, None))
        return as_actions(self._codec, indices.numpy())


class RandomAgent:
    """The baseline: a uniform choice among the legal actions."""

    def __init__(self, codec: Codec, seed: int) -> None:
        # A stream of its own: the environment's is seeded with the bare seed.
        self._codec, self._rng = codec, np.random.default_rng([1, seed])

    def _choose(self, states: Sequence[State]) -> list[Any]:
        choices = [np.flatnonzero(s[MASK]) if MASK in s else self._codec.actions for s in states]
        indices = np.concatenate([self._rng.choice(one, 1) for one in choices])
        return as_actions(self._codec, indices)


def as_actions(codec: Codec, indices: np.ndarray) -> list[Any]:
    """Turn choices [N] into what `env.step` takes: ints, or arrays for a MultiDiscrete."""
    actions = codec.decode(indices)
    return list(actions) if actions.ndim > 1 else actions.tolist()
