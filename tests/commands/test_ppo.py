import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

from lit_rl import checkpoint
from lit_rl.errors import InputError
from lit_rl.tasks.gym import Agent
from tests.processes import command, output_of

ENVS = "tests.tasks.gym.envs"
QUICK = ["--task.validation_cases=2", "--task.test_cases=2", "--trainer.max_steps=3"]
PPO = ["fit", "--config=ppo", *QUICK, "--task.envs_per_worker=2", "--data.steps_per_job=8"]


def test_a_continuous_agent_acts_alike_alone_and_in_a_batch_and_another_logger_gets_curves(cli):
    cli(*PPO, "--trainer.logger=CSVLogger", "--trainer.logger.save_dir=logs")
    agent = Agent.load("runs/ppo/version_0")
    observations, infos = gymnasium.make_vec("Pendulum-v1", 5).reset(seed=0)
    singly = np.array([agent.act(one) for one in observations])
    for batch in (agent.act_batch(observations, infos), agent.act_batch(list(observations))):
        np.testing.assert_allclose(batch, singly, atol=1e-6, strict=True)
    assert singly.shape == (5, 1) and singly.dtype == np.float32 and singly.any()
    with pytest.raises(InputError, match=r"shape \(3, 3\), not \(3,\)"):
        agent.act_batch(observations[0])
    with Path("logs/lightning_logs/version_0/metrics.csv").open() as file:
        assert {"train/kl", "validation/return"} <= set(next(csv.reader(file)))
    cli("evaluate", "runs/ppo/version_0", "--gif=swing.gif", "--task.max_evaluation_steps=4")
    with Image.open("swing.gif") as gif:
        assert gif.n_frames > 1


def test_the_users_controller_is_the_baseline(cli):
    flags = [*PPO, "--task.env_id=CartPole-v1", "--task.max_evaluation_steps=100"]
    assert "the controller" in cli(*flags, f"--task.baseline={ENVS}:push_towards_the_fall")
    summary = json.loads(Path("runs/ppo/version_0/summary.json").read_text())
    assert summary["policies"][f"{ENVS}:push_towards_the_fall"]["mean"] == 100
    assert f"--trust {ENVS}" in cli("evaluate", "runs/ppo/version_0", expect=2)
    assert "has no function absent" in cli(*flags, f"--task.baseline={ENVS}:absent", expect=2)
    other = f"--task.baseline={ENVS}:halfway"
    assert "halfway returned 0.5" in cli(*flags, other, expect=2)
    resume = "fit", "--ckpt_path=runs/ppo/version_0", f"--trust={ENVS}"
    assert "another task scoring" in cli(*resume, "--task.baseline=random", expect=2)
    assert not Path("runs/ppo/version_1").exists()


def test_minigrids_text_is_left_out_with_a_note(cli):
    pytest.importorskip("minigrid")
    out = cli(*PPO, "--task.env_id=MiniGrid-Empty-5x5-v0")
    assert out.count("mission is text, and is left out") == 1
    agent = Agent.load("runs/ppo/version_0")
    assert agent.act(agent.make_env().reset(seed=0)[0]) in range(7)


@pytest.mark.parametrize(
    "words",
    [
        [*PPO, "--config=ppo_atari", "--data.workers=0", "--task.envs_per_worker=2", *QUICK],
        [*PPO, "--config=ppo_mujoco", "--task.env_id=Pendulum-v1", "--data.workers=0", *QUICK],
        ["fit", "--config=dqn", *QUICK, "--data.warmup_frames=100"],
    ],
    ids=["ppo_atari", "ppo_mujoco", "dqn"],
)
def test_the_other_configs_train(words, cli):
    short = ["--task.max_evaluation_steps=3", "--data.steps_per_job=8"]
    assert "Validation at step 3" in cli(*words, *short)


@pytest.mark.slow
def test_two_ranks_share_their_normalisers_and_one_can_resume_them(cli, tmp_path):
    # Episodes end at different steps, so the ranks' batches differ in size.
    flags = ["--task.env_id=CartPole-v1", "--data.steps_per_job=32", "--trainer.max_steps=60"]
    flags += ["--trainer.devices=2", "--replicas.check_every_batches=1", "--data.workers=1"]
    flags += ["--model.epochs=4", "--model.minibatches=4"]  # so that the steps span several batches
    output_of(command(*PPO, *flags), tmp_path)
    resume = "--ckpt_path=runs/ppo/version_0", "--trainer.devices=1", "--trainer.max_steps=70"
    cli("fit", *resume, "--data.workers=0")
    counts = []
    for version in (0, 1):
        content = checkpoint.read(f"runs/ppo/version_{version}/checkpoints/last.ckpt")
        counts.append(frames := content["lit_rl"]["training"]["frames"])
        for name in ("normalisers.0", "return_normaliser"):
            assert content["state_dict"][f"policy.{name}.count"] == frames
    assert 2 * 64 * 2 < counts[0] < counts[1]
