"""Environments and tasks as people write them."""

import sys
from dataclasses import dataclass
from http import HTTPMethod
from itertools import count
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from lit_rl.callbacks import LastCheckpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError, WorkerError
from lit_rl.evaluation import evaluate
from lit_rl.tasks.gym import Agent, Gym
from lit_rl.tasks.gym.wrappers import Checked
from tests.tasks.gym.envs import Tapped, learner, task_of, train

SPACES = {
    "int32": (spaces.Discrete(3, dtype=np.int32), spaces.Discrete(3, dtype=np.int32)),
    "int8": (
        spaces.Discrete(120, start=-100, dtype=np.int8),
        spaces.MultiDiscrete([[2, 3]], np.uint8, start=[[1, 4]]),
    ),
    "bits": (spaces.Box(0, 1, (2,), bool), spaces.MultiBinary((2, 2))),
    "keys": (
        spaces.Dict({np.str_("a"): spaces.Discrete(2), HTTPMethod.GET: spaces.Discrete(2)}),
        spaces.Discrete(2),
    ),
    "wide": (spaces.Box(-np.inf, np.inf, (), np.float64), spaces.Discrete(1)),
    "nested": (
        spaces.Dict(
            {
                "a/b": spaces.Box(0, 9, (1,), np.int64),
                "c.d": spaces.Tuple([spaces.MultiDiscrete([[2], [3]]), spaces.Discrete(2)]),
                "a": spaces.Dict(b=spaces.Box(0, 1, (2,), np.float16)),
                "none": spaces.Box(0, 1, (0,)),
            }
        ),
        spaces.Discrete(2, start=-1),
    ),
}
# What a step returns in place of its observation, reward, terminated, truncated or info.
QUIRKS = {
    "ragged info": (4, lambda n: {"queue": np.zeros(n % 3), "_queue": 1}),
    "info that is None at times": (4, lambda n: {"job": None if n % 2 else 3, "at": {"x": n}}),
    "no info": (4, lambda n: None),
    "reward (1,)": (1, lambda n: np.ones(1)),
    "tensor reward": (1, lambda n: torch.ones(1, 1)),
    "terminated (1,)": (2, lambda n: np.zeros(1, bool)),
    "truncated None": (3, lambda n: None),
    "reward (2,)": (1, lambda n: np.ones(2)),
    "reward None": (1, lambda n: None),
    "outside": (0, lambda n: 7),
    "text": (0, lambda n: "left"),
    "raises": (0, lambda n: 1 // 0),
}
_calls = count()


class Odd(gymnasium.Env):
    """Pays 1 for each action that is just as its space would have drawn it."""

    def __init__(self, kind="int32", quirk=None):
        self.observation_space, self.action_space = SPACES[kind]
        self.quirk = quirk

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._drawn(), {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == self.action_space.dtype
        result = [self._drawn(), 1.0, False, False, {}]
        if self.quirk == "four values":
            return result[:4]
        if self.quirk:
            place, value = QUIRKS[self.quirk]
            result[place] = value(next(_calls))
        return tuple(result)

    def _drawn(self):
        self.observation_space.seed(int(self.np_random.integers(99)))
        return self.observation_space.sample()


class Reusing(gymnasium.Env):
    """Counts its steps in one array, which all its copies share. Each has bounds of its own."""

    action_space, shown = spaces.Discrete(2), np.zeros(1, "f")

    def __init__(self):
        self.observation_space = spaces.Box(0, 99 + next(_calls), (1,))

    def reset(self, *, seed=None, options=None):
        self.shown[0] = self.steps = seed % 2
        return self.shown, {}

    def step(self, action):
        self.shown[0] = self.steps = self.steps + 1
        return self.shown, 0.0, False, False, {}


class Normalised(torch.nn.Sequential):
    def __init__(self, shape):
        super().__init__(torch.nn.BatchNorm1d(shape[0]))


@dataclass(eq=False)
class Own(Gym):
    idle_steps: int = 0
    data: str = "/srv/jobs.csv"
    model: str = "small"
    file: str = "test.csv"


gymnasium.register("Odd-v0", Odd)
gymnasium.register("Reusing-v0", Reusing)
gymnasium.register("Stacked-v0", lambda: FrameStackObservation(Reusing(), 2))


def odd_task(**options):
    return Gym("Odd-v0", env_kwargs=options, envs_per_worker=3, max_evaluation_steps=4)


def score(task, model):
    return task.score(SavedPolicy.of(model.policy).contender(), task.cases("test")[0])["return"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options", [*({"kind": k} for k in SPACES), *({"quirk": q} for q in list(QUIRKS)[:7])], ids=str
)
def test_it_trains_and_is_scored(tmp_path, options):
    if "kind" in options:
        check_env(Odd(**options))
    task = odd_task(**options)
    model, data = learner(task), Tapped(task)
    assert train(tmp_path, model, data, 1).global_step == 1
    assert data.column("reward")[1:].min() == 1 and score(task, model) == 4


def test_keys_that_are_not_plain_text_can_be_loaded_again(tmp_path):
    torch.save(state := odd_task(kind="keys").state_dict(), tmp_path / "state")
    assert torch.load(tmp_path / "state", weights_only=True) == state


def test_an_observation_may_be_the_output_of_a_network():
    output = torch.ones(1, requires_grad=True) * 2
    env = Checked(TransformObservation(Reusing(), lambda _: {"seen": output}, None), "Own", None)
    assert np.asarray(env.reset(seed=0)[0]["seen"]).tolist() == [2]


def test_a_mask_in_several_pieces_is_explained(monkeypatch):
    seen = spaces.Dict(action_mask=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)]))
    monkeypatch.setitem(SPACES, "pieces", (seen, spaces.MultiDiscrete([2, 3])))
    with pytest.raises(InputError, match="is not one array"):
        odd_task(kind="pieces").spaces()


def test_parts_whose_paths_are_spelt_alike_are_both_seen():
    paths = [part["path"] for part in odd_task(kind="nested").spaces()["observations"].values()]
    assert ["a/b"] in paths and ["a", "b"] in paths


@pytest.mark.parametrize(
    ("quirk", "cause"),
    [
        ("reward (2,)", r"reward of shape \(2,\)"),
        ("reward None", "reward of None"),
        ("outside", "outside its space"),
        ("text", "observation"),
        ("four values", r"step must return \(observation, reward, terminated"),
        ("raises", "step failed: ZeroDivisionError(.|\n)*test_ordinary.py"),
    ],
)
def test_what_cannot_be_taken_is_named_with_its_environment(quirk, cause):
    task = odd_task(quirk=quirk)
    for use in (lambda: task.make_env().rollout(2), lambda: score(task, learner(task))):
        with pytest.raises((InputError, WorkerError), match=f"^Odd-v0.*{cause}"):
            use()


@pytest.mark.parametrize("env_id", ["Reusing-v0", "Stacked-v0"])
def test_a_stack_of_a_reused_array_holds_different_frames(env_id):
    stack = {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 2}}
    task = Gym(env_id, wrappers=[stack] if env_id == "Reusing-v0" else [], envs_per_worker=2)
    last = task.make_env().rollout(3)["next", "observation"][:, -1]
    assert last.squeeze(-1).tolist() == [[2, 3], [3, 4]]


def test_copies_that_share_an_array_keep_their_own_observations():
    steps = Gym("Reusing-v0", envs_per_worker=2).make_env().rollout(2)
    assert steps["next", "observation"].squeeze(-1).tolist() == [[1, 2], [2, 3]]


def test_a_subclass_with_options_of_its_own_is_loaded_evaluated_and_resumed(cli):
    task = f"--task={__name__}.Own", "--task.validation_cases=1", "--task.test_cases=1"
    cli("fit", "--config=cartpole", *task, "--trainer.max_steps=1")
    run = Path("runs/cartpole/version_0")
    assert Agent.load(run).act(np.zeros(4)) in (0, 1)
    assert "--trust tests.tasks.gym.test_ordinary" in cli("evaluate", run, expect=2)
    out = cli("fit", f"--ckpt_path={run}", "--trust=tests", "--trainer.max_steps=2")
    assert "The buffer starts empty" in out


def test_an_agent_finds_an_encoder_in_the_current_folder_and_leaves_the_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [one for one in sys.path if one])
    Path("neighbour.py").write_text(f"from {__name__} import Normalised")
    Path("nearby.py").write_text("from neighbour import Normalised")
    task = task_of("Steady")
    model = learner(task, {"encoder": "nearby.Normalised"})
    train(tmp_path, model, Tapped(task), 2, LastCheckpoint())
    del sys.modules["nearby"], sys.modules["neighbour"]
    sys.path[:] = before = [one for one in sys.path if one != str(tmp_path)]
    assert Agent.load(tmp_path, trust=["nearby"]).act([0]) in (0, 1)
    assert sys.path == before


class Preset(Gym):
    def __init__(self, seed):
        super().__init__("Odd-v0", split_seed=seed, test_cases=1, max_evaluation_steps=4)


def test_a_subclass_with_its_own_constructor_is_tested_on_another_split(tmp_path):
    task = Preset(0)
    train(tmp_path, learner(task), Tapped(task), 1, LastCheckpoint())
    assert evaluate(Preset(1), tmp_path)["comparisons"][0]["worst_case"] == "seed-300000"


def test_batch_norm_is_averaged():
    task = task_of("Steady")
    policies = [learner(task, {"encoder": f"{__name__}.Normalised"}).policy for _ in range(2)]
    for _ in range(2):
        policies[0].encoder(torch.full((2, 1), 10.0))  # the running mean goes to 1, then 1.9
    mean = SavedPolicy.average([SavedPolicy.of(policy) for policy in policies]).build().encoder[0]
    assert mean.running_mean.item() == pytest.approx(0.95) and mean.num_batches_tracked == 1
