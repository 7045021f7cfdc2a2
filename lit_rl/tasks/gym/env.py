"""A Gymnasium vector environment as a TorchRL one.

TorchRL's `GymWrapper` resets in mid-step, and so keeps two observations for each step.
"""

import traceback
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from lit_rl.errors import InputError, require
from lit_rl.streams import MASK
from lit_rl.tasks.gym.codec import Codec
from lit_rl.tasks.gym.recipe import Recipe

FIRST_TRAINING_SEED = 2**30  # validation and test cases lie below


class GymStreams(EnvBase):
    """Environments as `lit_rl.streams.StreamTask` describes them."""

    def __init__(
        self, recipe: Recipe, codec: Codec, envs: int, clip_rewards: bool, end_on_life_loss: bool
    ) -> None:
        super().__init__(batch_size=[envs])
        self._name, self._vector, self._codec = recipe.env_id, recipe.vector(envs), codec
        self._clip_rewards, self._end_on_life_loss = clip_rewards, end_on_life_loss
        self._seed: int | None = FIRST_TRAINING_SEED
        self._counts, self._returns = np.zeros(envs, np.int64), np.zeros(envs)
        self._ended, self._lives = np.zeros(envs, bool), np.zeros(envs, np.int64)
        self._no_limits = np.ones(codec.actions, bool)
        fields: dict[str, Any] = {"step_count": ((), "int64"), "episode_return": ((), "float64")}
        fields |= codec.fields() | ({"end_of_life": ((), "bool")} if end_on_life_loss else {})
        specs = {
            key: Categorical(2, (envs, *shape), dtype=torch.bool)
            if dtype == "bool"
            else Unbounded((envs, *shape), dtype=getattr(torch, dtype))
            for key, (shape, dtype) in fields.items()
        }
        self.observation_spec = Composite(specs, shape=(envs,))
        self.action_spec = Categorical(codec.actions, (envs,))
        self.reward_spec = Unbounded((envs, 1))
        flag = Categorical(2, (envs, 1), dtype=torch.bool)
        self.done_spec = Composite(done=flag, terminated=flag, truncated=flag, shape=(envs,))

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._vector.close()
        super().close(raise_if_closed=raise_if_closed)

    def _set_seed(self, seed: int | None) -> None:
        self._seed = FIRST_TRAINING_SEED + (seed or 0) % 2**29

    def _reset(self, tensordict: TensorDict | None = None) -> TensorDict:
        which, options = np.ones_like(self._ended), None
        if tensordict is not None and "_reset" in tensordict:  # stock collectors reset by hand
            which = tensordict["_reset"].numpy()[:, 0]
            options = {"reset_mask": which}
        observation, info = self._vector.reset(seed=self._seed, options=options)
        self._seed = None
        self._counts, self._returns = self._counts * ~which, self._returns * ~which
        self._ended &= ~which
        self._lives[which] = 0
        return self._as_step(observation, info, excused=~which)

    def _step(self, tensordict: TensorDict) -> TensorDict:
        actions = self._codec.decode(tensordict.get("action").numpy())
        try:
            observation, reward, terminated, truncated, info = self._vector.step(actions)
        except ValueError as error:
            frames = traceback.extract_tb(error.__traceback__)
            if any("gymnasium" in f.filename and "concatenate" in f.name for f in frames):
                raise InputError(
                    f"{self._name}: a step gave an observation of another shape than its space's"
                ) from None
            raise
        if not np.isfinite(reward).all():
            at = int(np.isfinite(reward).argmin())
            raise InputError(
                f"{self._name} gave a reward of {reward[at]}, "
                f"in step {self._counts[at] + 1} of an episode"
            )
        goes_on = ~self._ended
        self._counts, self._returns = (self._counts + 1) * goes_on, self._returns * goes_on + reward
        self._ended = terminated | truncated
        return self._as_step(
            observation,
            info,
            excused=self._ended,
            reward=(reward.clip(-1, 1) if self._clip_rewards else reward).astype("f")[:, None],
            terminated=terminated[:, None],
            truncated=truncated[:, None],
            done=self._ended[:, None].copy(),
        )

    def _as_step(
        self, observation: Any, info: dict[str, Any], excused: np.ndarray, **more: np.ndarray
    ) -> TensorDict:
        """`excused` [N] marks the environments that need offer no action."""
        if self._codec.mask_source == "info":
            info = info | {self._codec.mask_key: self._masks(info, excused)}
        arrays = self._codec.encode(observation, info) | more
        for key in self._codec.parts:
            if arrays[key].dtype.kind == "f" and not np.isfinite(arrays[key]).all():
                raise InputError(f"{self._name}: {key} holds NaN or infinity")
        if MASK in arrays and (empty := np.asarray(~arrays[MASK].any(1))).any():
            require(
                excused[empty].all(),
                f"{self._name}: its action mask allows no action in mid-episode",
            )
            arrays[MASK] = arrays[MASK] | empty[:, None]  # a truncation still needs a next value
        arrays |= {"step_count": self._counts, "episode_return": self._returns}
        if self._end_on_life_loss:
            arrays["end_of_life"] = (info["lives"] < self._lives) & (self._counts > 0)
            self._lives = info["lives"].copy()
        return TensorDict({k: torch.from_numpy(a) for k, a in arrays.items()}, self.batch_size)

    def _masks(self, info: dict[str, Any], excused: np.ndarray) -> list[Any]:
        key = self._codec.mask_key
        given = info.get(f"_{key}", np.zeros_like(excused))
        if not (given | excused).all():
            raise InputError(f"{self._name}: the action mask is missing: info[{key!r}]")
        return [info[key][env] if has else self._no_limits for env, has in enumerate(given)]
