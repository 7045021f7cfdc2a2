"""A run on each family against stock SCIP and against SMAC3 with the same CPU seconds.

    python scripts/benchmarks/cutsel_families.py MINUTES auction FOLDER FOLDER,FILE.set ...

A family is a generator or a folder, with its settings after a comma. The peer gets every core's
seconds from the start of `fit` to the start of its test, so validation and the race count too.
Then all sides are timed in turn on the test split, with more seeds where it is small.
A family's solves are kept. With `--pool`, the report also covers those that earlier calls left.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cutsel_peer
from cutsel import SCRIPTS, newest_run, report

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.evaluation.runner import Runner
from lit_rl.parallel.pool import usable_cores
from lit_rl.parallel.processes import Processes
from lit_rl.task import LEARNED, Row
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.runtime.settings import Settings
from lit_rl.tasks.cutsel.tuning.fixed import BEST_FIXED, STOCK

OUT, ROWS, PEER = Path("runs/benchmarks/families"), "rows.json", "smac"
DEPLOYED, SIDES = "deployed", {"policy": LEARNED, "setting": BEST_FIXED, "stock": STOCK}
LEAST_SOLVES = 20  # of each side, in a family's test


class Family:
    """One family's run."""

    def __init__(self, words: str, minutes: int, limit_s: float, seed: int) -> None:
        source, _, settings = words.partition(",")
        self.name, self.seed = Path(source).name + (f"-seed{seed}" if seed else ""), seed
        flags = [f"--task.instances={source}", f"--task.settings={settings or 'null'}"]
        limits = {f"{split}_time_limit_s": limit_s for split in ("validation", "test")}
        flags += [f"--task.{name}={value}" for name, value in limits.items()]
        flags += ["--task.measure=time", f"--trainer.max_time=00:00:{minutes:02}:00"]
        flags.append(f"--seed_everything={seed}")
        self.cpu_s = usable_cores() * train(flags, OUT / self.name)
        content = checkpoint.read(run := newest_run(OUT / self.name))
        self.policy, state = SavedPolicy.from_checkpoint(content, run), content["lit_rl"]["task"]
        options = {"instances": source, "settings": settings or None, "measure": "time"} | limits
        self.trained, self.tested = CutSelection(**options), CutSelection(**options)  # type: ignore[arg-type]
        for task, purpose in ((self.trained, "resume"), (self.tested, "evaluate")):
            task.load_state_dict(state["state"], purpose)  # type: ignore[arg-type]
            task.prepare()
        self.given = state["state"]["settings"]
        self.deploys = state["state"]["selection"]["supported"]
        print(f"== {self.name}: deploys the {self.deploys}")

    def test(self, peer: cutsel_peer.Fixed) -> list[Row]:
        cases = self.tested.cases("test")
        seeds = range(math.ceil(LEAST_SOLVES / len(cases)))
        cases = [replace(case, seed=seed) for seed in seeds for case in cases]
        sides = [self.policy.contender(), *self.tested.baselines(), peer.contender(PEER)]
        with Runner(self.tested, reuse=False) as runner:
            rows = list(runner.rows(sides, cases))
        rows += [row | {"policy": DEPLOYED} for row in rows if row["policy"] == SIDES[self.deploys]]
        return [row | {"case": f"{self.name}/{row['case']}", "group": self.name} for row in rows]


def train(flags: list[str], root: Path) -> float:
    """Run `fit` until it would start its own test, and return the seconds that it took."""
    line = [sys.executable, str(SCRIPTS / "fit.py"), "--config=cutsel", *flags]
    line.append(f"--trainer.default_root_dir={root}")
    started = time.monotonic()
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        for said in process.stdout or ():
            print(said, end="", flush=True)
            if said.startswith("Testing "):
                process.terminate()
                return time.monotonic() - started
    sys.exit("fit ended before its test")


def main(minutes: int, named: list[str], limit_s: float, seeds: list[int], pool: bool) -> None:
    families = [Family(words, minutes, limit_s, seed) for words in named for seed in seeds]
    with closing(Processes()) as cores:  # a core each: SMAC counts its own CPU time
        searches = []
        for one in families:
            cases = one.trained.cases("train") + one.trained.cases("validation")
            cases = [replace(case, time_limit_s=one.trained.test_time_limit_s) for case in cases]
            table = Settings("settings", one.trained.spaces()["settings"])
            searches.append(
                cores.call(cutsel_peer.tune, table, one.given, cases, one.cpu_s, one.seed)
            )
        peers = [search.result() for search in searches]
    for family, (peer, solves_s) in zip(families, peers, strict=True):
        print(
            f"== {family.name}: SMAC's {len(solves_s)} solves took {sum(solves_s):.0f} of its "
            f"{family.cpu_s:.0f} s: {peer.label}",
            flush=True,
        )
        (OUT / family.name / ROWS).write_text(json.dumps(family.test(peer)))
    files = sorted(OUT.glob(f"*/{ROWS}")) if pool else [OUT / one.name / ROWS for one in families]
    rows = [row for file in files for row in json.loads(file.read_text())]
    report(rows, [STOCK, PEER], DEPLOYED)
    report(rows, [STOCK, BEST_FIXED, PEER])
    report(rows, [STOCK, PEER], BEST_FIXED)
    report(rows, [STOCK], PEER)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("minutes", type=int, help="of training, for each family")
    parser.add_argument("named", nargs="+", metavar="family")
    parser.add_argument("--limit_s", type=float, default=60, help="on each solve but training's")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of both searches")
    parser.add_argument("--pool", action="store_true", help="report earlier families too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LIT_RL_CACHE"] = cache
        main(**vars(arguments))
