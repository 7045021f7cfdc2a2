"""The figures of join ordering, measured through the product's own commands.

Run one part at a time, on an otherwise idle machine. Further flags go to `fit`.

    python scripts/benchmarks/joinorder.py default [--task.load=DIR]    # a run, split by query
    python scripts/benchmarks/joinorder.py templates [--task.load=DIR]  # whole templates held out
    python scripts/benchmarks/joinorder.py job DIR                      # the Join Order Benchmark

Each run gets an empty cache, so its time includes loading the data.
"""

import argparse
import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import psycopg2

from lit_rl import checkpoint
from lit_rl.evaluation.paired import compare, format_estimate
from lit_rl.task import LEARNED, Measure, Row
from lit_rl.tasks.joinorder import JoinOrdering, JoinPlanner
from lit_rl.tasks.joinorder.db.database import Database, Limits
from lit_rl.tasks.joinorder.db.explain import explain
from lit_rl.tasks.joinorder.planning.forest import Forest
from lit_rl.tasks.joinorder.planning.problem import Problem
from lit_rl.tasks.joinorder.planning.search import at_random
from lit_rl.tasks.joinorder.sql.forcing import force
from lit_rl.tasks.joinorder.training.workload import Workload, read_statements

SCRIPTS = Path(__file__).parents[1]
PLANS_PER_QUERY = 5


def command(name: str, *args: object) -> None:
    subprocess.run([sys.executable, str(SCRIPTS / f"{name}.py"), *map(str, args)], check=True)


def fit(root: Path, flags: list[str]) -> Path:
    started = time.monotonic()
    command("fit", "--config=joinorder", *flags, f"--trainer.default_root_dir={root}")
    print(f"== {time.monotonic() - started:.0f} s in all", flush=True)
    return max(root.glob("*/version_*"), key=lambda run: int(run.name.removeprefix("version_")))


def report(folder: Path) -> None:
    """Print the ratios of summed times, and the worst query."""
    with (folder / "results.csv").open() as file:
        rows: list[Row] = list(csv.DictReader(file))
    for row in rows:
        row["finished"], row["weight"] = row["status"] == "ok", int(row["weight"])
        # A query that was cut off has only its limit, in `time_ms`.
        row |= {name: float(row[name] or row["time_ms"]) for name in ("execution_ms", "time_ms")}
    for column in ("time_ms", "execution_ms"):
        measure = Measure(column, column, "ratio", summed=True)
        for baseline in ("postgres", "best_settings", "prepared", "random"):
            ratio = format_estimate(compare(rows, LEARNED, baseline, measure), measure)
            print(f"== {column} against {baseline}: {ratio}")
    own = {row["case"]: row["time_ms"] for row in rows if row["policy"] == "postgres"}
    learned = {row["case"]: row["time_ms"] for row in rows if row["policy"] == LEARNED}
    worst = max(own, key=lambda case: learned[case] / (2 * own[case] + 20))
    over = sum(learned[case] > 2 * own[case] + 20 for case in own)
    print(
        f"== nearest to twice PostgreSQL's time plus 20 ms: {worst}, {learned[worst]:.0f} ms "
        f"against {own[worst]:.0f}; {over} of {len(own)} are over it"
    )


def as_deployed(run: Path, queries: Path | None = None) -> None:
    """Time the test queries by a client's clock, where the evaluation goes by EXPLAIN's.

    This process has the default thread pools, as a user's program would.
    """
    state = checkpoint.read(run)["lit_rl"]["task"]["state"]
    sources = state["sources"] | ({"queries": str(queries)} if queries else {})
    task, planner = JoinOrdering(**sources), JoinPlanner.load(run)
    task.load_state_dict(state, "evaluate")
    with closing(task), closing(psycopg2.connect(task._opened.database.access.dsn)) as connection:
        connection.autocommit, totals, largest = True, np.zeros(2), []
        for entry in task._opened.splits["test"]:
            times = []
            for _ in range(4):
                started, cursor = time.perf_counter(), connection.cursor()
                cursor.execute(entry.sql)
                rows, between = cursor.fetchall(), time.perf_counter()
                decision = planner._decide(connection, entry.sql, None)
                if sorted(map(repr, decision.plan.execute(connection))) != sorted(map(repr, rows)):
                    sys.exit(f"{entry.name}: the learned plan gave other rows")
                times.append([between - started, time.perf_counter() - between])
                if entry.query and entry.query.relations == 14:
                    largest.append(decision.inference_ms)
            totals += np.median(times[1:], 0)
    print(f"== by the client's clock: {totals[1] / totals[0]:.3f} of PostgreSQL's time")
    if largest:
        print(
            f"== inference for 14 relations: {median(largest):.1f} ms, at most {max(largest):.1f}"
        )


def templates(root: Path, flags: list[str], scratch: Path) -> None:
    """Fingerprints tell `IN (a)` from `IN (a, b)` and `<=` from `>=`, and would let near copies
    into the test. So a folder's templates are taken from its names: 07a.sql is of template 07.
    """
    loads = [Path(flag.partition("=")[2]) for flag in flags if flag.startswith("--task.load=")]
    # The network plans new templates only if those held out for validation showed a gain.
    flags = [*flags, "--task.split_by=template"]
    if not loads:
        report(fit(root, flags))
        return
    for path in (loads[0] / "queries").glob("*.sql"):
        part = scratch / ("new" if int(re.sub(r"\D", "", path.stem)) % 4 == 0 else "seen")
        part.mkdir(exist_ok=True)
        shutil.copy(path, part)
    run = fit(root, [*flags, f"--task.queries={scratch / 'seen'}", "--task.repeats=1"])
    command("evaluate", run, f"--task.queries={scratch / 'new'}", "--task.repeats=3")
    report(run / "evaluations" / "version_0")
    as_deployed(run, scratch / "new")


def job(folder: Path, scratch: Path) -> None:
    """Force random plans on the benchmark's queries, over its empty tables."""
    schema = ((folder / name).read_text() for name in ("schema.sql", "fkindexes.sql"))
    (scratch / "schema.sql").write_text("\n".join(schema))
    workload = Workload.of(one for one in read_statements(folder) if one[0][0].isdigit())
    rng, asked, ran = np.random.default_rng(0), 0, 0
    with closing(Database(None, str(scratch), 1, Limits())) as database:
        workload.vet(database.session)
        print("\n".join(workload.report()))
        for entry in workload.entries * PLANS_PER_QUERY:
            if (query := entry.query) is None:
                continue
            problem, mode = (
                Problem(query.blocks[0], entry.sizes[0], {}),
                query.forcing_mode("rewrite"),
            )
            plan = [at_random(Forest(problem, mode), rng).moves]
            with database.session.transaction() as cursor:
                answer = explain(cursor, force(query, plan, mode), "total")
            asked, ran = asked + 1, ran + (answer.added_costs(query, plan) is not None)
    print(f"== {ran} of {asked} random plans ran with the order and operators asked for")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=("default", "templates", "job"))
    parser.add_argument("--root", type=Path, default=Path("runs/benchmarks"))
    options, rest = parser.parse_known_args()
    if options.part == "job" and len(rest) != 1:
        parser.error("job takes the folder of the benchmark's schema and queries")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o711)  # for the account that runs PostgreSQL in place of root
        os.environ["LIT_RL_CACHE"] = scratch
        if options.part == "default":
            report(run := fit(options.root, rest))
            as_deployed(run)
        elif options.part == "templates":
            templates(options.root, rest, Path(scratch))
        else:
            job(Path(rest[0]), Path(scratch))


if __name__ == "__main__":
    main()
