import csv
from contextlib import closing
from functools import partial

import pytest
import torch

from lit_rl.algorithms import HierarchicalReinforce
from lit_rl.checkpoint import SavedPolicy
from lit_rl.data import RolloutData
from lit_rl.evaluation.paired import compare
from lit_rl.evaluation.runner import Runner
from lit_rl.parallel.processes import Processes
from lit_rl.policies.cuts import CutPolicy
from lit_rl.task import Case
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.instances.sources import find
from lit_rl.tasks.cutsel.training.solving import score_case
from tests.tasks.cutsel import problems
from tests.toy import trainer


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    torch.manual_seed(0)
    # With one node and a few rounds, solves are quick, and more cuts mean a better bound.
    task = CutSelection(
        "lot_sizing",
        scale=0.4,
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


def answer(model):
    return model.getStatus(), model.getNSols() and pytest.approx(model.getObjVal(), rel=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        problems.tour,
        problems.logical,
        lambda seed: problems.generated("lot_sizing", 0.5, seed),
        lambda seed: problems.generated("multidimensional_knapsack", 0.6, seed),
    ],
    ids=["lazy", "indicator_and_sos", "lot_sizing", "knapsack"],
)
def test_random_decisions_change_no_answer_nor_do_they_in_a_second_solve(build):
    for seed in range(3):
        (stock := build(seed)).optimize()
        problems.run(model := build(seed), problems.AtRandom(problems.TABLE, seed))
        assert answer(model) == answer(stock) and stock.getStatus() == "optimal"
        for _ in range(2):
            model.freeTransform()
            model.optimize()
            assert answer(model) == answer(stock)


def at_random(instance, seed):
    decider = problems.AtRandom(problems.TABLE, seed)
    return score_case(Case("", 0, "", instance, 30), {}, partial(problems.attach, script=decider))


@pytest.mark.slow
def test_random_decisions_change_no_answer_of_miplib(milp):
    optima = {row["file"]: row for row in csv.DictReader((milp / "optima.csv").open())}
    with closing(Processes()) as pool:
        jobs = [
            (one.name, pool.call(at_random, one, [number, seed]))
            for number, one in enumerate(find(str(milp), "milp"))
            for seed in range(3)
        ]
        rows = [(name, job.result()) for name, job in jobs]
    finished = [(name, row) for name, row in rows if row["status"] != "timelimit"]
    assert {name for name, _ in finished} == set(optima)
    for name, row in finished:
        assert row["status"] == optima[name]["status"], (name, row)
        assert row["objective"] == pytest.approx(float(optima[name]["objective"]), rel=1e-6), name
