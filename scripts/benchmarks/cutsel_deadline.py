"""The best solution by a deadline, against stock SCIP, HiGHS and the untrained search.

    python scripts/benchmarks/cutsel_deadline.py trained FOLDER ...   # a whole `fit` on each
    python scripts/benchmarks/cutsel_deadline.py shipped FOLDER ... --sides scip highs balans
    python scripts/benchmarks/cutsel_deadline.py shipped set_cover --scale 20 --cases 1

All sides of a family are timed in turn, on its test split. `trained` does that anew after `fit`.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

from cutsel import fit

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.evaluation.anytime import INCUMBENTS
from lit_rl.evaluation.paired import compare, format_estimate
from lit_rl.evaluation.runner import Runner
from lit_rl.task import LEARNED, Case, Contender, Row
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.runtime.search.subsolver import SubSolver
from lit_rl.tasks.cutsel.training.measures import PRIMAL_MEASURES
from lit_rl.tasks.cutsel.tuning.peers import HIGHS, UNTRAINED, by_side, matches, peers

OUT, BALANS, PATIENT = Path("runs/benchmarks/deadline"), "balans", "highs_longer"


class Measured(CutSelection):
    """Also knows Balans, and times the search's sub-solves."""

    def score(self, contender: Contender, case: Case) -> Row:
        if contender.name == BALANS:
            import cutsel_balans

            return cutsel_balans.score(case, self.deadline_s or 0)
        solve, seconds = SubSolver._solve, []

        def timed(*args: Any) -> Any:
            started = time.perf_counter()
            found = solve(*args)
            seconds.append(time.perf_counter() - started)
            return found

        with patch.object(SubSolver, "_solve", timed):
            return super().score(contender, case) | {"subsolver_time": sum(seconds)}


def solved(task: Measured, sides: list[Contender], options: argparse.Namespace) -> list[Row]:
    cases = task.cases("test")
    if options.largest:
        cases.sort(key=lambda case: -case.source.file().stat().st_size)
    with Runner(task, reuse=False) as runner:
        return list(runner.rows(sides, cases[: options.cases]))


def measure(source: str, options: argparse.Namespace) -> list[Row]:
    name, policy = Path(source).name, replace(peers()[UNTRAINED], name=LEARNED)
    if options.part == "trained":
        flags = f"--task.deadline_s={options.deadline_s}", f"--task.budget_s={options.budget_s}"
        run = options.run or fit(OUT / name, f"--task.instances={source}", *flags)
        policy = SavedPolicy.from_checkpoint(checkpoint.read(run), run).contender()
    task = Measured(source, deadline_s=options.deadline_s, scale=options.scale)
    task.prepare()
    sides = [policy, *task.baselines([side for side in options.sides if side != BALANS])]
    sides += [Contender(BALANS, "Balans", None)] * (BALANS in options.sides)
    rows = solved(task, sides, options)
    if options.longer:  # on its own, so that its solutions do not count in the others' gaps
        task = Measured(source, deadline_s=options.longer * options.deadline_s, scale=options.scale)
        task.prepare()
        rows += solved(task, [replace(peers()[HIGHS], name=PATIENT)], options)
    rows = [row | {"case": f"{name}/{row['case']}", "group": name} for row in rows]
    (OUT / f"{options.part}-{name}-{options.deadline_s:g}.json").write_text(json.dumps(rows))
    return rows


def report(group: str, rows: list[Row]) -> None:
    own = (sides := by_side(rows))[LEARNED]
    inside, whole = (sum(r[f"{k}_time"] for r in own.values()) for k in ("subsolver", "selector"))
    print(f"== {group}, {len(own)} cases; {1 - inside / whole:.1%} of the search is outside SCIP")
    if patient := sides.pop(PATIENT, None):
        print(f"Given longer, HiGHS matches us on {matches(patient, own)}")
    for name, runs in sorted(sides.items()):
        side = runs.values()
        gap, integral = (
            format_estimate(compare(rows, LEARNED, name, one), one)
            for one in PRIMAL_MEASURES.values()
        )
        print(
            f"{name:8} gap {fmean(row['primal_gap'] for row in side):6.2%}, "
            f"{sum(not row[INCUMBENTS] for row in side)} with no solution, "
            f"overrun {max(row['time'] - row['deadline_s'] for row in side):.2f} s, "
            f"our gap against it {gap}, our integral {integral}; "
            f"matches us on {matches(runs, own)}; we match it on {matches(own, runs)}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["trained", "shipped"])
    parser.add_argument("sources", nargs="+", help="folders or generators")
    parser.add_argument("--sides", nargs="+", default=["scip", "highs", "bandit"])
    parser.add_argument("--deadline_s", type=float, default=20)
    parser.add_argument("--longer", type=float, help="also give HiGHS so many deadlines")
    parser.add_argument("--budget_s", type=float, default=1200)
    parser.add_argument("--run", type=Path, help="for `trained`: an earlier fit, to be used again")
    parser.add_argument("--scale", type=float, default=1, help="of generated instances")
    parser.add_argument("--cases", type=int, help="at most so many of each test split")
    parser.add_argument("--largest", action="store_true", help="take the largest files first")
    arguments, pooled = parser.parse_args(), []
    OUT.mkdir(parents=True, exist_ok=True)
    for one in arguments.sources:
        report(Path(one).name, measured := measure(one, arguments))
        pooled += measured
    report("all", pooled)
