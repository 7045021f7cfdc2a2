"""What a verdict on an environment rests on: distinct episodes, a fair baseline, true counts."""

import json
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.evaluation.paired import TRAJECTORY
from lit_rl.tasks.gym import Agent, Gym
from lit_rl.utils.trust import Trust
from tests.algorithms.test_ppo import fit
from tests.tasks.gym import envs

QUICK = "--task.envs_per_worker=4", "--data.steps_per_job=8", "--model.epochs=1"
SCALED = {f"{envs.__name__}.Scaled": {"factor": 10}}
NEGATED = f"{__name__}.Negated"
DRAWS = {
    "numpy": lambda: np.random.normal(),
    "python": lambda: random.random(),
    "torch": lambda: torch.rand(()).item(),
}


class Series(gymnasium.Env):
    """Five steps through one of `pool` series, each of which pays for matching its signs."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def __init__(self, pool=10**9, draws=None, log=None):
        self.pool, self.draws, self.log = pool, draws, log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        number = (self.np_random.integers(10**9) if seed is None else seed) % self.pool
        self.values = list(np.random.default_rng(number).normal(size=(6, 1)).astype("f"))
        return self.values[-1], {}

    def step(self, action):
        if self.log:
            with Path(self.log).open("a") as file:
                file.write(".")
        reward = float(action == (self.values.pop()[0] > 0))
        if self.draws and len(self.values) == 2:
            reward += DRAWS[self.draws]()
        return self.values[-1], reward, len(self.values) == 1, False, {}


class Negated(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Deaf(gymnasium.Wrapper):
    def step(self, action):
        return np.zeros(1, "f"), -1.0, False, False, {}


gymnasium.register("Series-v0", Series)


def series(env_kwargs=None, **options):
    task = Gym(f"{__name__}:Series-v0", env_kwargs=env_kwargs or {}, test_cases=8, **options)
    task.trust = Trust.of(["tests"])
    return task


def returns(task, contender):
    return [task.score(contender, case)["return"] for case in task.cases("test")]


def run_fit(cli, env_kwargs, *flags):
    env = f"--task.env_id={__name__}:Series-v0", f"--task.env_kwargs={json.dumps(env_kwargs)}"
    out = cli("fit", "--config=ppo", *QUICK, *env, *flags)
    return out, json.loads(Path("runs/ppo/version_0/summary.json").read_text())


def test_one_episode_played_again_and_again_is_one_case_and_can_reach_the_goal(cli):
    flags = "--stop.threshold=-99", "--benchmark.every_steps=8", "--trainer.max_steps=50000"
    out, summary = run_fit(cli, {"pool": 1}, *flags)
    first = summary["comparisons"][0]
    assert (first["cases"], first["repeats"], first["low"]) == (1, 99, None)
    assert first["outcome"] == "too few cases" and "The goal of -99 is reached" in out
    assert "(1 of 32 distinct) to random" in out and "equal episodes count once" in out
    assert "will have shown them in training" in out


def test_episodes_that_validation_met_are_named_and_every_step_is_counted(cli, tmp_path):
    flags = "--data.max_frames=200", "--task.validation_cases=7", "--task.test_cases=10"
    out, summary = run_fit(cli, {"pool": 100, "log": str(tmp_path / "log")}, *flags)
    assert summary["comparisons"][0]["cases"] == 10
    assert "7 of its test episodes also came up in validation" in out
    steps = summary["env_steps"]
    assert (steps["validation"], steps["test"]) == (5 * 7 * (1 + len(summary["curve"])), 5 * 10 * 2)
    assert sum(steps.values()) == len((tmp_path / "log").read_text())
    assert "steps of the environment" in out
    assert "steps of the environment" in Path("runs/ppo/version_0/report.html").read_text()


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A run that gets all five points, but only behind its wrappers."""
    limit = {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 2}}
    fit(run := tmp_path_factory.mktemp("old"), series(wrappers=[NEGATED, SCALED, limit]), 90)
    return str(run)


@pytest.mark.parametrize(
    ("options", "each_step", "steps"),
    [
        ({}, 1, 5),
        ({"wrappers": [SCALED]}, 10, 5),
        ({"wrappers": [{f"{envs.__name__}.Scaled": {"factor": 1000}}]}, 1, 5),
        ({"max_episode_steps": 3}, 1, 3),
        ({"wrappers": [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 4}}]}, 1, 4),
    ],
    ids=["bare", "same rewards", "other rewards", "step limit", "limit in a wrapper"],
)
def test_another_run_keeps_its_wrappers_on_the_same_rewards_and_limit(
    old, options, each_step, steps
):
    task = series(baseline=old, **options)
    other, rival = task.named_baselines([old, "random"])
    assert np.mean(returns(task, other)) == pytest.approx(each_step * steps, rel=0.1)
    assert each_step <= max(returns(task, rival)) <= each_step * steps


def test_another_runs_wrappers_need_trust_and_other_arguments_need_a_choice(old):
    with pytest.raises(InputError, match=r"--trust tests\.tasks\.gym"):
        Gym(f"{__name__}:Series-v0", baseline=old).prepare()
    with pytest.raises(InputError, match=r"env_kwargs \{\}.*baseline_env=task"):
        series({"pool": 1}, baseline=old).prepare()
    for choice, distinct in {"task": 1, "own": 8}.items():
        task = series({"pool": 1}, baseline=old, baseline_env=choice)
        rows = task.score_batch(task.baselines()[0], task.cases("test"))
        assert len({row[TRAJECTORY] for row in rows}) == distinct


def test_an_episode_is_capped_though_no_action_reaches_the_bare_environment(old):
    task = series(baseline=old, wrappers=[f"{__name__}.Deaf"], max_evaluation_steps=9)
    row = task.score(task.named_baselines([old, "random"])[1], task.cases("test")[0])
    assert (row["status"], row["return"], row["length"]) == ("capped", 0, 0)


CONTROLLER = """
import itertools, numpy
with open(__file__ + ".runs", "a") as file:
    file.write(".")
weights, seen, steps = numpy.ones(1), [], (step for step in itertools.count())
class Clock:
    now = 0
def sign(observation):
    return int(weights @ observation > 0)
def by_list(observation):
    seen.append(observation)
    return sign(observation) if len(seen) <= 5 else 0
def by_class(observation):
    Clock.now += 1
    return sign(observation) if Clock.now <= 5 else 0
def by_generator(observation):
    return sign(observation) if next(steps) < 5 else 0
"""


@pytest.mark.parametrize("name", ["sign", "by_list", "by_class", "by_generator"])
def test_a_controllers_module_is_run_again_only_to_clear_state(tmp_path, monkeypatch, name):
    (tmp_path / f"control_{name}.py").write_text(CONTROLLER)
    monkeypatch.syspath_prepend(tmp_path)
    task = series(baseline=f"control_{name}:{name}")
    task.prepare()
    assert returns(task, task.baselines()[0]) == [5] * 8
    assert len((tmp_path / f"control_{name}.py.runs").read_text()) == (1 if name == "sign" else 9)


@pytest.mark.parametrize("draws", DRAWS)
def test_an_episode_that_draws_from_a_global_generator_repeats_in_any_batch(old, draws):
    task, policy = series({"draws": draws}), SavedPolicy.of(Agent.load(old)._policy).contender()
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    together = [row["return"] for row in task.score_batch(policy, task.cases("test"))]
    assert together == returns(task, policy) and len(set(together)) == 8
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
