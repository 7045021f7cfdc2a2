import csv
import multiprocessing
import os
import time
from dataclasses import replace

import pytest

from lit_rl.checkpoint import SavedPolicy
from lit_rl.data import RolloutData
from lit_rl.errors import WorkerError
from lit_rl.evaluation.race import race
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Case, Contender, Measure
from lit_rl.verdict import Origin
from tests.toy import ToyPolicy, ToyTask


def test_a_crash_is_a_row_and_odd_names_stay_text(tmp_path, monkeypatch):
    task = ToyTask(exiting=1)
    names = ["=1+1", "<script>", "plain"]
    cases = [Case(name, source=number) for number, name in enumerate(names)]
    with Runner(task, workers=1) as runner:
        runner.task = type("Named", (), {"__getattr__": lambda _, name: getattr(task, name)})()
        runner.task.cases = lambda split: cases
        policy = SavedPolicy.of(ToyPolicy()).contender()
        summary = run_test(runner, policy, task.baselines(), tmp_path, Origin()).as_dict()

    rows = list(csv.DictReader((tmp_path / "results.csv").open()))
    assert {row["case"] for row in rows} == {"'=1+1", "<script>", "plain"} and len(rows) == 6
    assert summary["policies"]["learned"]["statuses"] == {"done": 2, "crashed": 1}
    assert str(os.getpid()) not in {row["pid"] for row in rows}
    assert not multiprocessing.active_children()


def test_finished_cases_are_reused_and_an_error_reaches_the_caller():
    task = ToyTask(cached=True, raising=5)
    cases, first = task.cases("test"), []
    with pytest.raises(WorkerError, match="the toy broke"), Runner(task, workers=1) as runner:
        first.extend(runner.rows(task.baselines(), cases[:5]))
        first.extend(runner.rows(task.baselines(), cases[5:]))

    with Runner(replace(task, raising=None), workers=1) as runner:
        second = list(runner.rows(task.baselines(), cases))

    assert len(first) == 5 and len(second) == 8
    assert all(row in second for row in first)  # down to the pid that scored them


def test_a_case_that_is_too_late_to_start_is_left_out_for_every_side():
    task, now = ToyTask(), time.monotonic()
    times = [None, now - 1, now + 1e6]
    cases = [Case(str(n), source=n, start_by=start_by) for n, start_by in enumerate(times)]
    with Runner(task, workers=1) as runner:
        rows = list(
            runner.rows([SavedPolicy.of(ToyPolicy()).contender(), *task.baselines()], cases)
        )
    assert sorted(row["case"] for row in rows) == ["0", "0", "2", "2"]


def test_a_race_finds_the_best_and_drops_only_the_clearly_worse():
    costs = {"slow": [9, 8] * 8, "early_leader": [1, 2] * 4 + [4] * 8, "best": [2, 1.2] * 8}
    runs = dict.fromkeys(costs, 0)

    class Costs:
        def rows(self, contenders, cases, measure):
            for contender in contenders:
                runs[contender.name] += len(cases)
                for case in cases:
                    x = costs[contender.name][case.source]
                    row = {"case": case.name, "seed": 0, "policy": contender.name}
                    yield row | {"x": x, "finished": True}

    contenders = [Contender(name, name, None, name) for name in costs]
    cases = [Case(str(n), source=n) for n in range(16)]
    assert race(Costs(), contenders, cases, Measure("x", "x", "ratio")).name == "best"
    assert runs == {"slow": 8, "early_leader": 16, "best": 16}


@pytest.mark.parametrize(("workers", "scorers"), [(0, 1), (1, 1), (3, 3), (99, 8), (None, 8)])
def test_no_more_cases_are_scored_at_once_than_are_trained_on(workers, scorers, monkeypatch):
    monkeypatch.setattr("lit_rl.evaluation.runner.usable_cores", lambda: 8)
    with Runner(RolloutData(ToyTask(), workers).task) as runner:
        assert runner.pool.size == scorers
