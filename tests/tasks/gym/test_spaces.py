import numpy as np
import pytest
import torch
from gymnasium import spaces
from torchrl.envs.utils import check_env_specs

from lit_rl.callbacks import EpsilonDecay, LastCheckpoint
from lit_rl.errors import InputError
from lit_rl.networks.encoders import Encoder
from lit_rl.tasks.gym import Agent, Gym
from lit_rl.tasks.gym.codec import Codec
from tests.tasks.gym.envs import CUES, Masked, Tapped, learner, task_of, train


def trained(folder, task, steps=80, **network):
    model = learner(task, network, lr=0.003 if "image" in str(task.env_kwargs) else 0.02)
    train(folder, model, Tapped(task), steps, EpsilonDecay(1, 1), LastCheckpoint())
    return Agent.load(folder, trust=["tests"])


@pytest.mark.parametrize("options", [*({"kind": kind} for kind in CUES), {"pairs": True}], ids=str)
def test_each_kind_of_space_is_learned(tmp_path, options):
    agent = trained(tmp_path, task_of("Cue", options))
    env = agent.make_env()
    assert [env.step(agent.act(*env.reset(seed=seed)))[1] for seed in range(10)] == [1] * 10


@pytest.mark.parametrize("where", ["observation", "info", "method"])
def test_only_legal_actions_are_played_and_the_best_is_learned(tmp_path, where):
    agent = trained(tmp_path, task_of("Masked", {"where": where}), 500)
    env = agent.make_env()
    for seed in range(20):
        assert agent.act(*env.reset(seed=seed)) == np.flatnonzero(env.unwrapped.mask)[-1]
    if where != "observation":
        with pytest.raises(InputError, match="mask is missing"):
            agent.act(0)


@pytest.mark.parametrize(
    ("observation", "message"),
    [(np.zeros(3), "shape"), (np.full((2, 2), np.nan), "NaN"), ("left", "does not fit")],
)
def test_an_agent_refuses_what_its_environment_could_not_have_shown(tmp_path, observation, message):
    with pytest.raises(InputError, match=message):
        trained(tmp_path, task_of("Cue"), 1).act(observation)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1"])
def test_the_environment_meets_its_own_specs(env_id):
    env = Gym(env_id, envs_per_worker=3).make_env()
    check_env_specs(env)
    assert env.rollout(60, break_when_any_done=False)["next", "done"].any()


def test_splits_and_training_share_no_reset_seed():
    tasks = [Gym(split_seed=seed, test_cases=100_000) for seed in (0, 1, 5000)]
    seeds = [c.seed for task in tasks for s in ("validation", "test") for c in task.cases(s)]
    env = tasks[0].make_env()
    env.set_seed(0)
    env.reset()
    assert len(set(seeds)) == len(seeds) and max(seeds) < min(env._vector.np_random_seed)


@pytest.mark.parametrize(
    "shape", [(40, 50), (4, 40, 50), (40, 50, 3), (4, 40, 50, 3), (4, 3, 40, 50)]
)
def test_every_layout_of_an_image_gets_convolutions(shape):
    codec = Codec.of(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2), None, "")
    encoder = Encoder(codec.parts, (), [(7, 10, 10)], False, 4.0)
    assert encoder({"observation": torch.zeros(2, *shape, dtype=torch.uint8)}).shape == (
        2,
        7 * 4 * 5,
    )


@pytest.mark.parametrize(
    "change",
    [
        {"max_episode_steps": 80},
        {"max_evaluation_steps": 80},
        {"wrappers": ["gymnasium.wrappers.ClipReward"]},
        {"env_kwargs": {"gravity": 1}},
    ],
)
def test_a_changed_environment_loses_its_registered_threshold(change):
    assert Gym("Acrobot-v1").objective().goal == -100
    assert Gym("Acrobot-v1", **change).objective().goal is None


def test_an_empty_mask_at_an_end_leaves_every_action_to_bootstrap_from():
    env = task_of("Masked").make_env()
    step = env.reset()
    for legal in (2, 4):
        step = env.step(step.set("action", step["action_mask"].int().argmax(1)))["next"]
        assert step["action_mask"].sum(1).tolist() == [legal] * 4


def test_a_gif_of_an_environment_that_cannot_draw_is_refused(tmp_path):
    task = task_of("Steady")
    with pytest.raises(InputError, match="renders no rgb_array"):
        task.record(task.baselines()[0], task.cases("test")[0], tmp_path / "a.gif")


def test_a_mask_survives_stacking_and_is_never_lost_in_silence(tmp_path, monkeypatch):
    stack = {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 2}}
    agent = trained(tmp_path, task_of("Masked", wrappers=[stack]), 20)  # an illegal action raises
    masks = np.array([[1, 0, 0, 0], [0, 0, 1, 0]])
    assert agent.act({"action_mask": masks, "view": [2, 1]}) == 2
    flattened = task_of("Masked", wrappers=["gymnasium.wrappers.FlattenObservation"])
    assert flattened._codec.mask_source == "method"
    monkeypatch.delattr(Masked, "action_masks")
    with pytest.raises(InputError, match="hide the action mask"):
        task_of("Masked", wrappers=flattened.wrappers).spaces()
