import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchrl.envs.utils import check_env_specs

from lit_rl.search.env import GameEnv
from lit_rl.search.mcts import SimulationBudget, search
from tests.search.nim import Nim, heaps


def ignorant(states):
    return np.zeros((len(states), 3), np.float32), np.zeros(len(states), np.float32)


def truth(stones):
    left = stones[:, None] - 1 - np.arange(3)
    return np.where(left % 4 == 0, 1, -1) * (left >= 0)


@given(st.integers(0, 1), st.integers(0, 2**16))
def test_enough_simulations_solve_a_game_whatever_the_network_says(team, seed):
    rng, stones = np.random.default_rng(seed), np.arange(10)

    def misleading(states):
        return rng.normal(size=(len(states), 3)).astype("f"), rng.normal(size=len(states))

    found = search(Nim(), misleading, heaps(stones, team), SimulationBudget(500, 1))
    assert found.values.tolist() == truth(stones).tolist()
    assert found.visits.sum(1).max() < 500  # it stops once it knows


def test_one_look_ahead_is_the_networks_value_for_the_other_team():
    def knowing(states):
        return ignorant(states)[0], np.where(states[:, 0] % 4 == 0, -1.0, 1.0)

    stones = np.arange(5, 15)
    assert (
        search(Nim(), knowing, heaps(stones, 1), SimulationBudget(0, 1)).values == truth(stones)
    ).all()


def test_each_root_gets_its_simulations_and_the_network_sees_all_roots_at_once():
    batches = []

    def counting(states):
        batches.append(len(states))
        return ignorant(states)

    found = search(Nim(), counting, heaps(np.full(50, 100)), SimulationBudget(4, 2))
    assert (found.visits.sum(1) == 4 + 2 * 3).all() and found.visits.min() >= 1
    assert batches == [150] + [50] * 7


def test_below_the_root_the_likeliest_move_is_tried_first():
    seen = []

    def fond_of_three(states):
        seen.append(states[:, 0].tolist())
        return np.tile(np.float32([0, 0, 5]), (len(states), 1)), -1.0 * (states[:, 0] == 48)

    search(Nim(), fond_of_three, heaps([50]), SimulationBudget(1, 1))
    assert seen == [[49, 48, 47], [45]]


@pytest.mark.parametrize("skips_forced", [False, True])
def test_the_environment_rewards_the_team_that_moved(skips_forced):
    env = GameEnv(Nim(), 3, skips_forced)
    step = env.reset(state=heaps([2, 2, 3], [0, 1, 1]))
    after = env.step(step.set("action", torch.tensor([1, 1, 1])))["next"]
    assert after["reward"][:, 0].tolist() == [1, 1, -1 * skips_forced]
    assert after["done"][:, 0].tolist() == [True, True, skips_forced]
    with pytest.raises(ValueError, match="not legal"):
        env.step(step.set("action", torch.tensor([2, 0, 0])))


def test_the_environment_keeps_to_its_specs():
    env = GameEnv(Nim(), 4)
    env.game.start = lambda count, rng: heaps(np.full(count, 15))
    check_env_specs(env)
    assert env.reset()["action_mask"].all()
