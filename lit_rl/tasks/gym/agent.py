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
from lit_rl.tasks.gym.recipe import Recipe
from lit_rl.utils.outcome import warn_if_worse
from lit_rl.utils.trust import Trust

TASK_CLASS = "lit_rl.tasks.gym.task.Gym"
State = dict[str, np.ndarray]  # one observation, from `Codec.encode_one`
Infos = Sequence[Mapping[str, Any]] | Mapping[str, Any]  # one each, or a vector environment's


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
        """Return the greedy action. `info` is needed only if the action mask comes from it."""
        return self._choose([self._observe(observation, info or {})])[0]

    def act_batch(self, observations: Any, infos: Infos | None = None) -> np.ndarray:
        """Return the actions [N, ...] for several observations, in one pass of the network.

        Args:
            observations: A list of them, or a batch as a Gymnasium vector environment gives it.
            infos: Likewise. They are needed only if the action mask comes from them.
        """
        masks = self._masks_in(infos)
        if isinstance(observations, list):
            each = [{self._codec.mask_key: mask} for mask in masks] or [{}] * len(observations)
            require(len(each) == len(observations) > 0, "give observations, and an info for each")
            state = _joined([self._observe(*pair) for pair in zip(observations, each, strict=True)])
        else:
            info = {self._codec.mask_key: masks} if masks else {}
            state = self._codec.encode_many(observations, info)
        return self._codec.decode(self._greedy(state))

    def make_env(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        """Build the environment that it was trained on, with its wrappers or preprocessing."""
        for name in self._recipe.imports():
            self._trust.require(name, "the checkpoint")
        return self._recipe.single(render_mode)

    def _masks_in(self, infos: Infos | None) -> list[Any]:
        """Return each environment's mask, or none. The codec reports one that is missing."""
        if (key := self._codec.info_key) is None or infos is None:
            return []
        if isinstance(infos, Mapping):
            return list(infos.get(key, ()))
        return [info[key] for info in infos] if all(key in info for info in infos) else []

    def _observe(self, observation: Any, info: Mapping[str, Any]) -> State:
        return self._codec.encode_one(observation, info)

    def _choose(self, states: Sequence[State]) -> list[Any]:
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
