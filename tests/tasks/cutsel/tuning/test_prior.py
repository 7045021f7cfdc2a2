import torch

from lit_rl.policies.cuts import CutPolicy
from lit_rl.task import Training
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.runtime.problem import PROBLEM_FEATURES
from lit_rl.tasks.cutsel.runtime.settings import Settings


def choices_of(policy):
    logits = policy.settings(torch.ones(len(PROBLEM_FEATURES)))
    return Settings("", policy.init_args["spaces"]["settings"]).names(logits.argmax(-1).tolist())


def test_a_shipped_choice_that_stalls_the_solves_goes_back_to_stock_and_the_others_stay():
    # A heuristic ends these solves before their first LP. With none, they reach the limit.
    task = CutSelection(
        "paper_independent_set",
        parameters={"limits/solutions": 1},
        measure="time",
        validation_cases=2,
        validation_time_limit_s=0.3,
    )
    table = task.spaces()["settings"]["groups"]
    groups = {name: table[name] for name in ("heuristics", "pricing")}
    policy = CutPolicy("solver", spaces={"settings": {"groups": groups}})
    policy.settings.closed_if_blank.zero_()  # or an unknown model could not get `off`
    policy.settings.set_prior(0, [1, 1, 100])
    policy.settings.set_prior(1, [1, 100, 1])
    assert choices_of(policy) == {"heuristics": "off", "pricing": "devex"}

    task.before_training(Training(policy))
    task.prepare()

    assert choices_of(policy) == {"heuristics": "stock", "pricing": "devex"}
