"""PPO beside Stable-Baselines3's, as whole commands. It needs `pip install -e '.[peers,sweep]'`.

    python scripts/benchmarks/ppo.py goals [ENV ...]   # time to a goal, on four environments
    python scripts/benchmarks/ppo.py mujoco MINUTES    # the return after so long
    python scripts/benchmarks/ppo.py sweep MINUTES     # a sweep's winner against the default

Run it on an otherwise idle machine. `--seeds`, `--threads` and `--limit_s` size the comparison.
A run whose test falls short of the goal counts as taking `--limit_s`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

SCRIPTS = Path(__file__).parents[1]
GOALS = {
    "LunarLander-v3": 200,
    "LunarLanderContinuous-v3": 200,
    "Pendulum-v1": -200,
    "MiniGrid-DoorKey-5x5-v0": 0.9,
}
MUJOCO, SWEPT = "HalfCheetah-v5", "Pendulum-v1"
SPACE = """
model.lr: {low: 0.0003, high: 0.01, log: true}
model.gamma: [0.9, 0.95, 0.98, 0.99]
model.epochs: {low: 4, high: 20}
data.steps_per_job: [16, 32, 64]
"""


class Result(NamedTuple):
    seconds: float
    test_mean: float


def command(name: str, *words: object) -> str:
    line = [sys.executable, str(SCRIPTS / f"{name}.py"), *map(str, words)]
    return subprocess.check_output(line, text=True)


def max_time(seconds: float) -> str:
    return f"--trainer.max_time=00:{time.strftime('%H:%M:%S', time.gmtime(seconds))}"


def ours(env: str, seed: int, goal: float, limit_s: float, *flags: str) -> Result:
    with tempfile.TemporaryDirectory() as root:
        words = [f"--task.env_id={env}", f"--seed_everything={seed}", f"--stop.threshold={goal}"]
        words += [max_time(limit_s), f"--trainer.default_root_dir={root}", *flags]
        started = time.monotonic()
        command("fit", "--config=ppo", *words)
        seconds = time.monotonic() - started
        summary = json.loads(Path(root, "ppo/version_0/summary.json").read_text())
    return Result(seconds, summary["policies"]["learned"]["mean"])


def peer(env: str, seed: int, goal: float, limit_s: float, threads: int) -> Result:
    started = time.monotonic()
    said = command("benchmarks/ppo_peer", env, seed, threads, limit_s, f"--goal={goal}")
    return Result(time.monotonic() - started, float(said.split()[-1]))


def report(name: str, results: list[Result], goal: float, limit_s: float) -> float:
    # A run that gives up early, as ours does at its last frame, must not count as quick.
    seconds = [
        one.seconds if one.test_mean >= goal else max(one.seconds, limit_s) for one in results
    ]
    print(
        f"== {name}: median {median(seconds):.0f} s ({min(seconds):.0f} to {max(seconds):.0f}); "
        f"{sum(one.test_mean >= goal for one in results)} of {len(results)} tested at the goal: "
        f"{', '.join(f'{one.test_mean:.4g}' for one in results)}",
        flush=True,
    )
    return median(seconds)


def goals(options: argparse.Namespace) -> None:
    ratios, seeds, limit_s = [], range(options.seeds), options.limit_s
    for env in options.words or GOALS:
        goal = GOALS[env]
        results = [ours(env, seed, goal, limit_s) for seed in seeds]
        own_s, peers_s = report(f"{env}, lit_rl", results, goal, limit_s), []
        for threads in options.threads:
            results = [peer(env, seed, goal, limit_s, threads) for seed in seeds]
            peers_s.append(report(f"{env}, peer on {threads}", results, goal, limit_s))
        if peers_s:
            ratios.append(min(peers_s) / own_s)
    if ratios:
        print(f"== {geometric_mean(ratios):.1f} times sooner, as a geometric mean")


def mujoco(options: argparse.Namespace) -> None:
    limit_s, never = 60 * float(options.words[0]), 1e9
    endless = "--data.max_frames=null", "--data.workers=1", "--benchmark.every_steps=8000"
    print(f"== lit_rl: {ours(MUJOCO, 0, never, limit_s, *endless)}", flush=True)
    for threads in options.threads:
        print(f"== peer on {threads}: {peer(MUJOCO, 0, never, limit_s, threads)}", flush=True)


def sweep(options: argparse.Namespace) -> None:
    """Trials are short, which is where the default falls short."""
    with tempfile.TemporaryDirectory() as root:
        Path(root, "space.yaml").write_text(SPACE)
        words = ["--config=ppo", f"--task.env_id={SWEPT}", "--data.max_frames=40000"]
        words += [f"--space={root}/space.yaml", f"--budget_s={60 * float(options.words[0])}"]
        print(said := command("sweep", *words, f"--trainer.default_root_dir={root}"))
        default = Path(root, "sweeps/ppo/version_0/trials/ppo/version_0")
        print(command("evaluate", said.split()[-1], f"--baselines={default}"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (goals, mujoco, sweep)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2], help="the peer's")
    parser.add_argument("--limit_s", type=float, default=600, help="on each run's training")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
