"""DQN beside Stable-Baselines3, in one run. It needs `pip install -e '.[peers,atari]'`.

    python scripts/benchmarks/dqn.py            # all parts, on an otherwise idle machine
    python scripts/benchmarks/dqn.py cartpole   # or command, cluster, pong; other flags go to `fit`
    python scripts/benchmarks/dqn.py pong_gpu   # only when named

But for `command`, each side calls the same watcher as it trains, with its frames so far and its
greedy policy.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np
import torch

Greedy = Callable[[np.ndarray], np.ndarray]
Watcher = Callable[[int, Greedy], bool]  # returns whether to stop

SEEDS = range(5)
# The peer's defaults for Atari: the Nature CNN, one-step plain DQN, and 32 samples for 4 steps.
LIKE_THE_PEER = [
    "--model.policy.convolutions=null",
    "--model.policy.widths=[512]",
    "--model.policy.motion_gain=0",
    "--model.policy.layer_norm=false",
    "--model.policy.dueling=false",
    "--model.n_step=1",
    "--data.sampler=null",
    "--trainer.accelerator=cpu",
    "--data.workers=0",  # at this ratio the learner needs both cores
    "--data.learner_threads=2",
    "--data.steps_per_job=4",
    "--data.samples_per_frame=8",
    "--data.warmup_frames=1000",
    "--data.capacity=50000",
]


class TimeToSolve:
    """Plays 100 fresh episodes after each quarter second of training, with the clock stopped."""

    def __init__(self) -> None:
        self.seconds, self.frames, self.solved = 0.0, 0, False
        self._envs = gymnasium.make_vec("CartPole-v1", 100, "vector_entry_point")
        self._envs.reset(seed=2**31)
        self._since = time.perf_counter()

    def __call__(self, frames: int, greedy: Greedy) -> bool:
        if self.solved or (trained_s := time.perf_counter() - self._since) < 0.25:
            return self.solved
        self.seconds, self.frames = self.seconds + trained_s, frames
        observation, _ = self._envs.reset()
        alive, lost = np.ones(100, bool), 0
        for _ in range(499):  # the first step pays in any case
            observation, _, fell, _, _ = self._envs.step(greedy(observation))
            alive &= ~fell
            if (lost := lost + int((~alive).sum())) > (500 - 475) * 100:
                break
        else:
            self.solved = True
        self._since = time.perf_counter()
        return self.solved


class Speed:
    """Counts frames for 40 s, from well after the warm-up."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None
        self.frames_per_s = 0.0

    def __call__(self, frames: int, greedy: Greedy) -> bool:
        if frames < 1600:
            return False
        self._first = self._first or (time.perf_counter(), frames)
        seconds = time.perf_counter() - self._first[0]
        self.frames_per_s = (frames - self._first[1]) / seconds
        return seconds > 40


def train_ours(flags: list[str], watch: Callable[[], Watcher]) -> tuple[Any, float]:
    """Train what `fit` would, without its own validation. Return the watcher, and bytes a frame."""
    from lightning.pytorch.callbacks import LambdaCallback

    from lit_rl.callbacks import CheckpointBenchmark
    from lit_rl.commands.parsing.fit_cli import FitCLI
    from lit_rl.commands.run_folder import open_run

    def greedy(observation: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            values = cli.model.policy.values({"observation": torch.from_numpy(observation)})
        return values.argmax(1).numpy()

    def look(trainer: Any, *args: Any) -> None:
        trainer.should_stop |= watcher(cli.datamodule.frames, greedy)

    def weigh(*args: Any) -> None:
        ring = cli.datamodule._state.buffer.storage
        arrays = [*ring._stored.values(), ring._step_count, ring._terminated]
        used = len(ring) / ring.max_size
        held = ring.contains(ring.index_of(np.arange(ring.max_size)).clip(0)).sum()
        sizes.append(sum(array.nbytes for array in arrays) * used / held)

    torch.set_num_threads(1)  # as the command does
    sizes: list[float] = []
    with tempfile.TemporaryDirectory() as root:
        cli: Any = FitCLI([*flags, "--stop=null", f"--trainer.default_root_dir={root}"])
        open_run(cli)
        kept = [one for one in cli.trainer.callbacks if not isinstance(one, CheckpointBenchmark)]
        cli.trainer.callbacks = [*kept, LambdaCallback(on_train_batch_end=look, on_train_end=weigh)]
        watcher = watch()
        cli.trainer.fit(cli.model, datamodule=cli.datamodule)
    return watcher, sizes[0]


def train_peer(model: Any, frames: int, threads: int, watch: Callable[[], Watcher]) -> Any:
    """Train a model of Stable-Baselines3, and return the watcher."""

    def greedy(observation: np.ndarray) -> np.ndarray:
        return model.predict(observation, deterministic=True)[0]

    torch.set_num_threads(threads)
    watcher = watch()
    model.learn(frames, lambda *args: not watcher(model.num_timesteps, greedy))
    return watcher


def report(name: str, runs: list[TimeToSolve]) -> float:
    each = (f"{r.seconds:.1f} s, {r.frames}{'' if r.solved else ' (unsolved)'}" for r in runs)
    seconds, frames = median(r.seconds for r in runs), median(r.frames for r in runs)
    print(f"== {name}: median {seconds:.1f} s, {frames} frames. Each: {'; '.join(each)}")
    return seconds


def solve_ours(flags: list[str]) -> list[TimeToSolve]:
    lines = (["--config=cartpole", f"--seed_everything={seed}", *flags] for seed in SEEDS)
    return [train_ours(line, TimeToSolve)[0] for line in lines]


def cartpole(flags: list[str]) -> None:
    from dqn_peer import ZOO_CARTPOLE
    from stable_baselines3 import DQN

    ours = report("lit_rl", solve_ours(flags))
    for threads in (1, 2):
        models = (DQN("MlpPolicy", "CartPole-v1", seed=seed, **ZOO_CARTPOLE) for seed in SEEDS)
        runs = [train_peer(model, 50_000, threads, TimeToSolve) for model in models]
        print(f"== {report(f'peer, {threads} threads', runs) / ours:.1f} times as long")


def command(flags: list[str]) -> None:
    """Time whole commands in turn: imports, training until validation passes, and the test."""
    here, runs = Path(__file__).parent, dict[str, list[tuple[float, float]]]()

    def timed(script: Path, *words: object) -> tuple[float, str]:
        started = time.monotonic()
        said = subprocess.check_output([sys.executable, script, *map(str, words)], text=True)
        return time.monotonic() - started, said

    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as root:
            words = [f"--seed_everything={seed}", f"--trainer.default_root_dir={root}", *flags]
            seconds, _ = timed(here.parent / "fit.py", "--config=cartpole", *words)
            summary = json.loads(Path(root, "cartpole/version_0/summary.json").read_text())
        runs.setdefault("lit_rl", []).append((seconds, summary["policies"]["learned"]["mean"]))
        for threads in (1, 2):
            seconds, said = timed(here / "dqn_peer.py", seed, threads)
            runs.setdefault(f"peer, {threads} threads", []).append((seconds, float(said)))
    for name, results in runs.items():
        each = "; ".join(f"{seconds:.1f} s, tested {mean:.1f}" for seconds, mean in results)
        print(f"== {name}: median {median(one for one, _ in results):.1f} s. Each: {each}")


def cluster(flags: list[str]) -> None:
    report("uniform", solve_ours(["--data.sampler=null", *flags]))
    report("cluster", solve_ours(["--config=cartpole_cluster", *flags]))


def peer_on_pong(envs: int, batch: int, threads: int, device: str, forks: bool = False) -> None:
    import ale_py  # noqa: F401 (registers the games)
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

    vector: dict[str, Any] = {}
    if forks:
        vector = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    games = make_atari_env("ALE/Pong-v5", envs, env_kwargs={"frameskip": 1}, **vector)
    pace = {
        "train_freq": max(batch // (8 * envs), 1),
        "gradient_steps": max(8 * envs // batch, 1),
    }
    sizes: dict[str, Any] = {"buffer_size": 50_000, "learning_starts": 1000, **pace}
    model = DQN("CnnPolicy", VecFrameStack(games, 4), batch_size=batch, device=device, **sizes)
    speed = train_peer(model, 10**6, threads, Speed).frames_per_s
    games.close()
    size = sum(getattr(part, "nbytes", 0) for part in vars(model.replay_buffer).values())
    name = f"peer, {envs} {'processes' if forks else 'environments'}, batch {batch}"
    print(f"== {name}, {threads} threads: {speed:.0f} steps/s, {size / 50_000:,.0f} bytes")


def ours_on_pong(flags: list[str]) -> None:
    watcher, each = train_ours(["--config=atari", *LIKE_THE_PEER, *flags], Speed)
    print(f"== lit_rl, {' '.join(flags)}: {watcher.frames_per_s:.0f} steps/s, {each:,.0f} bytes")


def pong(flags: list[str]) -> None:
    # The peer's default first. Then it gets our 16 environments, at each batch size that we use.
    for envs, batch, threads in [(1, 32, 1), (1, 32, 2), (16, 32, 2), (16, 256, 2)]:
        peer_on_pong(envs, batch, threads, "cpu")
    trials = [(32, "32"), (256, "32")]
    if torch.cpu._is_avx512_bf16_supported():
        trials.append((256, "bf16-mixed"))
    for batch, precision in trials:
        ours_on_pong([f"--data.batch_size={batch}", f"--trainer.precision={precision}", *flags])


def pong_gpu(flags: list[str]) -> None:
    """For 16 cores: the peer has a process for each game, and we have one actor with 12 threads."""
    ours = ["--trainer.accelerator=gpu", "--data.workers=1", "--data.devices=[cuda]"]
    ours += ["--task.env_kwargs={num_threads: 12}", "--data.steps_per_job=16"]
    ours += ["--weights.every_steps=50", *flags]
    for batch in (32, 256):
        peer_on_pong(16, batch, 2, "cuda", forks=True)
        ours_on_pong([*ours, f"--data.batch_size={batch}"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cartpole, command, cluster, pong, pong_gpu)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts, nargs="?")
    known, rest = parser.parse_known_args()
    for name in [known.part] if known.part else [one for one in parts if one != "pong_gpu"]:
        parts[name](rest)
