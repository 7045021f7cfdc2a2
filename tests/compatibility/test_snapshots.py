"""Replay snapshots that release 0.1 wrote, with the transitions that it read from them."""

from pathlib import Path

import pytest
import torch

from lit_rl.data import ClusterSampler, WindowSampler
from lit_rl.data.buffers.storage import RingStorage
from lit_rl.data.samplers.uniform import UniformSampler
from lit_rl.search.self_play import SelfPlay
from lit_rl.tasks.gym import Gym
from tests.data.rings import CPU, buffer_of
from tests.search.nim import Nim

FOLDER = Path(__file__).with_name("snapshots-0.1")
SAMPLERS = {
    "uniform": UniformSampler(),
    "cluster": ClusterSampler(),
    "window": WindowSampler(generations=1),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_transition_is_read_as_it_was(name):
    if name == "window":
        storage = RingStorage(SelfPlay.of(Nim(), 4), 1, 67, CPU)
    else:
        storage = RingStorage(Gym("CartPole-v1", envs_per_worker=2).stream(), 2, 32, CPU)
    buffer = buffer_of(
        storage, SAMPLERS[name], describe=lambda batch: (batch["observation"], batch["steps"])
    )
    buffer.read_snapshot(FOLDER / f"{name}.pt")
    expected = torch.load(FOLDER / f"{name}-transitions.pt")
    indices = expected.pop("index")
    batch = storage.get(indices)
    torch.testing.assert_close(batch["next", "reward"], expected.pop("reward"))
    torch.testing.assert_close(dict(batch.exclude("next")), expected)
    assert torch.isin(buffer.sample(50)["index"], indices).all()
