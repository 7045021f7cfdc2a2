import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from lit_rl.errors import InputError
from lit_rl.tasks.gym import Agent
from lit_rl.tasks.gym.baselines import Controller
from lit_rl.tasks.gym.codec import Codec
from tests.algorithms.test_ppo import fit
from tests.tasks.gym import envs


def codec_of(actions):
    return Codec.of(spaces.Discrete(2), actions, None, "action_mask")


@pytest.mark.parametrize("where", ["observation", "info"])
def test_act_batch_plays_a_vector_environment_through_its_episodes_ends(where, tmp_path):
    fit(tmp_path, envs.task_of("Masked", {"where": where}, action_mask=where), 1)
    agent, vector = Agent.load(tmp_path), gymnasium.make_vec("Masked-v0", 3, where=where)
    (observations, infos), ends = vector.reset(seed=0), 0
    for _ in range(6):
        actions = agent.act_batch(observations, infos)
        if where == "info":  # as Stable-Baselines3's vector environments give them
            listed = [{"action_mask": mask} for mask in infos["action_mask"]]
            assert agent.act_batch(observations, listed).tolist() == actions.tolist()
        observations, _, terminated, _, infos = vector.step(actions)  # an illegal one raises
        ends += terminated.sum()
    assert ends == 6
    if where == "info":
        with pytest.raises(InputError, match="mask is missing"):
            agent.act_batch(observations)
        with pytest.raises(InputError, match="allows no action"):
            agent.act(0, {"action_mask": [0, 0, 0, 0]})


@pytest.mark.parametrize(
    ("actions", "good", "bad"),
    [
        (spaces.Discrete(2, start=5), [5, 6.0, np.array([6])], [4, 7, 5.5, None, (5, None), "a"]),
        (spaces.MultiDiscrete([2, 3]), [[1, 2]], [[2, 1], [1], 1]),
        (spaces.Box(-1, 1, (1,)), [0.5, [3.0]], [np.nan, [np.inf], [0, 0], {}]),
    ],
)
def test_a_controllers_action_must_be_one_of_the_environments(actions, good, bad):
    echo = Controller("copy:copy", codec_of(actions))
    for given, taken in zip(good, echo._choose(good), strict=True):
        assert (taken.shape, taken.dtype) == (actions.shape, actions.dtype)
        assert (taken == given).all()
    for given in bad:
        with pytest.raises(InputError, match=r"copy:copy returned .* not one of"):
            echo._choose([given])


def test_bounds_too_wide_to_scale_to_and_an_unused_mask_method_get_a_note(capfd):
    wide = codec_of(spaces.Box(0, 1e7, (1,)))
    assert "RescaleAction" in capfd.readouterr().out and wide.decode(np.ones((1, 1))) == 1
    assert codec_of(spaces.Box(0, 1e6, (1,))).decode(np.ones((1, 1))) == 1e6
    codec_of(spaces.Box(0, np.inf, (1,)))
    envs.task_of("Masked").spaces()
    assert not capfd.readouterr().out
    envs.task_of("Masked", {"where": "info"}).spaces()
    assert "action_masks() is not used" in capfd.readouterr().out


def test_a_nan_action_never_reaches_the_environment():
    with pytest.raises(InputError, match="action is NaN"):
        codec_of(spaces.Box(-1, 1, (2,))).decode(np.array([[0, np.nan]]))
