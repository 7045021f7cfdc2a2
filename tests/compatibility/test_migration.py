"""Checkpoints of format 1 become format 2 as they are read."""

import json
import shutil
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback

from lit_rl import checkpoint
from lit_rl.algorithms import DQN
from lit_rl.callbacks import TargetSync
from lit_rl.data import ReplayData
from lit_rl.errors import InputError
from lit_rl.policies.q_network import QNetwork
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.runtime.escalation import bias_at
from lit_rl.tasks.cutsel.tuning.fixed import fixed_setting
from lit_rl.tasks.cutsel.tuning.selection import Selection
from lit_rl.tasks.gym import Agent, Gym
from tests.compatibility.stored import STEPS
from tests.compatibility.test_releases import checkpoints
from tests.toy import trainer

HERE = Path(__file__).parent
WORSE = {"outcome": "worse", "baseline": "SCIP", "measure": "time", "estimate": 2, "cases": 9}
WRONG = WORSE | {"outcome": "better", "fault": "answered 3 on a, where SCIP answered 2"}
HEADER = "format version task policy pretrained config validation test curve training"


def as_stored(name):
    """Return a pinned checkpoint in its own format, and its task's state."""
    content = torch.load(HERE / f"{name}.ckpt", weights_only=True)
    return content, content["lit_rl"]["task"]["state"]


def placed(content, run, name="best.ckpt"):
    (run / "checkpoints").mkdir(exist_ok=True)
    torch.save(content, path := run / "checkpoints" / name)
    return path


def state_in(path):
    return checkpoint.read(path)["lit_rl"]["task"]["state"]


def write_selector(run, **changes):
    """Put release 0.2's selector into a run, with these keys of its header changed."""
    arrays = dict(np.load(HERE / "0.2/served/selector.npz"))
    header = json.loads(arrays.pop("header").item()) | changes
    np.savez(run / "selector.npz", header=json.dumps(header).encode(), **arrays)
    return header


def deploys(path):
    with warnings.catch_warnings(action="ignore"):
        return CutSelector.load(path).deploys


@pytest.mark.parametrize(("release", "name"), checkpoints())
def test_each_checkpoint_gets_the_whole_header_and_keeps_it_when_written(release, name, tmp_path):
    content = checkpoint.read(release / f"{name}.ckpt")
    header = content["lit_rl"]
    assert header["format"] == 2 and header.keys() == set(HEADER.split())
    checkpoint.write(content, tmp_path / "again.ckpt")
    assert checkpoint.read(tmp_path / "again.ckpt")["lit_rl"] == header


@pytest.mark.parametrize(("release", "name"), checkpoints(lambda name: name != "cartpole"))
def test_a_checkpoint_is_evaluated_and_starts_a_new_run(release, name, cli, tmp_path):
    path = shutil.copy(release / f"{name}.ckpt", tmp_path)
    cli("evaluate", path, "--out=again")
    assert json.loads(Path("again/summary.json").read_text())["comparisons"]
    Path("config.yaml").write_text(json.dumps(checkpoint.read(path)["lit_rl"]["config"]["values"]))
    cli("fit", "--config=config.yaml", f"--init_from={path}", "--trainer.max_steps=1")


def test_a_plain_trainer_resumes_from_the_new_format(tmp_path):
    class Headers(Callback):
        def on_load_checkpoint(self, trainer, module, content):
            formats.append(content["lit_rl"]["format"])

    formats, task = [], Gym("CartPole-v1", envs_per_worker=4)
    run = trainer(tmp_path, Headers(), TargetSync(), max_steps=STEPS + 1)
    data = ReplayData(task, workers=0, warmup_frames=100)
    path = shutil.copy(HERE / "0.1/cartpole.ckpt", tmp_path)
    run.fit(DQN(QNetwork(task.spaces(), widths=[8], dueling=True)), data, ckpt_path=path)
    assert formats == [2] and run.global_step == STEPS + 1


def test_the_test_that_release_0_1_kept_in_the_summary_still_warns(tmp_path):
    first = WORSE | {"policy": "learned", "baseline": "random", "low": -3, "high": -1}
    summary = {
        "comparisons": [first],
        "measure": {"label": "return", "scale": "difference"},
        "policies": {"random": {"label": "a random policy"}},
    }
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    content, _ = as_stored("0.1/cartpole")
    placed(content, tmp_path)
    with pytest.warns(UserWarning, match="tested worse than a random policy"):
        Agent.load(tmp_path)
    assert checkpoint.read(placed(content, tmp_path, "last.ckpt"))["lit_rl"]["test"] is None


@pytest.mark.parametrize("winner", ["no_cuts", "root_rounds_1", "root_rounds_5", "stop_after_3"])
def test_the_winner_that_release_0_1_named_becomes_a_selection(winner, tmp_path):
    content, state = as_stored("0.1/cutsel")
    state["calibration"]["best_fixed"], fixed = winner, fixed_setting(winner)
    expected = Selection(fixed.label, fixed.parameters, is_raced=True)
    if fixed.schedule is not None:
        expected = Selection("no change", rule=winner, is_raced=True)
    assert state_in(placed(content, tmp_path))["selection"] == asdict(expected)


@pytest.mark.parametrize("failed", ["policy", "setting"])
def test_what_failed_its_test_under_release_0_2_is_not_deployed(failed, tmp_path):
    content, state = as_stored("0.2/cutsel")
    state["selection"]["supported"] = failed
    assert deploys(path := placed(content, tmp_path)) == failed
    if failed == "policy":
        content["lit_rl"]["test"] = WRONG
        placed(content, tmp_path)
    else:
        write_selector(tmp_path, tests={"setting": WRONG})
        assert state_in(path)["selection"]["tests"] == {"setting": WRONG}
    assert deploys(path) == "stock"


def test_a_copy_from_before_the_race_gets_it_from_a_selector_of_the_same_weights(tmp_path):
    content, state = as_stored("0.2/cutsel")
    state["selection"] |= {"parameters": {}, "supported": None}
    best = write_selector(tmp_path, supported="setting")["best"]
    selection = state_in(placed(content, tmp_path, "last.ckpt"))["selection"]
    assert best and (selection["parameters"], selection["supported"]) == (best, "setting")

    next(w for name, w in content["state_dict"].items() if name.endswith("weight")).add_(1)
    assert not state_in(placed(content, tmp_path, "step=1.ckpt"))["selection"]["is_raced"]


def test_a_choice_that_release_0_2_saved_as_false_is_the_one_named_off(tmp_path):
    content, state = as_stored("0.2/cutsel")
    state["groups"][0] = {"mine": {False: {}, 0.5: {}}}
    assert state_in(placed(content, tmp_path))["groups"][0] == {"mine": {"off": {}, "0.5": {}}}


def test_a_batch_that_release_0_2_had_yet_to_learn_from_is_parted_among_the_components(tmp_path):
    content, _ = as_stored("0.2/cutsel")
    tree = torch.zeros(3, 11)
    tree[2, 0], tree[2, -3:] = 2, torch.tensor([1.0, 0, 1])  # third check; no heuristic to restore
    steps = {
        "question": torch.tensor([4, 1, 5]),  # of the settings, the cuts and the escalation
        "tree": tree,
        "savings": torch.ones(3, 2, 4),
        "choices": torch.tensor([[3, 1], [0, 0], [0, 0]]),
        "moves": torch.tensor([[0, 0, 0], [0, 0, 0], [1, 1, 0]]),
    }
    content["waiting_batches"] = {"high": [{"steps": steps}]}

    new = checkpoint.read(placed(content, tmp_path))["waiting_batches"]["high"][0]["steps"]

    assert new["question"].tolist() == [0, 1, 0]
    assert new["settings_asks"].tolist() == [True, False, False]
    assert new["settings_choices"][0].tolist() == [3, 1] and not new["settings_bias"].any()
    assert new["escalation_asks"].tolist() == [False, False, True]
    assert new["escalation_choices"][2].tolist() == [1, 0, 0]
    assert np.allclose(new["escalation_bias"][2], bias_at(2, [True, False, True]))


def test_a_header_that_lacks_a_part_is_refused(tmp_path):
    content, _ = as_stored("0.2/cartpole")
    del content["lit_rl"]["task"]
    with pytest.raises(InputError, match=r"best\.ckpt: a damaged checkpoint"):
        checkpoint.read(placed(content, tmp_path))
