"""Run `fit` with the given flags, then print its rates and the most memory that the GPU held.

    python scripts/benchmarks/gpu.py --config atari --config atari_gpu --trainer.max_steps=20000

The memory is that of every process on the first GPU, so nothing else may use it meanwhile.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

FIT = Path(__file__).resolve().parents[1] / "fit.py"
MEMORY = "nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"


def fit(flags: list[str], folder: str) -> int:
    """Run the command, and return the most MiB in use."""
    most_mib = 0
    with subprocess.Popen([sys.executable, FIT, *flags], cwd=folder) as process:
        while process.poll() is None:
            most_mib = max(most_mib, int(subprocess.check_output(MEMORY)))
            time.sleep(1)
    if process.returncode:
        sys.exit(process.returncode)
    return most_mib


def print_rates(run: Path) -> None:
    """Measure from the first logged update to the last, which leaves out start-up and warm-up."""
    curves = EventAccumulator(str(run), {"scalars": 0}).Reload()
    every = yaml.safe_load((run / "config.yaml").read_text())["trainer"]["log_every_n_steps"]
    losses = curves.Scalars("train/loss")
    seconds = losses[-1].wall_time - losses[0].wall_time
    print(f"Frames a second: {(losses[-1].step - losses[0].step) / seconds:,.0f}")
    print(f"Updates a second: {(len(losses) - 1) * every / seconds:,.0f}")
    print(f"Frames: {losses[-1].step:,}, in {seconds:.0f} s of updates")
    for side in ("learner", "actor"):
        print(
            f"The {side} waits: {curves.Scalars(f'data/{side}_waiting_s')[-1].value / seconds:.0%}"
        )
    if (name := "episode/simulations_per_s") in curves.Tags()["scalars"]:
        print(f"Simulations a second, of a worker in play: {curves.Scalars(name)[-1].value:,.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(f"GPU memory: {fit(sys.argv[1:], scratch):,} MiB")
        print_rates(next(Path(scratch).glob("runs/*/version_0")))
