"""PPO beside Stable-Baselines3's, as whole commands. It needs `pip install -e '.[peers,sweep]'`.

    python scripts/benchmarks/ppo.py goals [ENV ...]   # time to a goal, on four environments
    python scripts/benchmarks/ppo.py mujoco MINUTES    # the return after so long
    python scripts/benchmarks/ppo.py sweep MINUTES     # a sweep's winner against the default

Run it on an otherwise idle machine. `--seeds`, `--threads` and `--limit_s` size the comparison.
A run of ours whose test falls short of the goal counts as taking `--limit_s`. The peer's time
stands whatever its test says.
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
MUJOCO, SWEPT = "HalfCheetah-v5", "MountainCarContinuous-v0"
SPACE = """
model.lr: {low: 0.0003, high: 0.005, log: true}
model.gamma: [0.99, 0.995, 0.9999]
model.entropy_bonus: {low: 0.001, high: 0.3, log: true}
model.policy.deviation: {low: 0.5, high: 4.0, log: true}
"""


class Result(NamedTuple):
    seconds: float
    frames: int
    test_mean: float


def command(name: str, *words: object) -> str:
    line = [sys.executable, str(SCRIPTS / f"{name}.py"), *map(str, words)]
    return subprocess.check_output(line, text=True)


def max_time(seconds: float) -> str:
    return f"--trainer.max_time=00:{time.strftime('%H:%M:%S', time.gmtime(seconds))}"


def ours(env: str, seed: int, limit_s: float, *flags: str) -> Result:
    with tempfile.TemporaryDirectory() as root:
        words = [*flags, f"--task.env_id={env}", f"--seed_everything={seed}", max_time(limit_s)]
        words += [f"--trainer.default_root_dir={root}"]
        started = time.monotonic()
        command("fit", "--config=ppo", *words)
        seconds = time.monotonic() - started
        summary = json.loads(Path(root, "ppo/version_0/summary.json").read_text())
    return Result(seconds, summary["training"]["frames"], summary["policies"]["learned"]["mean"])


def ours_to_goal(env: str, seed: int, limit_s: float) -> Result:
    result = ours(env, seed, limit_s, f"--stop.threshold={GOALS[env]}")
    if result.test_mean >= GOALS[env]:
        return result
    # A run that gives up at its last frame must not count as quick.
    return result._replace(seconds=max(result.seconds, limit_s))


def peer(env: str, seed: int, goal: float, limit_s: float, threads: int) -> Result:
    started = time.monotonic()
    said = command("benchmarks/ppo_peer", env, seed, threads, limit_s, f"--goal={goal}")
    frames, validating_s, test_mean = map(float, said.split()[-3:])
    return Result(time.monotonic() - started - validating_s, int(frames), test_mean)


def report(name: str, results: list[Result], goal: float) -> float:
    seconds = [one.seconds for one in results]
    print(
        f"== {name}: median {median(seconds):.0f} s ({', '.join(f'{s:.0f}' for s in seconds)}) "
        f"and {median(one.frames for one in results):,.0f} frames; "
        f"{sum(one.test_mean >= goal for one in results)} of {len(results)} tested at the goal: "
        f"{', '.join(f'{one.test_mean:.4g}' for one in results)}",
        flush=True,
    )
    return median(seconds)


def goals(options: argparse.Namespace) -> None:
    medians, seeds, limit_s = [], range(options.seeds), options.limit_s
    for env in options.words or GOALS:
        goal = GOALS[env]
        results = [ours_to_goal(env, seed, limit_s) for seed in seeds]
        own_s, peers_s = report(f"{env}, lit_rl", results, goal), []
        for threads in options.threads:
            results = [peer(env, seed, goal, limit_s, threads) for seed in seeds]
            peers_s.append(report(f"{env}, peer on {threads}", results, goal))
        if peers_s:
            medians.append((min(peers_s), own_s))
    if medians:
        in_all = sum(theirs for theirs, _ in medians) / sum(own for _, own in medians)
        typical = geometric_mean(theirs / own for theirs, own in medians)
        print(f"== {in_all:.1f} times sooner in all, and {typical:.1f} as a geometric mean")


def mujoco(options: argparse.Namespace) -> None:
    limit_s, never = 60 * float(options.words[0]), 1e9
    print(f"== lit_rl: {ours(MUJOCO, 0, limit_s, '--config=ppo_mujoco')}", flush=True)
    for threads in options.threads:
        print(f"== peer on {threads}: {peer(MUJOCO, 0, never, limit_s, threads)}", flush=True)


def sweep(options: argparse.Namespace) -> None:
    """The default gets its whole length, and a trial a fifth of that."""
    with tempfile.TemporaryDirectory() as root:
        Path(root, "space.yaml").write_text(SPACE)
        words = ["--config=ppo", f"--task.env_id={SWEPT}", f"--trainer.default_root_dir={root}"]
        print(command("fit", *words), flush=True)
        words += [f"--space={root}/space.yaml", f"--budget_s={60 * float(options.words[0])}"]
        print(said := command("sweep", *words, "--data.max_frames=200000"), flush=True)
        print(command("evaluate", said.split()[-1], f"--baselines={root}/ppo/version_0"))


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
