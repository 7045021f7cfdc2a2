"""Action masks in the forms that environments give them, and where a caller's are found."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from lit_rl.errors import InputError, require

METHOD = "action_masks"  # sb3-contrib's convention
WITHOUT = "to go without, set task.action_mask=null"
_SB3_ENDED = "terminal_observation"  # in the `info` of an environment that has been reset
Infos = Sequence[Mapping[str, Any]] | Mapping[str, Any]  # one each, or a vector environment's


class MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts what the environment's `action_masks()` returns into `info`."""

    def __init__(self, env: gymnasium.Env[Any, Any], key: str) -> None:
        super().__init__(env)
        self._key, self._size = key, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._size = len(mask := flat(ask(self.env)))
        return observation, {**(info or {}), self._key: mask}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        try:
            mask = flat(ask(self.env))
        except Exception:  # sb3-contrib never asks a finished episode, so the method may fail there
            if not (terminated or truncated):
                raise
            mask = np.zeros(self._size, bool)
        return observation, reward, terminated, truncated, {**(info or {}), self._key: mask}


def ask(env: gymnasium.Env[Any, Any]) -> Any:
    """Call `action_masks()` on the outermost layer that has it."""
    found = env.get_wrapper_attr(METHOD)
    return found() if callable(found) else found


def flat(mask: Any) -> np.ndarray:
    """Copy one environment's mask into a row, also if it has a piece for each factor."""
    try:
        if isinstance(mask, list | tuple) and mask and np.ndim(mask[0]):
            return np.concatenate([np.ravel(piece) for piece in mask])
        return np.asarray(mask).flatten()
    except ValueError:
        raise InputError(f"the action mask is no array: {mask!r:.80}") from None


def combinations(mask: Any, sizes: Sequence[int]) -> Any:  # [..., sum] -> [..., product]
    """Mark the combinations of allowed choices, with the last factor changing fastest.

    It takes NumPy's arrays and torch's alike.
    """
    legal, start = mask[..., : sizes[0]], sizes[0]
    for size in sizes[1:]:
        pairs = legal[..., :, None] & mask[..., None, start : start + size]
        legal, start = pairs.reshape(*mask.shape[:-1], legal.shape[-1] * size), start + size
    return legal


def from_method(env: Any) -> list[Any]:
    """Ask an environment, or each in a vector environment of Gymnasium or Stable-Baselines3."""
    try:
        if isinstance(env, gymnasium.Env):
            return [ask(env)]
        if isinstance(env, VectorEnv):
            return list(env.unwrapped.call(METHOD))  # type: ignore[attr-defined]
        return env.env_method(METHOD)
    except AttributeError as error:
        raise InputError(
            f"the action mask is missing: env.{METHOD}() failed: {error}. If the mask comes in "
            "`info`, pass that"
        ) from None


def from_infos(infos: Infos, key: str, env: Any) -> list[Any]:
    """Return each environment's mask, with None where it gave none."""
    if isinstance(infos, Mapping):
        return list(infos.get(key, ()))
    # Stable-Baselines3 gives a new episode's observation with the old one's last `info`.
    ended = [number for number, info in enumerate(infos) if _SB3_ENDED in info]
    masks = [info.get(key) for info in infos]
    if ended:
        fresh = getattr(getattr(env, "unwrapped", None), "reset_infos", ())
        require(
            len(fresh) == len(infos),
            f"environment {ended[0]} has been reset, so the action mask in its info is of the "
            "episode before: call act_batch(observations, infos, env=vector_env)",
        )
        for number in ended:
            masks[number] = fresh[number].get(key)
    return [] if any(mask is None for mask in masks) else masks
