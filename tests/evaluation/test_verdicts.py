"""What could make a verdict untrue: drift, failures, no training and seen cases."""

import json
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch

from lit_rl import checkpoint
from lit_rl.algorithms import Reinforce
from lit_rl.callbacks import CheckpointBenchmark, LastCheckpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.data import RolloutData
from lit_rl.evaluation import evaluate
from lit_rl.evaluation.paired import compare, verdict
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.evaluation.tables import as_text
from lit_rl.task import Case, Contest, Measure
from lit_rl.tasks.gym import Agent
from lit_rl.verdict import Origin
from tests.evaluation.test_paired import TIME, rows
from tests.tasks.gym.envs import Tapped, learner, task_of, train
from tests.tasks.gym.test_evidence import series
from tests.toy import ToyPolicy, ToyTask, trainer

POLICY = SavedPolicy.of(ToyPolicy()).contender()


@dataclass
class Timed(ToyTask):
    """Both sides take what the file `load` says. Each file `fail-POLICY-CASE*` fails one run."""

    folder: str = ""
    columns, time_column, most_scorers = ("time",), "time", 1

    def objective(self):
        return Measure("time", "time", "ratio", timed=True)

    def score(self, contender, case):
        for token in Path(self.folder).glob(f"fail-{contender.name}-{case.source}*"):
            token.unlink()
            return {"status": "failed", "finished": False}
        return {
            "status": "ok",
            "finished": True,
            "time": int(Path(self.folder, "load").read_text()),
        }

    def cases(self, split):
        return [replace(case, key=f"{self.folder} {case.name}") for case in super().cases(split)]


class Crashing(Contest, ToyTask):
    cases_per_job, columns = 8, ("lead",)

    def objective(self):
        return Measure("lead", "lead", "difference", higher_is_better=True, head_to_head=True)

    def play(self, policy, other, cases):
        os._exit(7)


@dataclass
class Shuffled(ToyTask):
    """Half of its numbers are for the test, but never one that an earlier run trained on."""

    split_seed: int = 0

    def prepare(self):
        self.seen = [n for n in range(8) if n // 4 == self.split_seed]
        self.seen += self._earlier["split"]["train"] if self._purpose else []

    def cases(self, split):
        numbers = [n for n in range(10) if (n in self.seen) == (split != "test")]
        return [Case(f"case-{n}", source=n) for n in numbers]

    def state_dict(self):
        return {"split": {"train": self.seen}}


class Scaled(ToyTask):
    scale = 1.0

    def state_dict(self):
        return {"scales": torch.full((2,), self.scale)}


class Tuned(Scaled):
    def tune(self, policy):
        self.scale = 3.0


def summary_of(task, folder):
    with Runner(task, workers=1) as runner:
        return run_test(runner, POLICY, task.baselines(), folder, Origin())


def fit(folder, task, *callbacks, steps=1):
    run = trainer(folder, *callbacks, LastCheckpoint(), max_steps=steps, enable_checkpointing=True)
    run.fit(Reinforce(ToyPolicy()), RolloutData(task, workers=0))


@pytest.mark.parametrize(("kind", "scale"), [(Scaled, 1), (Tuned, 3)])
def test_a_tasks_state_may_hold_a_tensor(kind, scale, tmp_path):
    fit(tmp_path, task := kind())
    evaluate(task, tmp_path, trust=["tests"])
    assert checkpoint.read(tmp_path)["lit_rl"]["task"]["state"]["scales"].tolist() == [scale] * 2


def test_a_falling_load_is_no_gain_in_validation(tmp_path):
    class Easing(CheckpointBenchmark):
        def _score(self, data, policy, taken, rivals):
            (tmp_path / "load").write_text(str(100 // taken.step))
            return super()._score(data, policy, taken, rivals)

    fit(tmp_path, Timed(folder=str(tmp_path)), Easing(1), steps=2)
    curve = checkpoint.read(tmp_path / "checkpoints/last.ckpt")["lit_rl"]["curve"]
    assert [point["against"]["zeros"][0] for point in curve] == [1, 1]


def test_a_cached_time_is_paired_only_with_one_taken_beside_it(tmp_path):
    task, found = Timed(folder=str(tmp_path)), []
    for load, key in [(100, "a"), (40, "b"), (10, "a")]:
        (tmp_path / "load").write_text(str(load))
        with Runner(task, workers=1) as runner:
            scored = runner.rows([replace(POLICY, key=key), *task.baselines()], task.cases("test"))
            found.append(({row["time"] for row in scored}, runner.reused))
    assert found == [({100}, 0), ({40}, 0), ({100}, 16)]


def test_a_baseline_is_tried_again_and_the_policy_is_not(tmp_path):
    (tmp_path / "load").write_text("10")
    for name in ("zeros-0", "zeros-1", "zeros-1-again", "learned-2"):
        (tmp_path / f"fail-{name}").touch()
    summary = summary_of(Timed(folder=str(tmp_path)), tmp_path)
    assert [one.statuses for one in summary.policies.values()] == [{"ok": 7, "failed": 1}] * 2
    assert "over 7 cases" in summary.verdict[0] and "1 more are left out" in summary.verdict[0]


def test_a_baselines_failure_is_no_gain():
    result = compare(rows([10] * 6 + [5000], [None] + [10] * 5 + [5000]), "a", "b", TIME)
    assert (result.estimate, result.wins, result.cases, result.left_out) == (1, 0, 6, 1)


@pytest.mark.parametrize(("ours", "theirs"), [(None, None), (None, 1), (1, None)])
def test_no_verdict_if_either_side_never_gave_a_result(ours, theirs):
    result = compare(rows([ours] * 8, [theirs] * 8), "a", "b", TIME)
    assert (result.outcome, result.estimate, result.wins) == ("no verdict", None, 0)


def test_no_verdict_on_a_contest_in_which_every_game_crashed(tmp_path):
    summary = summary_of(Crashing(), tmp_path)
    assert summary.verdict[0].startswith("There is no verdict")
    assert "8 crashed" in as_text(summary)
    assert "no verdict" in (tmp_path / "report.html").read_text()


def test_one_case_has_no_interval():
    result = compare(rows([1], [2]), "a", "b", TIME)
    assert (result.estimate, result.low, result.high) == (0.5, None, None)
    assert "interval" not in verdict(result, TIME, "A", "B")


def test_no_training_gives_no_verdict(cli):
    slow = "--task.env_id=tests.tasks.gym.envs:Steady-v0", "--task.env_kwargs={delay_s: 0.001}"
    limits = "--data.warmup_frames=9000", "--trainer.max_time=00:00:00:01"
    message = cli("fit", "--config=cartpole", *slow, *limits, expect=2)
    assert "No training happened" in message and "trainer.max_time" in message
    run = Path("runs/cartpole/version_0")
    assert "No training happened" in cli("evaluate", run, "--trust=tests", expect=2)
    assert not (run / "summary.json").exists()


def test_initial_weights_are_measured_on_request_but_not_judged(cli):
    out = cli("fit", "--config=cartpole", "--trainer.max_steps=0", "--task.test_cases=6")
    assert "No training happened" in out and "6 terminated" in out and "random policy" not in out


def test_another_split_seed_is_never_tested_on_training_cases(tmp_path):
    fit(tmp_path, Shuffled())
    evaluate(Shuffled(split_seed=1), tmp_path, trust=["tests"])
    lines = (tmp_path / "evaluations/version_0/results.csv").read_text().splitlines()
    assert {line.split(",")[0] for line in lines[1:]} == {"case-8", "case-9"}
    assert checkpoint.read(tmp_path)["lit_rl"]["test"] is None


def test_a_run_that_tested_worse_says_so_wherever_it_is_loaded(tmp_path):
    task = series()
    train(tmp_path, learner(task, lr=0.02), Tapped(task), 80, LastCheckpoint())
    with warnings.catch_warnings(action="error"):
        Agent.load(tmp_path)
    content = checkpoint.read(path := tmp_path / "checkpoints/last.ckpt")
    head = [name for name in content["state_dict"] if name.startswith("policy.")][-2:]
    content["state_dict"] |= {name: torch.neg(content["state_dict"][name]) for name in head}
    checkpoint.write(content, path)

    assert "Do not use it in place of a random policy" in evaluate(task, tmp_path)["verdict"][1]
    with pytest.warns(UserWarning, match="tested worse than a random policy"):
        Agent.load(path.rename(tmp_path / "copy.ckpt"))


def test_a_hang_in_the_test_is_a_time_out_and_a_long_episode_is_not(tmp_path):
    options = {"fault": "hang", "delay_s": 0.02}
    task = task_of("Steady", options, max_episode_steps=60, test_cases=2)
    task.hung_after_s = 1
    with Runner(task, workers=4) as runner:
        policy = SavedPolicy.of(learner(task).policy).contender()
        run_test(runner, policy, task.baselines(), tmp_path, Origin())
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["policies"]["learned"]["statuses"] == {"truncated": 1, "timed out": 1}
    assert "2 runs timed out" in summary["verdict"][1]
