"""Masks are found and obeyed by default. Each environment here raises on an illegal action."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from lit_rl import checkpoint
from lit_rl.callbacks import LastCheckpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.tasks.gym import Agent, Gym
from tests.algorithms.test_ppo import fit
from tests.tasks.gym.envs import Masked, Tapped, learner, task_of, train

STACK = {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 2}}


class Factored(gymnasium.Env):
    """Allows one choice of each factor, for three steps. After those it has no mask to give."""

    observation_space = spaces.Discrete(4)

    def __init__(self, sizes, form):
        self.sizes, self.form = sizes, form
        self.action_space = spaces.MultiDiscrete(sizes)
        if form == "binary":
            self.action_space = spaces.MultiBinary(len(sizes))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.plan = list(self.np_random.integers(self.sizes, size=(3, len(self.sizes))))
        return 3, self._info()

    def step(self, action):
        assert (action == self.plan.pop()).all(), "an illegal action"
        return len(self.plan), 1.0, not self.plan, False, self._info()

    def action_masks(self):
        return np.concatenate(self._pieces())

    def _pieces(self):
        return tuple(
            np.arange(size) == one for size, one in zip(self.sizes, self.plan[-1], strict=True)
        )

    def _info(self):
        return {"action_masks": self._pieces()} if self.form == "pieces" and self.plan else {}


class Reversed(gymnasium.ActionWrapper):
    def action(self, action):
        return 3 - action


class ReversedWithMask(Reversed):
    def action_masks(self):
        return self.env.get_wrapper_attr("action_masks")()[::-1]


class Telling(gymnasium.Wrapper):
    """Puts one mask into the first `info`, and another into the later ones."""

    def __init__(self, env, first=None, later=None):
        super().__init__(env)
        self.first, self.later = first, later

    def reset(self, **options):
        return self.env.reset(**options)[0], {"action_mask": self.first}

    def step(self, action):
        return *self.env.step(action)[:4], {"action_mask": self.later}


gymnasium.register("Factored-v0", Factored)


def factored(sizes, form="method"):
    return Gym("Factored-v0", env_kwargs={"sizes": sizes, "form": form}, envs_per_worker=4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: task_of("Masked", {"where": "info"}),
        lambda: task_of("Masked", {"where": "method"}, wrappers=[STACK]),
        lambda: task_of("Masked", {"where": "method"}, wrappers=[f"{__name__}.ReversedWithMask"]),
        lambda: factored([3, 4]),
        lambda: factored([2, 2]),  # as many choices as combinations
        lambda: factored([2, 3], "pieces"),
        lambda: factored([2] * 3, "binary"),
        lambda: factored([10] * 6),  # too many combinations to list
    ],
    ids=["info", "stacked", "reversed", "factors", "2x2", "pieces", "binary", "many"],
)
def test_training_evaluation_the_random_baseline_and_the_agent_obey(make, tmp_path):
    task = make()
    if task._codec.masks_combinations:
        train(tmp_path, learner(task), Tapped(task), 2)
    model, *_ = fit(tmp_path, task, 2)
    cases = task.cases("test")[:4]
    for contender in (SavedPolicy.of(model.policy).contender(), *task.baselines()):
        assert {row["status"] for row in task.score_batch(contender, cases)} == {"terminated"}
    agent = Agent.load(tmp_path, trust=["tests"])
    env, own = agent.make_env(), task._recipe.single()
    for seed in range(5):
        env.step(agent.act(*env.reset(seed=seed)))
        own.step(agent.act(observation := own.reset(seed=seed)[0], env=own))
    with pytest.raises(InputError, match="mask is missing"):
        agent.act(observation)


@pytest.fixture(scope="module", params=["observation", "info", "method"])
def trained(request, tmp_path_factory):
    fit(run := tmp_path_factory.mktemp("run"), task_of("Masked", {"where": request.param}), 1)
    return Agent.load(run), lambda: Masked(request.param)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_act_batch_plays_gymnasiums_vector_environment_through_its_resets(trained, mode):
    agent, make = trained
    vector, ends = SyncVectorEnv([make] * 3, autoreset_mode=mode), 0
    observations, infos = vector.reset(seed=0)
    for _ in range(12):
        actions = agent.act_batch(observations, infos, env=vector)
        observations, _, terminated, _, infos = vector.step(actions)
        ends += terminated.sum()
    assert ends >= 12


def test_act_batch_plays_stable_baselines3s_vector_environment_through_its_resets(trained):
    vec_env, (agent, make) = pytest.importorskip("stable_baselines3.common.vec_env"), trained
    vector, ends = vec_env.VecMonitor(vec_env.DummyVecEnv([make] * 3)), 0
    observations, infos = vector.reset(), vector.unwrapped.reset_infos
    for _ in range(12):
        observations, _, dones, infos = vector.step(
            agent.act_batch(observations, infos, env=vector)
        )
        ends += dones.sum()
    assert ends == 18


def test_the_mask_of_the_episode_before_is_refused_and_so_is_one_that_allows_nothing(tmp_path):
    fit(tmp_path, task_of("Masked", {"where": "info"}), 1)
    agent, info = Agent.load(tmp_path), {"action_mask": [0, 1, 0, 0]}
    assert agent.act_batch(np.array([1, 2]), [info, info]).tolist() == [1, 1]
    with pytest.raises(InputError, match=r"environment 1 has been reset.*env=vector_env"):
        agent.act_batch(np.array([1, 2]), [info, info | {"terminal_observation": 0}])
    with pytest.raises(InputError, match="allows no action"):
        agent.act(0, {"action_mask": [0, 0, 0, 0]})


@pytest.mark.parametrize("where", ["info", "method"])
def test_a_mask_from_beneath_an_action_wrapper_is_not_taken_on_trust(where):
    with pytest.raises(InputError, match=f"beneath Reversed.*task.action_mask={where}"):
        task_of("Masked", {"where": where}, wrappers=[f"{__name__}.Reversed"]).spaces()


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"first": [0, -np.inf]}, "must hold 0 or 1"),
        ({"first": [1, 1, 0]}, r"shape \(3,\) needs 2 entries"),
        ({"later": [1, 0]}, "was not at the first reset"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused_unless_masks_are_turned_off(masks, message):
    wrappers = [{f"{__name__}.Telling": masks}]
    with pytest.raises(InputError, match=f"{message}.*action_mask=null"):
        task_of("Steady", wrappers=wrappers).make_env().rollout(2)
    task_of("Steady", wrappers=wrappers, action_mask=None).make_env().rollout(2)


def test_an_older_run_that_ignored_its_mask_is_tested_as_it_acts(tmp_path):
    task = Gym("Taxi", action_mask=None, envs_per_worker=2)
    train(tmp_path, learner(task), Tapped(task), 1, LastCheckpoint())
    state = checkpoint.read(tmp_path)["lit_rl"]["task"]["state"]
    del state["codec"]["expects_no_mask"], state["codec"]["mask_is_factored"]
    for purpose, source in {"evaluate": None, "resume": None, "warm_start": "info"}.items():
        task = Gym("Taxi")
        assert task._codec.mask_source == "info"
        task.load_state_dict(state, purpose)
        task.prepare()
        assert task._codec.mask_source == source
