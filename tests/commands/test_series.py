"""One model with new data each day: `fit` on the series, `evaluate` on newer days, and `solve`."""

import csv
import json
import re
from pathlib import Path

import pytest

from lit_rl.errors import InputError
from lit_rl.task import Case
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.instances.sources import find
from lit_rl.tasks.cutsel.runtime.days import Days
from lit_rl.tasks.cutsel.training.journal import Journal
from tests.processes import ROOT
from tests.tasks.cutsel import problems

SERIES = "--task.instances=days", "--task.split_by=order", "--task.fixed_settings=[no_cuts]"


def write_days(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        problems.plants(number).writeProblem(str(folder / f"day{number}.mps"), verbose=False)
    return folder


def test_a_day_sees_only_the_days_before_it(tmp_path):
    files = find(str(write_days(tmp_path / "days", range(3))), "", 1)
    cases = [Case(one.name, source=one) for one in files]
    contents, models = [one.content for one in files], [one.open({}) for one in files]
    journal = Journal.of(contents)
    for case, model in zip(cases, models, strict=True):
        model.optimize()
        journal.add(case, model)
    costs = [model.getObjVal() for model in models]

    later = journal.continued(contents[1:], journal.days())  # as `evaluate` makes it
    gapped = journal.continued(contents, Days.joined([Days.of(models[n], n) for n in (0, 2)]))

    for number, (case, model) in enumerate(zip(cases, models, strict=True)):
        assert journal.before(case, model).costs.tolist() == pytest.approx(costs[:number])
    for one in later, gapped:
        assert one.before(cases[1], models[1]).costs.tolist() == pytest.approx(costs[:1])


def test_a_worker_that_does_not_share_the_journal_says_so():
    (journal := Journal.of(["day"])).folder.rmdir()
    with pytest.raises(InputError, match="set LIT_RL_CACHE"):
        journal.before(Case("day"), problems.plants(0))


def test_a_run_remembers_its_series_and_an_evaluation_goes_on_from_there(cli, tmp_path):
    write_days(tmp_path / "days", range(9)), write_days(tmp_path / "newer", [9, 10])
    said = cli("fit", "--config=cutsel", *SERIES, "--trainer.max_steps=4")
    assert "Filling the memory with" in said
    run = Path("runs/cutsel/version_0")
    cli("evaluate", run, "--task.instances=newer", "--out=later")

    rows = csv.DictReader((run / "results.csv").open())
    assert {row["case"] for row in rows} == {"day6.mps", "day7.mps", "day8.mps"}
    assert CutSelector.load("later", fallback=False).remembered == 11
    selector = CutSelector.load(run, fallback=False)
    assert selector.remembered == 9
    with selector.attach(model := problems.plants(20)) as attachment:
        model.optimize()
    assert attachment.components["memory"].chosen


def test_a_nightly_job_starts_from_nothing_and_remembers_each_day(cli, tmp_path):
    write_days(tmp_path, range(3))

    assert "plan.npz is new" in cli("solve", "plan.npz", "day0.mps", "--remember")
    said = cli("solve", "plan.npz", "day1.mps", "day2.mps", "--remember", "--json", "--threads=2")

    assert json.loads(said.splitlines()[-1])["status"] == "optimal"
    assert CutSelector.load("plan.npz").remembered == 3


def test_the_manuals_nightly_job_runs(cli):
    pyo = pytest.importorskip("pyomo.environ")
    page = (ROOT / "docs/series.md").read_text()
    write, solve, read = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:3]
    model = pyo.ConcreteModel()
    model.on = pyo.Var(["coal", "gas"], domain=pyo.Binary)
    model.cost = pyo.Objective(expr=3 * model.on["coal"] + 2 * model.on["gas"])
    model.demand = pyo.Constraint(expr=sum(model.on.values()) >= 1)

    exec(write, names := {"model": model})
    cli(*solve.split(">")[0].split()[1:])
    exec(read, names)

    assert model.on.extract_values() == {"coal": 0, "gas": 1}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--remember"], "--remember needs a RUN"),
        (["--threads=0"], "--threads must be from 1"),
        (["b.lp", "--start=a.sol"], "--start is for one model"),
    ],
)
def test_options_that_cannot_work_are_refused(cli, words, cause):
    assert cause in cli("solve", "a.lp", *words, expect=2)
