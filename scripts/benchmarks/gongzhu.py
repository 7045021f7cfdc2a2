"""The figures of Gongzhu. Run one part at a time, on an otherwise idle machine.

    python scripts/benchmarks/gongzhu.py speed      # self-play on one core, and a move's time
    python scripts/benchmarks/gongzhu.py opponents  # the fixed programs against one another
    python scripts/benchmarks/gongzhu.py default    # a run, and what its learning adds
    python scripts/benchmarks/gongzhu.py shipped    # the shipped player against the greedy one

Further flags go to `fit` or `evaluate`.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.streams import SegmentJob
from lit_rl.collectors.workers import CollectorWorker, Weights
from lit_rl.policies.search import SearchPolicy
from lit_rl.tasks.gongzhu import Gongzhu, Player
from lit_rl.tasks.gongzhu.game import GongzhuGame
from lit_rl.tasks.gongzhu.matches import duplicate, opponent
from lit_rl.tasks.gongzhu.player import SHIPPED
from lit_rl.tasks.gongzhu.views import Views

SCRIPTS = Path(__file__).parents[1]


def command(name: str, *args: object) -> None:
    started = time.monotonic()
    subprocess.run([sys.executable, str(SCRIPTS / f"{name}.py"), *map(str, args)], check=True)
    print(f"== {time.monotonic() - started:.0f} s in all", flush=True)


def self_play(name: str, policy: SearchPolicy, games: int, jobs: int) -> None:
    """Time the collector's own jobs, after one that loads the compiled code."""
    task, weights = Gongzhu(envs_per_worker=games), Weights(0, SavedPolicy.of(policy).arrays)
    worker = CollectorWorker(task, policy, lambda: weights, "cpu", in_process=True)
    simulations, seconds = 0, 0.0
    for seed in range(jobs + 1):
        started = time.perf_counter()
        job = SegmentJob(name, task.stream(), 0, np.array([0.1]), seed)
        rows = worker.run(job).result["rows"]
        if seed:
            seconds += time.perf_counter() - started
            simulations += int(rows["simulations"].sum())
    worker.close()
    size = sum(parameter.numel() for parameter in policy.network.parameters())
    print(
        f"== {name}, {size:,} parameters, {games} games at once: "
        f"{simulations / seconds:,.0f} simulations and {jobs * games / seconds:.1f} games a second"
    )


def speed() -> None:
    torch.set_num_threads(1)
    player, times = Player.load(), []
    large = SearchPolicy(Gongzhu().spaces(), widths=[2048, 2048, 512], blocks=10)
    torch.nn.init.normal_(large.network.get_parameter("heads.weight"), std=0.01)
    self_play("the default network", player._policy, Gongzhu().envs_per_worker, 5)
    self_play("the paper's size", large, 128, 1)
    self_play("the paper's size", large, 1, 5)

    def timed(views: Views) -> np.ndarray:
        started, cards = time.perf_counter(), player._cards(views)
        times.append(time.perf_counter() - started)
        return cards

    for deal in GongzhuGame().start(11, np.random.default_rng(0)):
        duplicate(deal[None], timed, timed)
    later = 1000 * np.array(times[2 * 52 :])
    print(f"== a move in `play`: {np.median(later):.0f} ms, and at most {later.max():.0f}")


def opponents() -> None:
    deals = GongzhuGame().start(4000, np.random.default_rng(0))
    for first, second in (("rules", "random"), ("greedy", "random"), ("greedy", "rules")):
        leads = duplicate(deals, opponent(first), opponent(second)) @ [1, -1]
        error = leads.std(ddof=1) / len(leads) ** 0.5
        print(f"== {first} against {second}: {leads.mean():+.0f} ± {error:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=("speed", "opponents", "default", "shipped"))
    parser.add_argument("--root", type=Path, default=Path("runs/benchmarks"))
    options, flags = parser.parse_known_args()
    if options.part == "default":
        command("fit", "--config=gongzhu", *flags, f"--trainer.default_root_dir={options.root}")
        run = max(options.root.glob("gongzhu/version_*"), key=lambda one: one.stat().st_mtime)
        command("evaluate", run, "--baselines=untrained")
    elif options.part == "shipped":
        command("evaluate", SHIPPED, "--baselines=greedy", f"--out={options.root}/shipped", *flags)
    else:
        {"speed": speed, "opponents": opponents}[options.part]()


if __name__ == "__main__":
    main()
