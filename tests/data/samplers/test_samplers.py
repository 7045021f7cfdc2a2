import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.data import ClusterSampler, PrioritisedSampler
from lit_rl.data.samplers.cluster import greedy_clusters, neighbours
from lit_rl.data.samplers.sum_tree import SumTree
from tests.data.rings import as_rows, buffer_of, one_column, report


def write(buffer, rewards, starts=False):
    """Append transitions to one stream. Each is known by its reward."""
    rewards = np.array([0] * starts + rewards, "f")[:, None]
    counts, zeros = np.ones(rewards.shape, int), np.zeros(rewards.shape, int)
    counts[:starts] = 0
    rows = {"observation": rewards, "reward": rewards, "action": zeros, "terminated": zeros}
    buffer.write(0, as_rows(rows | {"step_count": counts}))


def filled(sampler, rewards, describe=None, **context):
    storage = one_column("observation", "float32", len(rewards) + 1)
    buffer = buffer_of(storage, sampler, describe=describe, **context)
    write(buffer, rewards, starts=True)
    return buffer


def rewards_of(batch):
    return batch["next", "reward"][:, 0]


def shares(batch):
    kinds, counts = rewards_of(batch).unique(return_counts=True)
    return dict(zip(kinds.tolist(), (counts / len(batch)).tolist(), strict=True))


@given(st.lists(st.sampled_from([0, 0, 0.25, 1, 1000]), min_size=1, max_size=600).filter(any))
def test_the_tree_finds_what_a_running_sum_would(priorities):
    tree, places = SumTree(len(priorities)), np.random.default_rng(0).random(200)
    tree.set(np.arange(len(priorities)), np.ones(len(priorities)))
    tree.set(np.arange(len(priorities)), np.array(priorities))
    expected = np.cumsum(priorities).searchsorted(places * sum(priorities), side="right")
    assert tree.find(places)[0].tolist() == expected.tolist()
    assert tree.find(np.array([0.0, 1.0]))[1].all()


def test_priorities_set_the_chances_and_the_weights():
    sampler, frames = PrioritisedSampler(alpha=0.5, beta=0.5, beta_frames=100), 0
    buffer = filled(sampler, [1, 4, 25], frames=lambda: frames)
    report(buffer, batch := buffer.sample(100), -rewards_of(batch))
    for frames, weights in [(0, [5**-0.5, 2**-0.5, 1]), (100, [1 / 5, 1 / 2, 1])]:  # noqa: B007
        batch = buffer.sample(40_000)
        assert shares(batch) == pytest.approx({1: 1 / 8, 4: 2 / 8, 25: 5 / 8}, abs=0.01)
        assert batch["priority_weight"].unique().tolist() == pytest.approx(weights, rel=1e-4)


def test_a_new_row_gets_the_highest_priority_and_not_the_error_of_the_one_it_replaced():
    buffer = filled(PrioritisedSampler(alpha=1), [1, 2, 3])
    report(buffer, batch := buffer.sample(100), rewards_of(batch))
    stale = buffer.sample(100)
    write(buffer, [7, 8])
    report(buffer, stale, torch.ones(len(stale)))
    assert shares(buffer.sample(40_000)) == pytest.approx({3: 1 / 7, 7: 3 / 7, 8: 3 / 7}, abs=0.01)


def test_neighbours_need_all_three_conditions_and_the_limits_count():
    features = torch.tensor([[0.0, 0], [3, 1], [3, 1.1], [0, 0], [0, 0], [-6, -2.1]])
    targets, action = torch.tensor([0, 1, 0, 1.1, 0, 0]), torch.tensor([0, 0, 0, 0, 1, 0])
    near = neighbours(features, targets, action, 10, 1)
    assert near[0].tolist() == [True, True, False, False, False, False]


@given(st.integers(0, 999), st.integers(1, 30), st.floats(0, 0.6))
def test_clusters_equal_the_plain_greedy_rule(seed, size, density):
    near = np.random.default_rng(seed).random((size, size)) < density
    near |= near.T | np.eye(size, dtype=bool)
    left, expected = list(range(size)), []
    while left:
        expected.append(max(([j for j in left if near[i, j]] for i in left), key=len))
        left = [i for i in left if i not in expected[-1]]
    cluster = greedy_clusters(near)
    assert [np.flatnonzero(cluster == k).tolist() for k in range(cluster.max() + 1)] == expected


def test_clusters_are_equally_likely_and_so_are_their_members():
    def describe(batch):
        return torch.zeros(len(batch), 1), rewards_of(batch)

    buffer = filled(ClusterSampler(), [0, 0.25, 0.5, 0.75, 9], describe)
    expected = {0: 1 / 8, 0.25: 1 / 8, 0.5: 1 / 8, 0.75: 1 / 8, 9: 1 / 2}
    assert shares(buffer.sample(40_000)) == pytest.approx(expected, abs=0.01)


def test_only_a_pool_is_clustered_and_only_now_and_then():
    sizes = []

    def describe(batch):
        sizes.append(len(batch))
        return torch.zeros(len(batch), 1), rewards_of(batch)

    buffer = filled(ClusterSampler(pool=50, refresh_every_steps=3), list(range(50_000)), describe)
    assert [len(buffer.sample(64)) for _ in range(7)] == [64] * 7 and sizes == [50] * 3


def test_a_pool_loses_what_is_overwritten():
    def describe(batch):
        return torch.zeros(len(batch), 1), rewards_of(batch)

    buffer = filled(ClusterSampler(refresh_every_steps=9), [10, 20, 30], describe)
    buffer.sample(1)
    write(buffer, [40])
    assert shares(buffer.sample(200)).keys() == {20, 30}
    write(buffer, [50, 60, 70])
    assert shares(buffer.sample(200)).keys() == {50, 60, 70}
