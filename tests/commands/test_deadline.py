"""`fit` for the best solution by a deadline, within a budget."""

import csv
import json
from pathlib import Path

from lit_rl.tasks.cutsel import CutSelector
from tests.product.browser import opened, rows_under
from tests.tasks.cutsel import problems

FIT = ["fit", "--config=cutsel", "--task.instances=shops", "--task.fixed_settings=[no_cuts]"]
SIDES = {"learned", "scip", "best_fixed", "highs", "shipped"}


def test_a_run_is_judged_at_its_deadline_and_then_searches_by_the_models_limit(cli, tmp_path):
    problems.write_instances(tmp_path / "shops", 6, "job_shop", 4)
    flags = "--task.deadline_s=0.5", "--task.budget_s=600", "--trainer.max_steps=4"
    output = cli(*FIT, *flags, "--data.cases_per_batch=1")

    run = Path("runs/cutsel/version_0")
    rows = list(csv.DictReader((run / "results.csv").open()))
    assert {row["policy"] for row in rows} == SIDES and "Budget: " in output
    for case in {row["case"] for row in rows}:
        gaps = {row["objective"]: float(row["primal_gap"]) for row in rows if row["case"] == case}
        assert gaps[min(filter(None, gaps), key=float)] == 0 < max(gaps.values())
    verdict = " ".join(json.loads((run / "summary.json").read_text())["verdict"][:4])
    assert "Training added nothing" in verdict and "% for HiGHS" in verdict
    with opened(run / "report.html") as page:
        assert "against time" in page.locator("figure").first.inner_text()
        assert {row[0] for row in rows_under(page, "At the deadline")[1:]} == SIDES

    (model := problems.generated("job_shop", 4)).setParam("limits/time", 1)
    with CutSelector.load(run, fallback=False).attach(model) as attachment:
        model.optimize()
    assert attachment.components["search"].history and model.getDualbound() < model.getPrimalbound()
    assert "an untrained search" in cli("evaluate", run, "--baselines=bandit")


def test_a_budget_that_holds_no_verdict_is_refused_before_anything_is_solved(cli, tmp_path):
    problems.write_instances(tmp_path / "shops", 3, "job_shop", 1)
    message = cli(*FIT, "--task.deadline_s=20", "--task.budget_s=60", expect=2)
    assert "task.budget_s" in message and "at least" in message and not Path("runs").exists()


def test_a_budget_ends_training_in_place_of_max_time(cli, monkeypatch):
    shares = iter([0.5] * 12)
    budget = "lit_rl.tasks.cutsel.tuning.budget.Budget.training_share"
    monkeypatch.setattr(budget, lambda self: next(shares, 1))
    flags = ["--task.instances=auction", "--task.scale=0.3", "--task.budget_s=600"]
    flags += ["--task.validation_cases=1", "--task.test_cases=1", "--data.workers=0"]
    cli(*FIT, *flags, "--trainer.max_time=00:00:00:00")
    summary = json.loads(Path("runs/cutsel/version_0/summary.json").read_text())
    assert 1 < summary["training"]["steps"] <= 12
