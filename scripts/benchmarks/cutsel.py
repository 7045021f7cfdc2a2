"""The end-to-end figures of cut selection, measured through the product's own commands.

Run one part at a time, on an otherwise idle machine:

    python scripts/benchmarks/cutsel.py mix          # three seeds of the default run
    python scripts/benchmarks/cutsel.py larger       # those selectors at twice the size
    python scripts/benchmarks/cutsel.py family NAME  # one family; further flags go to `fit`
    python scripts/benchmarks/cutsel.py paper        # the published method in its setting

Each run gets an empty cache, so its baselines are measured beside the policy.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lit_rl.evaluation.paired import compare, format_estimate
from lit_rl.task import LEARNED, Row
from lit_rl.tasks.cutsel.solver.measures import MEASURES

SCRIPTS = Path(__file__).parents[1]
SEEDS = (0, 1, 2)


def command(name: str, *args: object) -> None:
    """Run one of the product's scripts with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        line = [sys.executable, str(SCRIPTS / f"{name}.py"), *map(str, args)]
        subprocess.run(line, check=True, env=os.environ | {"LIT_RL_CACHE": cache})


def newest_run(root: Path) -> Path:
    return max(root.glob("*/version_*"), key=lambda run: int(run.name.removeprefix("version_")))


def fit(root: Path, *args: object) -> Path:
    started = time.monotonic()
    command("fit", "--config=cutsel", *args, f"--trainer.default_root_dir={root}")
    run = newest_run(root)
    training = json.loads((run / "summary.json").read_text())["training"]
    print(
        f"== {run}: {time.monotonic() - started:.0f} s in all, {training['episodes']} episodes, "
        f"{training['share_in_system']:.1%} of the workers' time inside SCIP",
        flush=True,
    )
    return run


def read_rows(folder: Path, prefix: str = "") -> list[Row]:
    """Read a results.csv. The prefix keeps the like-named cases of different splits apart."""
    with (folder / "results.csv").open() as file:
        rows: list[Row] = list(csv.DictReader(file))
    for row in rows:
        row["case"], row["finished"] = prefix + row["case"], row["status"] == "optimal"
        row["time"], row["selector_time"] = float(row["time"]), float(row["selector_time"])
    return rows


def report(rows: list[Row], baselines: list[str]) -> None:
    groups = sorted({row["group"] for row in rows})
    for group in ["all", *groups] if len(groups) > 1 else ["all"]:
        subset = [row for row in rows if group in ("all", row["group"])]
        learned = [row for row in subset if row["policy"] == LEARNED]
        own = sum(row["selector_time"] for row in learned) / sum(row["time"] for row in learned)
        results = {name: compare(subset, LEARNED, name, MEASURES["time"]) for name in baselines}
        ratios = (f"{format_estimate(r, MEASURES['time'])} of {n}" for n, r in results.items())
        print(f"== {group}, {len(learned)} cases: {', '.join(ratios)}; selector {own:.1%}")


def mix(out: Path, flags: list[str]) -> None:
    rows = []
    for seed in SEEDS:
        # Each seed has its own split too, so the pooled cases are independent.
        seeds = f"--seed_everything={seed}", f"--task.split_seed={seed}"
        rows += read_rows(fit(out / f"mix_{seed}", *seeds, *flags), f"{seed}/")
    report(rows, ["scip", "best_fixed"])


def larger(out: Path, flags: list[str]) -> None:
    rows = []
    for seed in SEEDS:
        results = out / f"larger_{seed}"
        options = "--task.scale=2", "--task.test_cases=16", "--baselines=scip", f"--out={results}"
        command("evaluate", newest_run(out / f"mix_{seed}"), *options, *flags)
        rows += read_rows(results, f"{seed}/")
    report(rows, ["scip"])


def family(out: Path, flags: list[str]) -> None:
    name, *flags = flags
    run = fit(out / name, f"--task.instances={name}", *flags)
    report(read_rows(run), ["scip", "best_fixed"])


def paper(out: Path, flags: list[str]) -> None:
    # With no fallback, so that the network itself is measured whatever validation says.
    options = ["--config=cutsel_paper", "--task.fallback=false", *flags]
    rows = read_rows(fit(out / "paper", *options))
    # The same seed with no steps is the very network that training started from.
    brief = "--trainer.max_steps=0", "--task.validation_cases=1", "--task.test_cases=1"
    untrained = fit(out / "paper_untrained", *options, *brief)
    cases = len({row["case"] for row in rows})
    results = out / "paper_untrained_test"
    command(
        "evaluate", untrained, f"--task.test_cases={cases}", "--baselines=scip", f"--out={results}"
    )
    rows += [
        row | {"policy": "untrained"} for row in read_rows(results) if row["policy"] == LEARNED
    ]
    report(rows, ["scip", "untrained", "best_fixed"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mix, larger, family, paper)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    known, rest = parser.parse_known_args()
    parts[known.part](known.out, rest)
