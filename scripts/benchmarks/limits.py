"""Time and memory at the usual size of each input, at ten times that, and at its limit."""

import re
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psycopg2
import torch

from lit_rl.checkpoint import SavedPolicy
from lit_rl.commands.parsing.fit_cli import FitCLI
from lit_rl.configs import packaged
from lit_rl.errors import InputError
from lit_rl.policies.cuts import CutPolicy
from lit_rl.policies.joins import JoinPolicy
from lit_rl.tasks.cutsel.runtime.cuts.rounds import MOST_CANDIDATES
from lit_rl.tasks.joinorder import JoinOrdering, JoinPlanner
from lit_rl.tasks.joinorder.sql.limits import MOST_CHARACTERS
from lit_rl.tasks.joinorder.sql.query import MOST_RELATIONS


def kilobytes(name: str) -> int:
    return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure(label: str, work: Callable[..., Any], *args: Any) -> None:
    Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak so far
    before, started, note = kilobytes("VmRSS"), time.perf_counter(), "refused"
    with suppress(InputError):
        note = getattr(work(*args), "reason", None) or ""
    milliseconds, grown = 1000 * (time.perf_counter() - started), kilobytes("VmHWM") - before
    print(f"== {label}: {milliseconds:,.0f} ms, {grown / 1000:.0f} MB more. {note}", flush=True)


def configs(path: Path) -> None:
    usual = packaged()["cutsel"].read_text()
    FitCLI(["--config=cutsel"])
    for count in (1, 300, 260_000, 280_000):  # on either side of the limit in bytes
        seeds = f"    scip_seeds: {list(range(count))}\n"
        path.write_text(usual.replace("    measure:", f"{seeds}    measure:"))
        measure(f"a config with a list of {count:,}", FitCLI, [f"--config={path}"])


def query(relations: int, characters: int = 0) -> str:
    tables = ["film", "credit", "release", "film_genre", "film_keyword", "nomination"]
    joins = [f"{tables[1 + n % 5]} t{n} ON t{n}.film_id = f.id" for n in range(relations - 1)]
    text = f"SELECT count(*) FROM {' JOIN '.join(['film f', *joins])} WHERE f.id IN (1"
    return (
        text + "".join(f", {100_000 + n}" for n in range((characters - len(text) - 1) // 8)) + ")"
    )


def queries() -> None:
    with closing(JoinOrdering(scale=0.02, executes=False)) as task:
        task.prepare()
        assert task._setup and task._access
        planner = JoinPlanner(SavedPolicy.of(JoinPolicy()), task._setup)
        with closing(psycopg2.connect(task._access.dsn)) as connection:
            planner.plan(connection, query(6))
            for size in (1000, 10_000, MOST_CHARACTERS, MOST_CHARACTERS + 10):
                measure(f"a query of {size:,} characters", planner.plan, connection, query(6, size))
            for count in (3, 14, MOST_RELATIONS, 140):
                measure(f"a query of {count} relations", planner.plan, connection, query(count))


def cuts() -> None:
    policy = CutPolicy()
    with torch.inference_mode():
        policy.pick(torch.rand(20, 13), 0.2, 20, explore=False)
        for count in (MOST_CANDIDATES // 10, MOST_CANDIDATES):
            measure(
                f"{count:,} candidate cuts", policy.pick, torch.rand(count, 13), 0.2, count, False
            )


if __name__ == "__main__":
    torch.set_num_threads(1)
    cuts()
    with tempfile.TemporaryDirectory() as folder:
        configs(Path(folder, "config.yaml"))
    queries()
