"""A value that no network can take stops the run at its source, and spoils no checkpoint."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from lit_rl import checkpoint
from lit_rl.callbacks import LastCheckpoint
from lit_rl.errors import InputError
from lit_rl.tasks.gym import Gym
from tests.algorithms.test_ppo import fit
from tests.tasks.gym.envs import Tapped, learner, train

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")


class Spike(gymnasium.Env):
    """Episodes of four steps. From the tenth on, it gives `value` in the `place` named."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, place, value, is_continuous):
        self.place, self.value, self.episodes = place, value, 0
        self.action_space = spaces.Box(-1, 1, (1,)) if is_continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.episodes = 0, self.episodes + 1
        return np.array([self._at("reset")]), {}

    def step(self, action):
        self.steps += 1
        ends = self.steps == 4
        return np.array([self._at("end" if ends else "step")]), self._at("reward"), False, ends, {}

    def _at(self, place):
        return (
            self.value if place == self.place and self.episodes >= 10 else self.np_random.random()
        )


gymnasium.register("Spike-v0", Spike)


def spike(place, value, is_continuous):
    options = {"place": place, "value": value, "is_continuous": is_continuous}
    return Gym("Spike-v0", env_kwargs=options, envs_per_worker=4)


def assert_whole(run):
    saved = checkpoint.read(run)
    assert saved["global_step"] > 0 and all(
        t.isfinite().all() for t in saved["state_dict"].values()
    )


@pytest.mark.parametrize(
    ("algorithm", "place", "value"),
    [
        ("ppo", "step", np.inf),
        ("ppo", "step", float(np.finfo("f").max)),  # what `nan_to_num` makes of infinity
        ("ppo", "reset", np.nan),
        ("ppo", "end", -1e300),
        ("ppo", "reward", 1e25),
        ("dqn", "reset", 1e25),
        ("dqn", "reward", -1e300),
    ],
)
def test_the_run_stops_with_the_environments_name_and_keeps_its_weights(
    algorithm, place, value, tmp_path
):
    task, what = (
        spike(place, value, algorithm == "ppo"),
        "reward" if place == "reward" else "observation",
    )
    with pytest.raises(InputError, match=f"Spike-v0: {what} holds NaN or infinity"):
        if algorithm == "ppo":
            fit(tmp_path, task, 100)
        else:
            train(tmp_path, learner(task), Tapped(task), 500, LastCheckpoint())
    assert_whole(tmp_path)


def test_rewards_whose_sum_overflows_the_variance_stop_the_run_too(tmp_path):
    with pytest.raises(InputError, match="more than the running statistics can hold"):
        fit(tmp_path, Gym("Steady-v0", env_kwargs={"reward": 8e18}), 100)
    assert all(t.isfinite().all() for t in checkpoint.read(tmp_path)["state_dict"].values())
