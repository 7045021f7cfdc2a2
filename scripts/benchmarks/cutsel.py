"""The end-to-end figures of the SCIP task, measured through the product's own commands.

Run one part at a time, on an otherwise idle machine. Further flags go to `fit` or `evaluate`.

    python scripts/benchmarks/cutsel.py mix             # the default run
    python scripts/benchmarks/cutsel.py larger          # its policy at twice the size
    python scripts/benchmarks/cutsel.py shipped FOLDER  # the shipped policy, with no training
    python scripts/benchmarks/cutsel.py load            # importing and loading the selector
    python scripts/benchmarks/cutsel.py paper           # the published method in its setting

Each run gets an empty cache. `cutsel_families.py` has the comparison with a tuner.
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
from statistics import median

from lit_rl.checkpoint import SavedPolicy, class_path
from lit_rl.evaluation.paired import compare, format_estimate
from lit_rl.evaluation.runner import Runner
from lit_rl.policies.cuts import CutPolicy
from lit_rl.task import LEARNED, Case, Row
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.instances.sources import find
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export
from lit_rl.tasks.cutsel.training.measures import MEASURES
from lit_rl.tasks.cutsel.tuning.fixed import STOCK, Fixed

SCRIPTS = Path(__file__).parents[1]
TIME = MEASURES["time"]
LOADING = """
import resource, sys
from lit_rl.tasks.cutsel import CutSelector
CutSelector.load(*sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_SELF)
# Unlike `ru_maxrss`, this peak is not inherited from the parent.
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(used.ru_utime + used.ru_stime, int(peak.split()[1]) / 1024)
"""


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


def read_rows(folder: Path) -> list[Row]:
    with (folder / "results.csv").open() as file:
        rows: list[Row] = list(csv.DictReader(file))
    for row in rows:
        row["finished"] = row["finished"] == "True"
        row["time"], row["selector_time"] = float(row["time"]), float(row["selector_time"] or 0)
    return rows


def report(rows: list[Row], baselines: list[str], policy: str = LEARNED) -> None:
    """Print the policy's ratios, its tail, and its own share of the time, for each group."""
    groups = sorted({row["group"] for row in rows})
    stock_s = {(row["case"], row["seed"]): row["time"] for row in rows if row["policy"] == STOCK}
    for group in ["all", *groups] if len(groups) > 1 else ["all"]:
        subset = [row for row in rows if group in ("all", row["group"])]
        own = [row for row in subset if row["policy"] == policy]
        share = sum(row["selector_time"] for row in own) / sum(row["time"] for row in own)
        tail = sum(row["time"] > 2 * stock_s[row["case"], row["seed"]] + 1 for row in own)
        ratios = (
            f"{format_estimate(compare(subset, policy, name, TIME), TIME)} of {name}"
            for name in baselines
        )
        print(
            f"== {policy} on {group}: {', '.join(ratios)}; {tail} of {len(own)} solves over twice "
            f"stock's time plus 1 s, {sum(not row['finished'] for row in own)} time-outs; "
            f"selector {share:.1%}; {sum(row['time'] for row in own):.0f} s in all, against "
            f"stock's {sum(stock_s[row['case'], row['seed']] for row in own):.0f}",
            flush=True,
        )


def mix(out: Path, flags: list[str]) -> None:
    report(read_rows(fit(out / "mix", *flags)), [STOCK, "best_fixed"])


def larger(out: Path, flags: list[str]) -> None:
    options = "--task.scale=2", "--task.test_cases=48", "--baselines=scip"
    command("evaluate", newest_run(out / "mix"), *options, f"--out={out / 'larger'}", *flags)
    report(read_rows(out / "larger"), [STOCK])


def shipped(out: Path, flags: list[str]) -> None:
    export, weights = read_export(SHIPPED)
    init_args = CutPolicy("solver", spaces=export.components).init_args
    policy = SavedPolicy(class_path(CutPolicy), init_args, weights)
    stock = Fixed("stock SCIP").contender(STOCK)
    cases = [
        Case(one.name, seed, "", one, 60) for one in find(flags[0], "FOLDER") for seed in (0, 1)
    ]
    with Runner(CutSelection(), reuse=False) as runner:
        rows = list(runner.rows([policy.contender(), stock], cases, TIME))
    report(rows, [STOCK])
    for row in sorted(rows, key=lambda row: (row["case"], row["seed"], row["policy"])):
        print(row["case"], row["seed"], row["policy"], f"{row['time']:.2f} s", row["status"])


def load(out: Path, flags: list[str]) -> None:
    line = [sys.executable, "-c", LOADING, *flags]
    runs = [map(float, subprocess.check_output(line).split()) for _ in range(5)]
    cpu_s, megabytes = map(median, zip(*runs, strict=True))
    print(f"== {cpu_s:.2f} CPU s and {megabytes:.0f} MB, the interpreter's own included")


def paper(out: Path, flags: list[str]) -> None:
    options = ["--config=cutsel_paper", *flags]
    report(read_rows(fit(out / "paper", *options)), [STOCK, "best_rule"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mix, larger, shipped, load, paper)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    known, rest = parser.parse_known_args()
    parts[known.part](known.out, rest)
