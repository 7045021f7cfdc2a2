import math

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.envs.utils import ExplorationType, set_exploration_type

from lit_rl.algorithms import HierarchicalReinforce
from lit_rl.data import RolloutData
from lit_rl.policies.cuts import CutPolicy
from lit_rl.task import Training
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.runtime.search.component import ACTIONS, TREE
from lit_rl.tasks.cutsel.training.deadline import credits, deadline_reward
from tests.toy import trainer


def row(*incumbents, finished=False):
    return {"incumbents": list(incumbents), "deadline_s": 10, "finished": finished}


def test_two_rewards_differ_by_about_the_last_and_the_mean_gap():
    early, late, poor = row((1, 1000)), row((4, 1000)), row((0, 1010))
    assert deadline_reward(early) - deadline_reward(late) == pytest.approx(0.3)
    assert deadline_reward(row((0, 1000))) - deadline_reward(poor) == pytest.approx(0.02, abs=2e-4)
    assert deadline_reward(row()) < deadline_reward(row((9, 1e19))) < deadline_reward(row((9, -5)))
    assert deadline_reward(row(finished=True)) == 0


def test_an_action_is_credited_with_its_progress_less_what_its_time_would_have_bought():
    # The gaps are 0.5, 0 and 0, and a quarter of the way through 0.25, which makes the floor 1/16.
    progress, nearness = math.log(9), math.exp(-1 / 0.3)
    expected = np.array([1, -1]) * progress * nearness / (1 + nearness)
    assert credits([(0, 200), (1, 100), (2, 100)]) == pytest.approx(expected)
    assert not credits([(0, 7), (1, 7), (3, 7)]).any()


def test_of_two_equal_gains_the_quicker_gets_more_credit():
    idle = [(n, 100) for n in range(3, 20)]
    quick, slow = (credits([(0, 200), (at, 100), *idle])[0] for at in (0.1, 2))
    assert quick > slow > 0


def hard(**options):
    counts = {"train_cases": 4, "validation_cases": 1, "test_cases": 1}
    return CutSelection("job_shop", scale=5, components=["search"], **counts | options)


def test_one_solve_gives_many_credited_decisions():
    task = hard(deadline_s=2)
    policy = CutPolicy("solver", spaces=task.spaces(), pretrained=False)
    task.before_training(Training(policy))
    task.prepare()
    (env := task.make_env()).assign(task.cases("train")[0], 0)
    with set_exploration_type(ExplorationType.RANDOM):
        steps = env.rollout(9999, policy)
    outcome = env.finish(TensorDict(steps=steps))
    assert outcome.truncated and steps["search_asks"].sum() > 5 and steps["credit"].max() > 0


@pytest.mark.slow
def test_it_learns_to_leave_a_hopeless_tree(tmp_path):
    task = hard(deadline_s=2)
    policy = CutPolicy("solver", spaces=task.spaces(), pretrained=False)
    module = HierarchicalReinforce(policy, low_lr=0.004, low_batch_size=1)
    trainer(tmp_path, max_steps=48).fit(module, RolloutData(task, workers=2, cases_per_batch=2))
    with torch.no_grad():
        chances = policy.search(policy.search.normaliser.mean)[0].softmax(0)
    assert chances[ACTIONS.index(TREE)] < 1 / len(ACTIONS)
