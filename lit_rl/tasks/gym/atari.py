"""Atari through ale-py's vector environment, which skips, pools, shrinks and stacks in C++."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from lit_rl.errors import InputError, missing_extra, require

MISSING = missing_extra("Atari", "atari")
# Training derives both from the raw game. ale-py's `episodic_life` would start a new game after
# each life, so that no later part of a game would ever be seen.
_FIXED = {
    "reward_clipping": False,
    "episodic_life": False,
    "life_loss_info": False,
    "batch_size": 0,
    "autoreset_mode": "NextStep",
}


def options(registered: dict[str, Any], own: dict[str, Any], steps: int | None) -> dict[str, Any]:
    """Return the arguments of `AtariVectorEnv`. Every id skips 4 frames, unless the user says."""
    for name in own.keys() & _FIXED.keys():
        raise InputError(f"task.env_kwargs: {name} is fixed; see clip_rewards and end_on_life_loss")
    chosen: dict[str, Any] = registered | {"frameskip": 4, "num_threads": 1} | own | _FIXED
    if steps is not None:
        chosen["max_num_frames_per_episode"] = steps * chosen["frameskip"]
    return chosen


def vector(chosen: dict[str, Any], envs: int) -> VectorEnv[Any, Any, Any]:
    """Build games that are stepped together."""
    from ale_py.vector_env import AtariVectorEnv

    try:
        return AtariVectorEnv(num_envs=envs, **chosen)
    except (TypeError, RuntimeError, AssertionError, gymnasium.error.Error) as error:
        raise InputError(f"task.env_kwargs: {str(error).splitlines()[0]}") from None


class SingleGame(gymnasium.Env[np.ndarray, int]):
    """One game with the very preprocessing of training, which Gymnasium's wrappers do not match.

    The vector environment cannot render, so a twin plays the same moves in colour and at full size.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, chosen: dict[str, Any], render_mode: str | None = None) -> None:
        require(render_mode in (None, "rgb_array"), "Atari renders as rgb_array alone")
        self.render_mode, self._games = render_mode, [vector(chosen, 1)]
        if render_mode:
            screen = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
            self._games.append(vector(chosen | screen, 1))
        self.observation_space = self._games[0].single_observation_space
        self.action_space = self._games[0].single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31 - 1))
        results = [game.reset(seed=seed) for game in self._games]
        self._screen = results[-1][0]
        return results[0][0][0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Any]:
        results = [game.step(np.array([action], np.int64)) for game in self._games]
        self._screen = results[-1][0]
        frames, reward, terminated, truncated, info = results[0]
        lives = {"lives": int(info["lives"][0])}
        return frames[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), lives

    def render(self) -> Any:
        return self._screen[0, -1] if self.render_mode else None
