"""One evaluation episode, and its GIF."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from lit_rl.errors import InputError, missing_extra, require
from lit_rl.parallel.heartbeat import beat
from lit_rl.task import Row
from lit_rl.tasks.gym.agent import Agent, RandomAgent
from lit_rl.tasks.gym.wrappers import Checked
from lit_rl.utils.files import replacing, require_writable

_MOST_GIF_STEPS = 3000  # all frames are held in memory until the file is written


def play(
    env: Checked,
    agent: Agent | RandomAgent,
    seed: int,
    most_steps: int,
    watch: Callable[[], None] = beat,
) -> Row:
    """Play from a reset seed to the end, or to the cap."""
    observation, info = env.reset(seed=seed)
    total, status, length = 0.0, "capped", 0
    watch()
    while length < most_steps and status == "capped":
        try:
            action = agent.act(observation, info)
        except InputError as error:
            raise InputError(f"{env.name}, with reset seed {seed}: {error}") from None
        observation, reward, terminated, truncated, info = env.step(action)
        total, length = total + reward, length + 1
        if terminated or truncated:
            status = "terminated" if terminated else "truncated"
        watch()
    return {"status": status, "finished": status != "capped", "return": total, "length": length}


def record(
    env: Checked, agent: Agent | RandomAgent, seed: int, most_steps: int, path: Path
) -> None:
    """Save an episode of an environment that renders as `rgb_array`."""
    from PIL import Image

    require(path.suffix.lower() == ".gif", f"--gif {path}: the name must end in .gif")
    require(not path.is_dir(), f"--gif {path}: is a folder")
    require_writable(path.parent)
    frames: list[Image.Image] = []

    def watch() -> None:
        try:
            screen: Any = env.render()
            frames.append(Image.fromarray(screen).quantize(method=Image.Quantize.FASTOCTREE))
        except gymnasium.error.DependencyNotInstalled as error:
            hint = missing_extra("Drawing a classic control task", "render")
            raise InputError(f"--gif: {hint if 'classic' in str(error) else error}") from None
        except Exception as error:  # a user's `render` may raise or return anything
            raise InputError(f"--gif: the environment renders no rgb_array: {error!r}") from None

    play(env, agent, seed, min(most_steps, _MOST_GIF_STEPS), watch)
    # Browsers slow down shorter delays.
    delay_ms = max(20, 1000 // (env.metadata.get("render_fps") or 30))
    with replacing(path) as scratch:
        frames[0].save(
            scratch, "GIF", save_all=True, append_images=frames[1:], duration=delay_ms, loop=0
        )
