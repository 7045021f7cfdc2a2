"""How throughput grows with workers, how fast a run stops, and whether a long one stays flat.

    python scripts/benchmarks/scaling.py solver   # one and two SCIP workers
    python scripts/benchmarks/scaling.py waiting  # up to 32 workers on an environment that sleeps
    python scripts/benchmarks/scaling.py stop     # from a signal until the last process has gone
    python scripts/benchmarks/scaling.py soak     # memory, open files and threads

Run one part at a time, on an otherwise idle machine.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil

WAIT_S = 0.02
SMALL_MILPS = "--task.instances=lot_sizing --task.scale=0.4 --task.fixed_settings=[no_cuts]"
FEW_CASES = "--task.validation_cases=2 --task.test_cases=2"
RUNS = {  # each has ten times the steps of its longest test, or more
    "cutsel": f"{SMALL_MILPS} {FEW_CASES} --data.cases_per_batch=2 --trainer.max_steps=400",
    "atari": f"{FEW_CASES} --task.max_evaluation_steps=200 --data.warmup_frames=1000 "
    "--data.capacity=5000 --benchmark.every_steps=200 --trainer.max_steps=3000",
    "joinorder": "--task.scale=0.02 --data.capacity=2000 --data.batch_size=64 "
    "--model.policy.width=24 --task.estimate_frames=500 --trainer.max_steps=3000",
}


class Waiting(gymnasium.Env[np.ndarray, int]):
    """Stands for a remote system: it takes time, but no core."""

    observation_space = gymnasium.spaces.Box(0, 1, (4,))
    action_space: Any = gymnasium.spaces.Discrete(2)

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return np.zeros(4, "f"), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        time.sleep(WAIT_S)
        return np.zeros(4, "f"), 0.0, False, False, {}


gymnasium.register("Waiting-v0", lambda **options: Waiting(), max_episode_steps=100)


def fit(module: Any, data: Any, after_batch: Callable[[Any], None], *callbacks: Any) -> None:
    from lightning import Trainer  # not at the top, which every worker runs again
    from lightning.pytorch.callbacks import LambdaCallback

    watch = LambdaCallback(on_train_batch_end=lambda trainer, _, __, batch, ___: after_batch(batch))
    quiet: Any = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    trainer = Trainer(accelerator="cpu", max_epochs=-1, callbacks=[watch, *callbacks], **quiet)
    trainer.fit(module, datamodule=data)


def solver() -> None:
    """Both sizes get the same jobs, and the rate is too low to change what the policy does."""
    import torch

    from lit_rl.algorithms import HierarchicalReinforce
    from lit_rl.data import RolloutData
    from lit_rl.evaluation.runner import Runner
    from lit_rl.policies.cuts import CutPolicy
    from lit_rl.tasks.cutsel import CutSelection

    # A family whose solves are of like length, so that the ends of the timed span matter little.
    task = CutSelection("set_cover", validation_cases=2, fixed_settings=["no_cuts"])
    task.prepare()

    def training(workers: int) -> float:
        torch.manual_seed(0)
        data, times = RolloutData(task, workers, cases_per_batch=3), []

        def note(batch: Any) -> None:
            times.append(time.perf_counter())
            data.stop_wanted = len(times) == 14

        fit(HierarchicalReinforce(CutPolicy(), high_lr=1e-9, low_lr=1e-9), data, note)
        return 12 * data.episodes_per_batch / (times[-1] - times[1])

    def plain(workers: int) -> float:
        with Runner(task, workers, reuse=False) as runner:
            rows = runner.rows(task.baselines()[:1], task.cases("train")[:44])
            times = [time.perf_counter() for _ in rows]
        return 40 / (times[-1] - times[3])

    for case in task.cases("train"):
        case.source.file()
    for name, measure in (("training", training), ("stock SCIP in plain processes", plain)):
        one, two = measure(1), measure(2)
        rates = f"{one:.2f} and {two:.2f} solves a second"
        print(f"== {name}: {rates}, {two / one / 2:.0%} efficient", flush=True)


def waiting() -> None:
    from lit_rl.algorithms import DQN
    from lit_rl.callbacks import TargetSync, WeightSync
    from lit_rl.data import ReplayData
    from lit_rl.policies.q_network import QNetwork
    from lit_rl.tasks.gym import Gym

    def measure(workers: int, width: int, samples_per_frame: float, sync_steps: int) -> None:
        task = Gym(f"{Path(__file__).stem}:Waiting-v0", envs_per_worker=4)
        options: Any = {"samples_per_frame": samples_per_frame, "warmup_frames": 0}
        data, marks = ReplayData(task, workers, asynchronous=True, steps_per_job=8, **options), []

        def note(batch: Any) -> None:
            if data._state.buffer.storage._written.all():  # every worker has started
                waits = (data.summary()[f"{side}_waiting_s"] for side in ("learner", "actor"))
                marks.append([time.perf_counter(), data.frames, *waits])
                data.stop_wanted = marks[-1][0] - marks[0][0] > 10

        module = DQN(QNetwork(task.spaces(), widths=(width, width)))
        fit(module, data, note, TargetSync(), WeightSync(sync_steps))
        seconds, *totals = np.subtract(marks[-1], marks[len(marks) // 5])
        frames, learner, actors = np.divide(totals, seconds)
        print(
            f"== {workers} workers, width {width}, {samples_per_frame:g} samples a frame, weights "
            f"every {sync_steps} steps: {frames:,.0f} frames a second, "
            f"{frames * WAIT_S / workers:.0%} of the environment's limit; the learner waits "
            f"{learner:.0%} of the time, and actors {actors:.0%}",
            flush=True,
        )

    for workers in (1, 4, 16, 32):
        measure(workers, 64, 8, 20)
    measure(32, 1024, 8, 20)  # the learner's limit
    measure(32, 2048, 0.5, 1)  # the weights', at 17 MB


def launch(home: str, config: str, flags: str) -> psutil.Popen:
    """Start `fit`, and return once it has trained for a while."""
    from lit_rl import checkpoint

    script = Path(__file__).parents[1] / "fit.py"
    words = [sys.executable, str(script), f"--config={config}", "--checkpoint.every_s=1"]
    silent: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([*words, *flags.split()], cwd=home, start_new_session=True, **silent)
    last = Path(home, "runs", config, "version_0/checkpoints/last.ckpt")
    while not (last.exists() and checkpoint.read(last)["global_step"]):
        if process.poll() is not None:
            sys.exit(f"fit --config {config} {flags} failed")
        time.sleep(0.2)
    return process


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def stop() -> None:
    for config, devices in (("cutsel", 1), ("cutsel", 2), ("joinorder", 1)):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            with tempfile.TemporaryDirectory() as home:
                run = launch(home, config, f"{RUNS[config]} --trainer.devices={devices}")
                watched = [run, *run.children(recursive=True)]
                for file in Path(os.environ["LIT_RL_CACHE"]).rglob("postmaster.pid"):
                    watched.append(psutil.Process(int(file.read_text().split()[0])))
                sent = time.perf_counter()
                (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
                while any(map(is_alive, watched)):
                    time.sleep(0.02)
                print(
                    f"== {config} on {devices}, {number.name}: status {run.wait()}, and "
                    f"{len(watched)} processes gone in {time.perf_counter() - sent:.1f} s",
                    flush=True,
                )


def soak() -> None:
    """Sum over the trainer and its workers, until the test starts."""
    for config, flags in RUNS.items():
        with tempfile.TemporaryDirectory() as home:
            run, samples = launch(home, config, flags), []
            while run.poll() is None and not list(Path(home).rglob("results.csv")):
                with suppress(psutil.NoSuchProcess):
                    tree = [run, *run.children(recursive=True)]
                    each = [[p.memory_info().rss / 1e6, p.num_fds(), p.num_threads()] for p in tree]
                    samples.append([*np.sum(each, 0), len(tree)])
                time.sleep(0.5)
            if run.wait():
                sys.exit(f"fit --config {config} {flags} failed")
        print(f"== {config}, {len(samples) / 2:.0f} s, medians by fifths of the run")
        fifths = np.array([np.median(part, 0) for part in np.array_split(samples, 5)])
        for name, figures in zip(("MB", "files", "threads", "processes"), fifths.T, strict=True):
            print(f"   {name:9}", *(f"{figure:6.0f}" for figure in figures), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (solver, waiting, stop, soak)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    with tempfile.TemporaryDirectory() as cache:
        Path(cache).chmod(0o711)  # for the account that runs PostgreSQL in place of root
        os.environ |= {"LIT_RL_CACHE": cache, "OMP_NUM_THREADS": "1"}
        parts[parser.parse_args().part]()
