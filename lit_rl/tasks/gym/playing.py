"""Evaluation episodes, and a GIF of one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from lit_rl.errors import InputError, missing_extra, require
from lit_rl.parallel.heartbeat import beat
from lit_rl.task import Row
from lit_rl.tasks.gym.agent import Agent
from lit_rl.tasks.gym.baselines import Controller, RandomAgent
from lit_rl.tasks.gym.wrappers import Checked
from lit_rl.utils.files import replacing, require_writable

Player = Agent | RandomAgent | Controller
_MOST_GIF_STEPS = 3000  # all frames are held in memory until the file is written


def play(
    envs: Sequence[Checked],
    seeds: Sequence[int],
    agent: Player,
    most_steps: int,
    watch: Callable[[], None] = beat,
) -> list[Row]:
    """Play each from its reset seed to the end or the cap, in step, so that they share a batch."""
    rows: list[Row] = [{"status": "capped", "return": 0.0, "length": 0} for _ in envs]
    running = {
        n: env.reset(seed=seed) for n, (env, seed) in enumerate(zip(envs, seeds, strict=True))
    }
    watch()
    for _ in range(most_steps):
        states = []
        for n, (observation, info) in running.items():
            try:
                states.append(agent._observe(observation, info))
            except InputError as error:
                raise InputError(f"{envs[n].name}, with reset seed {seeds[n]}: {error}") from None
        for n, action in zip(list(running), agent._choose(states), strict=True):
            observation, reward, terminated, truncated, info = envs[n].step(action)
            running[n] = observation, info
            rows[n]["return"] += reward
            rows[n]["length"] += 1
            if terminated or truncated:
                rows[n]["status"] = "terminated" if terminated else "truncated"
                del running[n]
            watch()
        if not running:
            break
    return [row | {"finished": row["status"] != "capped"} for row in rows]


def record(env: Checked, agent: Player, seed: int, most_steps: int, path: Path) -> None:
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

    play([env], [seed], agent, min(most_steps, _MOST_GIF_STEPS), watch)
    # Browsers slow down shorter delays.
    delay_ms = max(20, 1000 // (env.metadata.get("render_fps") or 30))
    with replacing(path) as scratch:
        frames[0].save(
            scratch, "GIF", save_all=True, append_images=frames[1:], duration=delay_ms, loop=0
        )
