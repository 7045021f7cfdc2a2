"""One model solved day after day, against SCIP, HiGHS and the same selector with no memory.

    python scripts/benchmarks/cutsel_series.py days FOLDER ... --deadline_s 20
    python scripts/benchmarks/cutsel_series.py days FOLDER --settings gap1.set   # time to finish
    python scripts/benchmarks/cutsel_series.py threads FOLDER ... --deadline_s 20 --reuse
    python scripts/benchmarks/cutsel_series.py size

After `fit`, all sides solve the latest quarter of the series, day by day. `scip_started` and
`highs_started` get the integer values of our best solution of the day before, as a partial start.
"""

import argparse
import json
import os
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
from cutsel import fit, newest_run
from pyscipopt import Model

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.evaluation.anytime import INCUMBENTS, seconds_to_match
from lit_rl.evaluation.paired import compare, format_estimate
from lit_rl.evaluation.runner import Runner
from lit_rl.task import LEARNED, Case, Contender, Row
from lit_rl.tasks.cutsel import CutSelection, CutSelector
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.days import Days
from lit_rl.tasks.cutsel.runtime.parameters import silent_model
from lit_rl.tasks.cutsel.runtime.problem import name_of
from lit_rl.tasks.cutsel.runtime.search.threads import with_threads
from lit_rl.tasks.cutsel.training.measures import MEASURES, PRIMAL_MEASURES
from lit_rl.tasks.cutsel.training.solving import inspected, open_case, score_case
from lit_rl.tasks.cutsel.tuning import highs
from lit_rl.tasks.cutsel.tuning.ablation import Ablation

OUT, TWO = Path("runs/benchmarks/series"), "two_threads"
TIME, INTEGRAL = MEASURES["time"], PRIMAL_MEASURES["primal_integral"]


class Series(CutSelection):
    """Also knows the sides that get a start or a second thread."""

    def before_the_test(self) -> Case:
        """Forget the test days that `fit` has solved. Return the day before them."""
        journal, test = self._cases.journal, self.cases("test")
        assert journal is not None
        contents, eve = [c.source.content for c in test], self._sources().split(set(), None)
        case, first = eve["validation"][-1], journal.times[contents[0]]
        journal = journal.continued(contents, journal.days().before(first - 1, np.array(np.nan)))
        self._cases.journal = replace(
            journal, times={case.source.content: first - 1} | journal.times
        )
        return case.within(test[0].time_limit_s or 0)

    def score(self, contender: Contender, case: Case) -> Row:
        parameters, is_deadline = self._given.parameters, self.deadline_s is not None
        if contender.name == TWO:
            parts = with_threads(Ablation(contender.recipe).parts(None))
            attach = partial(Attachment, parts=parts, threads=2)
            return score_case(case, parameters, attach, is_deadline, self._cases.journal)
        if contender.name == "scip_started":
            attach = partial(_started_scip, start=self._start(case))
            return score_case(case, parameters, attach, is_deadline)
        if contender.name == "highs_started":
            holding = partial(_started_highs, highs._holding, self._start(case))
            with patch.object(highs, "_holding", holding):
                return super().score(contender, case)
        return super().score(contender, case)

    def _start(self, case: Case) -> dict[int, float]:
        """Return the day before, by the variables' places."""
        assert self._cases.journal is not None
        with inspected(open_case(case, self._given.parameters)) as model:
            days = self._cases.journal.before(case, model)
            values = days._aligned(list(map(name_of, model.getVars())))[-1]
        return {place: value for place, value in enumerate(values.tolist()) if not np.isnan(value)}


def _started_scip(model: Model, start: dict[int, float]) -> Attachment:
    solution, variables = model.createPartialSol(), model.getVars()
    for place, value in start.items():
        model.setSolVal(solution, variables[place], value)
    model.addSol(solution)
    return Attachment(model)


def _started_highs(holding: Any, start: dict[int, float], *args: Any) -> Any:
    solver = holding(*args)
    solver.setSolution(len(start), np.array([*start], np.int32), np.array([*start.values()]))
    return solver


def solved(folder: Path, options: argparse.Namespace) -> list[Row]:
    own = {"deadline_s": options.deadline_s, "settings": options.settings, "split_by": "order"}
    own = {name: value for name, value in own.items() if value is not None}
    flags = [f"--task.{name}={value}" for name, value in own.items()]
    flags += [f"--task.instances={folder}", f"--task.budget_s={options.budget_s}"]
    run = newest_run(OUT / folder.name) if options.reuse else fit(OUT / folder.name, *flags)
    if (selector := CutSelector.load(run)).deploys != "policy":
        print(f"== {folder.name}: THE POLICY THAT IS MEASURED IS NOT DEPLOYED. {selector.reason}")
    content = checkpoint.read(run)
    task = Series(str(folder), test_time_limit_s=options.limit_s, **own)
    task.run_folder = run
    task.load_state_dict(content["lit_rl"]["task"]["state"], "evaluate")
    task.prepare()
    eve = task.before_the_test()
    policy = SavedPolicy.from_checkpoint(content, run).contender()
    if options.part == "threads":
        sides = [policy, replace(policy, name=TWO, key="")]
    else:
        peers = task.baselines(["highs"])
        sides = [policy, Ablation(policy.recipe, ("memory",)).contender("emptied"), *peers]
        sides += [replace(one, name=f"{one.name}_started", key="") for one in peers]
    with Runner(task, 1 if options.part == "threads" else None, reuse=False) as runner:
        list(runner.rows([policy], [eve]))
        rows: list[Row] = []
        for number, case in enumerate(task.cases("test")[: options.cases]):
            turn = number % len(sides)  # and a day ends before the next begins
            rows += runner.rows([*sides[turn:], *sides[:turn]], [case])
    rows = [row | {"case": f"{folder.name}/{row['case']}"} for row in rows]
    (OUT / f"{options.part}-{folder.name}.json").write_text(json.dumps(rows))
    return rows


def report_days(group: str, rows: list[Row]) -> None:
    measure = INTEGRAL if INCUMBENTS in rows[0] else TIME
    print(f"== {group}: {measure.label}")
    for name in sorted({row["policy"] for row in rows}):
        own = [row for row in rows if row["policy"] == name]
        ratio = format_estimate(compare(rows, LEARNED, name, measure), measure)
        line = f"{name:14} mean {fmean(row[measure.column] for row in own):6.2f} of {len(own)}"
        if measure is TIME:
            line += f", {sum(not row['finished'] for row in own)} time-outs"
        else:
            line += f", last gap {fmean(row['primal_gap'] for row in own):.2%}"
        print(f"{line}; ours against it {ratio}", flush=True)


def report_threads(group: str, rows: list[Row]) -> None:
    """Time both sides to the worse of their last solutions, which both have reached."""
    timed = []
    for row in rows:
        both = [one for one in rows if one["case"] == row["case"]]
        times = (seconds_to_match(row, one) for one in both)
        seconds = min((s for s in times if s is not None), default=row["deadline_s"])
        timed.append(row | {"time": seconds, "finished": True})
    for label, some, measure in ("time", timed, TIME), (INTEGRAL.label, rows, INTEGRAL):
        ratio = format_estimate(compare(some, TWO, LEARNED, measure), measure)
        print(f"== {group}: two threads' {label} against one's {ratio}", flush=True)


def size(variables: int = 100_000) -> None:
    """Remember one real solve, and then days of random values, which compress the least."""
    model, selector, rng = silent_model(), CutSelector.load(), np.random.default_rng(0)
    for number in range(variables):
        model.addVar(f"on(unit_{number // 24},{number % 24})", "B", obj=1)
    model.optimize()
    path, first = OUT / "size.npz", Days.of(model, 0)
    path.unlink(missing_ok=True)
    for hundred in range(10):
        values = rng.integers(2, size=(100, variables)).astype("f")
        sketches, times = rng.random((100, *first.sketches.shape[1:])), np.arange(100.0)
        selector._add(Days(first.names, values, sketches, times, times + 100 * hundred))
        selector.save(path)
        started = time.perf_counter()
        kept, load_s = CutSelector.load(path).remembered, time.perf_counter() - started
        megabytes = path.stat().st_size / 1e6
        print(
            f"{100 * hundred + 100} days: {kept} kept, {megabytes:.2f} MB, loads in {load_s:.2f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["days", "threads", "size"])
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--deadline_s", type=float)
    parser.add_argument("--settings", help="a .set file for all sides")
    parser.add_argument("--limit_s", type=float, default=120, help="with no deadline")
    parser.add_argument("--budget_s", type=float, default=1200)
    parser.add_argument("--reuse", action="store_true", help="take the latest fit of each series")
    parser.add_argument("--cases", type=int, help="at most so many test days")
    arguments, pooled = parser.parse_args(), []
    if arguments.part == "threads" and arguments.deadline_s is None:
        parser.error("threads needs --deadline_s")
    OUT.mkdir(parents=True, exist_ok=True)
    report = report_threads if arguments.part == "threads" else report_days
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LIT_RL_CACHE"] = cache
        for one in arguments.folders:
            report(one.name, measured := solved(one, arguments))
            pooled += measured
    if arguments.part == "size":
        size()
    elif len(arguments.folders) > 1:
        report("all", pooled)
