import numpy as np
import pytest

from lit_rl.search.cache import EvaluationCache
from lit_rl.search.gumbel import completed_values, gumbel_search
from lit_rl.search.mcts import SearchResult
from tests.search.nim import Nim, heaps
from tests.search.test_mcts import truth


class Wide(Nim):
    """Too long to be solved. Its state remembers the first move."""

    def __init__(self, actions):
        self.actions = actions

    def legal(self, states):
        return np.ones((len(states), self.actions), bool)

    def step(self, states, actions):
        return heaps(np.where(states[:, 0] < 0, actions, states[:, 0]), 1 - states[:, 1])

    def lead(self, states):
        return np.zeros(len(states))


def search_wide(logits, worth, simulations, noise=None):
    """Search a root whose actions have these logits, and these values for team 0."""
    noise = np.zeros((1, len(logits))) if noise is None else noise

    def evaluate(states):
        values = np.where(states[:, 0] < 0, 0, worth[states[:, 0]]) * (1 - 2 * states[:, 1])
        return np.tile(logits, (len(states), 1)), values

    return gumbel_search(Wide(len(logits)), evaluate, heaps([-1] * len(noise)), simulations, noise)


def test_sequential_halving_gives_each_phase_an_equal_share():
    found = search_wide(np.zeros(8), np.linspace(-0.7, 0.7, 8), 48)
    # Three phases of 16: 2 each for eight actions, 4 each for the best four, 8 each for two.
    assert found.visits.tolist() == [[2, 2, 2, 2, 6, 6, 14, 14]] and found.action == [7]


def test_a_wide_root_tries_only_its_likeliest_actions():
    found = search_wide(np.linspace(0, 1, 300), np.where(np.arange(300) == 290, 0.5, 0), 32)
    assert np.flatnonzero(found.visits).tolist() == list(range(284, 300))
    assert found.visits.sum() == 32 and found.action == [290] == [found.policy.argmax()]


def test_the_improved_policy_adds_scaled_values_to_the_logits():
    found = search_wide(np.log([0.8, 0.2]), np.array([0.0, 0.5]), 4)
    odds = 0.2 / 0.8 * np.exp((50 + 2) * 0.3 * 0.5 / 2)
    np.testing.assert_allclose(found.policy, [[1 / (1 + odds), odds / (1 + odds)]])


def test_with_equal_values_the_action_is_a_sample_of_the_prior():
    noise = np.random.default_rng(0).gumbel(size=(4000, 3))
    found = search_wide(np.log([0.6, 0.3, 0.1]), np.zeros(3), 2, noise)
    assert np.bincount(found.action) / 4000 == pytest.approx([0.6, 0.3, 0.1], abs=0.025)


def test_an_unvisited_action_gets_the_mixed_value():
    found = SearchResult(None, np.array([[1.0, -1.0, 0.0]]), np.array([[1, 2, 0]]), None)
    # The visited actions' mean by prior is (0.3 - 0.1) / 0.4, and it counts three times.
    completed = completed_values(found, np.log([[0.3, 0.1, 0.6]]), np.array([-0.5]))
    np.testing.assert_allclose(completed, [[1, -1, (-0.5 + 3 * 0.5) / 4]])


def test_a_game_for_points_is_solved_in_several_batches_and_finished_games_are_left(monkeypatch):
    monkeypatch.setattr("lit_rl.search.mcts._MOST_EDGES", 3 * 501 * 32)
    rng, stones = np.random.default_rng(0), np.arange(10)

    def misleading(states):
        return rng.normal(size=(len(states), 3)), rng.normal(size=len(states))

    found = gumbel_search(Nim(), misleading, heaps(stones, 1), 500, rng.gumbel(size=(10, 3)))
    assert (found.values * found.exact).tolist() == truth(stones).tolist()
    assert (found.action + 1 == stones % 4)[stones % 4 > 0].all() and not found.policy[0].any()


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_the_cache_asks_once_for_each_observation_until_it_is_full(dtype, monkeypatch):
    monkeypatch.setattr("lit_rl.search.cache._MOST_BYTES", 6 * (150 + 4 * 13))
    asked = []

    def network(rows):
        asked.append(rows.argmax(1).tolist())
        return rows[:, :1] + 2.0, rows.argmax(1)

    cache = EvaluationCache(network, 12, 1)
    for numbers in ([9, 0, 9], [0, 11, 9], [11], [1, 2, 3, 9], list(range(7))):
        logits, values = cache(np.eye(12, dtype=dtype)[numbers])
        assert values.tolist() == numbers and logits[:, 0].tolist() == [
            2 + (n == 0) for n in numbers
        ]
    assert asked == [[9, 0], [11], [1, 2, 3, 9], list(range(7))]
