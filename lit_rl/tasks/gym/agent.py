"""A trained policy in a user's own loop."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from tensordict import TensorDict

from lit_rl import checkpoint
from lit_rl.errors import require
from lit_rl.tasks.gym.codec import Codec
from lit_rl.tasks.gym.masks import Infos, flat, from_infos, from_method
from lit_rl.tasks.gym.recipe import Recipe
from lit_rl.utils.outcome import warn_if_worse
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

    def act(
        self, observation: Any, info: Mapping[str, Any] | None = None, *, env: Any = None
    ) -> Any:
        """Return the greedy action. `info` or `env` is needed only if the mask comes from it."""
        return as_list(self.act_batch([observation], None if info is None else [info], env=env))[0]

    def act_batch(
        self, observations: Any, infos: Infos | None = None, *, env: Any = None
    ) -> np.ndarray:
        """Return the actions [N, ...] for several observations, in one pass of the network.

        Args:
            observations: A list of them, or a batch as a vector environment gives it.
            infos: Likewise. They are needed only if the action mask comes from them.
            env: The vector environment, of Gymnasium or Stable-Baselines3, if the mask comes from
                its `action_masks()`, or from the infos of one that resets itself within a step.
        """
        masks = self._masks(infos, env)
        if isinstance(observations, list):
            each = [{self._codec.mask_key: mask} for mask in masks] or [{}] * len(observations)
            require(len(each) == len(observations) > 0, "give observations, and an info for each")
            state = _joined(list(map(self._codec.encode_one, observations, each)))
        else:
            info = {self._codec.mask_key: masks} if masks else {}
            state = self._codec.encode_many(observations, info)
        return self._codec.decode(self._greedy(state))

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """Build the environment that it was trained on, with its wrappers or preprocessing."""
        for name in self._recipe.imports():
            self._trust.require(name, "the checkpoint")
        return self._recipe.single(render_mode, self._codec)

    def _masks(self, infos: Infos | None, env: Any) -> list[np.ndarray]:
        """Return each environment's mask, or none. The codec reports those that are missing."""
        codec = self._codec
        if codec.info_key is None:
            return []
        if env is not None and (codec.mask_source == "method" or infos is None):
            masks = from_method(env)
        else:
            masks = from_infos(() if infos is None else infos, codec.info_key, env)
        # In Gymnasium's batch, an episode's last `info` may have none.
        return [np.zeros(codec.mask_size) if mask is None else flat(mask) for mask in masks]

    def _choose(self, states: Sequence[State], observations: Sequence[Any]) -> list[Any]:
        return as_list(self._codec.decode(self._greedy(_joined(states))))

    def _greedy(self, state: State) -> np.ndarray:
        tensors = {key: torch.from_numpy(array) for key, array in state.items()}
        with torch.inference_mode():
            inputs = TensorDict(tensors, [len(next(iter(state.values())))])
            return self._policy.greedy(inputs).numpy()


def as_list(actions: np.ndarray) -> list[Any]:
    """Split actions [N, ...] into what `env.step` takes: ints, or arrays."""
    is_discrete = actions.ndim == 1 and actions.dtype.kind != "f"
    return actions.tolist() if is_discrete else list(actions)


def _joined(states: Sequence[State]) -> State:
    return {key: np.concatenate([state[key] for state in states]) for key in states[0]}
