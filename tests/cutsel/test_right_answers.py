import csv

import pytest
import torch

from lit_rl.algorithms import HierarchicalReinforce
from lit_rl.checkpoint import SavedPolicy
from lit_rl.data import RolloutData
from lit_rl.evaluation.paired import compare
from lit_rl.evaluation.runner import Runner
from lit_rl.policies.cuts import CutPolicy
from lit_rl.task import Case
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.instances.sources import find
from tests.toy import trainer


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    torch.manual_seed(0)
    # With one node and a few rounds, solves are quick, and more cuts mean a better bound.
    task = CutSelection(
        "lot_sizing",
        scale=0.5,
        parameters={"limits/totalnodes": 1, "separating/maxroundsroot": 3},
        measure="bound_gain",
        validation_cases=1,
        test_cases=12,
        fixed_settings=["no_cuts"],
    )
    module = HierarchicalReinforce(CutPolicy(), high_lr=0.03)
    untrained = SavedPolicy.of(module.policy)
    data = RolloutData(task, workers=0, cases_per_batch=2)
    trainer(tmp_path_factory.mktemp("run"), max_steps=50).fit(module, data)
    return task, untrained, SavedPolicy.of(module.policy)


def test_training_on_real_solves_helps_on_held_out_instances(trained):
    task, untrained, policy = trained
    with Runner(task) as runner:
        contenders = [policy.contender(), untrained.contender("untrained")]
        rows = list(runner.rows(contenders, task.cases("test")))
    assert compare(rows, "learned", "untrained", task.objective()).outcome == "better"


@pytest.mark.slow
def test_no_selector_changes_an_answer(trained, milp):
    task, policy = CutSelection(fallback=False), trained[2]
    # An untrained pointer with no prior, which picks every round's cuts all but at random.
    untrained = SavedPolicy.of(CutPolicy("none", share=0.5, efficacy_prior=0))
    cases = [Case(one.name, 0, "", one) for one in find(str(milp), "milp")]
    with Runner(task) as runner:
        rows = list(runner.rows([policy.contender(), untrained.contender("untrained")], cases))

    optima = {row["file"]: row for row in csv.DictReader((milp / "optima.csv").open())}
    assert len(rows) == 2 * len(optima)
    for row in rows:
        expected = optima[row["case"]]
        assert row["status"] == expected["status"], row
        assert row["objective"] == pytest.approx(float(expected["objective"]), rel=1e-6), row
    assert all(row["selector_time"] > 0 for row in rows if row["cuts_offered"])
