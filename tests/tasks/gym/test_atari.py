import numpy as np
import pytest
import torch
from PIL import Image

from lit_rl.collectors.streams import SegmentJob
from lit_rl.data.buffers.placement import Placement
from lit_rl.data.buffers.storage import RingStorage, bytes_per_row
from lit_rl.tasks.gym import Agent, Gym


def play(task, steps):
    """Play at random. Return the segment, and the stacks that the policy was shown."""
    shown = []

    def policy(step):
        shown.append(step["observation"].clone())
        return step.set("action", torch.randint(task.spaces()["actions"], step.shape))

    policy.out_keys = ["action"]
    job = SegmentJob("", task.stream(), steps, np.ones(task.envs_per_worker), 0)
    return job.play(task.make_env(), policy, torch.device("cpu")), torch.stack(shown)


def test_the_ring_rebuilds_the_very_stacks_that_ale_showed():
    task = Gym("ALE/Pong-v5", envs_per_worker=2, max_episode_steps=30)
    segment, shown = play(task, 80)
    ring = RingStorage(task.stream(), 2, 100, Placement(torch.device("cpu")))
    ring.set(ring.next_indices(0, 81, 2), segment["rows"])
    indices = np.flatnonzero(ring.contains(np.arange(2 * 80)))
    batch, shown = ring.get(indices), shown.flatten(0, 1)
    assert len(segment["returns"]) == 4 and shown.shape[1:] == (4, 84, 84)
    assert batch["observation"].equal(shown[indices - 2])
    assert batch["next", "observation"].equal(shown[indices])
    assert not batch["next", "terminated"].any() and bytes_per_row(task.stream()) < 7100


@pytest.mark.parametrize("shaped", [True, False])
def test_training_alone_clips_rewards_and_ends_returns_with_a_life(shaped):
    options = {} if shaped else {"clip_rewards": False, "end_on_life_loss": False}
    task = Gym("ALE/SpaceInvaders-v5", envs_per_worker=1, **options)
    segment, _ = play(task, 1200)
    game = segment["rows"][: segment["lengths"][0] + 1].numpy()
    assert game["terminated"].sum() == (3 if shaped else 1)
    assert (game["reward"].max() == 1) == shaped
    assert segment["returns"][0] >= 5 * np.count_nonzero(game["reward"]) > 0
    if shaped:
        row = task.score(task.baselines()[0], task.cases("test")[0])
        assert row["status"] == "terminated" and row["return"] % 5 == 0 < row["return"]


def test_the_config_trains_and_the_run_plays_and_draws(cli):
    small = ["--task.envs_per_worker=2", "--data.warmup_frames=100", "--data.capacity=1000"]
    short = ["--task.validation_cases=1", "--task.test_cases=1", "--task.max_evaluation_steps=40"]
    cli("fit", "--config=atari", *small, *short, "--trainer.max_steps=5")
    cli("evaluate", run := "runs/atari/version_0", "--gif=game.gif", "--workers=1")
    with Image.open("game.gif") as gif:
        assert gif.size == (160, 210) and gif.n_frames > 10
    agent = Agent.load(run)
    assert agent.act(agent.make_env().reset(seed=0)[0]) in range(6)
