"""What the plan store costs an application, and what reading a large log costs `fit`.

    python scripts/benchmarks/joinorder_cost.py store RUN DIR  # DIR has its templates
    python scripts/benchmarks/joinorder_cost.py log DIR        # a jsonlog made of DIR's statements

This imports only what an application would, so that its own memory is the figure.
"""

import argparse
import json
import random
import re
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

ROUNDS = 2000


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def statements(folder: Path) -> list[str]:
    from lit_rl.tasks.joinorder.sql.text import split_statements

    texts = (path.read_text() for path in sorted(folder.glob("*.sql")))
    return [sql for text in texts for _, sql in split_statements(text)]


def varied(some: Sequence[str], count: int) -> list[str]:
    """Give each statement new numbers, so that no cache has seen its text."""
    rng = random.Random(0)
    number = re.compile(r"(?<=[=<>] )\d+")
    return [number.sub(lambda _: str(rng.randrange(10**6)), rng.choice(some)) for _ in range(count)]


def median_ms(work: Callable[[Any], Any], items: Sequence[Any]) -> float:
    times = []
    for item in items:
        started = time.perf_counter()
        work(item)
        times.append(1000 * (time.perf_counter() - started))
    return median(times)


def store_cost(run: Path, folder: Path) -> None:
    from lit_rl.tasks.joinorder import PlanStore

    store = PlanStore.load(run)
    known = [sql for sql in statements(folder)[:1] if store._find(sql, escapes=False)]
    print(
        f"== a process that has loaded {len(store._served)} plans, and looked one up: "
        f"{time.process_time():.2f} CPU s and {peak_mb():.0f} MB, with Python's own start"
    )
    known = [sql for sql in statements(folder) if store._find(sql, escapes=False)]
    import psycopg2

    from lit_rl.tasks.joinorder.db.database import Database, Limits
    from lit_rl.tasks.joinorder.serving.plans_file import ApprovedPlan, Measured, Plans
    from lit_rl.tasks.joinorder.serving.stored_plan import Recipe, template_of

    with closing(Database(None, None, 0.02, Limits())) as database:
        drivers: list[Any] = [psycopg2, __import__("psycopg")]
        for driver in drivers:
            with closing(driver.connect(database.access.dsn)) as connection:
                cursor = connection.cursor()
                rewrite = partial(store._rewritten, cursor, params=None)
                unknown = [known[0].replace("SELECT", "SELECT ALL", 1)] * ROUNDS
                print(
                    f"== {driver.__name__}: finding and rewriting a known template with new "
                    f"constants {median_ms(rewrite, varied(known, ROUNDS)):.3f} ms; passing a "
                    f"repeated unknown one {median_ms(rewrite, unknown):.4f} ms"
                )
                # It costs next to nothing itself, and its LIMIT has the keys checked too.
                sql = "SELECT id FROM role ORDER BY id LIMIT 1"
                settings = next(iter(store._served.values())).rewriter.settings
                measured = Measured(1, 1, 1, 1, 1, 1, slowest_ms=1e9)
                plan = ApprovedPlan(
                    "", template_of(sql), Recipe((), settings), measured, False, False
                )
                for connection.autocommit in (True, False):
                    served, plain = (
                        median_ms(partial(PlanStore(one).execute, connection), [sql] * ROUNDS)
                        for one in (Plans([plan]), Plans())
                    )
                    print(
                        f"== {driver.__name__}, autocommit {connection.autocommit}: "
                        f"{len(settings)} settings and the check of the schema add "
                        f"{served - plain:.3f} ms to {plain:.3f}"
                    )
                    connection.rollback()


def log_cost(folder: Path, megabytes: int) -> None:
    from lit_rl.tasks.joinorder.server_log.files import log_files
    from lit_rl.tasks.joinorder.server_log.reading import read_logs

    record = {"timestamp": "2026-01-01 00:00:00.000 UTC", "pid": 1, "error_severity": "LOG"}
    some = statements(folder)
    with (
        tempfile.TemporaryDirectory() as scratch,
        (path := Path(scratch, "log.json")).open("w") as file,
    ):
        for size in (megabytes // 10, megabytes):
            while file.tell() < size * 10**6:
                salt = file.tell()
                for number, sql in enumerate(varied(some, 1000)):
                    # A tenth are of templates that never come again, which must not pile up.
                    text = sql if number % 10 else f"{sql} AND c{salt}_{number}"
                    text = re.sub(r"(?<=[=<>] )\d+", str(salt), text, count=1)
                    message = f"duration: {number % 97}.500 ms  statement: {text}"
                    file.write(json.dumps(record | {"message": message}) + "\n")
            file.flush()
            started = time.perf_counter()
            count = read_logs(log_files(path)).records
            took_s = time.perf_counter() - started
            print(f"== {size} MB, {count:,} records: {took_s:.1f} s, at most {peak_mb():.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=("store", "log"))
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--megabytes", type=int, default=1000, help="of the log")
    options = parser.parse_args()
    if len(options.paths) != (2 if options.part == "store" else 1):
        parser.error(f"{options.part} takes other paths: see --help")
    if options.part == "store":
        store_cost(*options.paths)
    else:
        log_cost(options.paths[0], options.megabytes)


if __name__ == "__main__":
    main()
