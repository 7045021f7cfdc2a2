import csv
import json
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_rl import checkpoint
from lit_rl.errors import InputError
from lit_rl.tasks.gym import Agent
from tests.processes import command, output_of

ENVS = "tests.tasks.gym.envs"
QUICK = ["--config=cartpole", "--task.validation_cases=1", "--task.test_cases=2"]
LEVELS = (f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]" for n in range(40))
ALIASES = f"{{k0: &k0 {{a: 1}}, {', '.join(LEVELS)}}}"
NO_CUDA = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")


def rows_of(folder):
    with Path(folder, "results.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    home = tmp_path_factory.mktemp("cartpole")
    assert "in main memory" in output_of(command("fit", "--config=cartpole"), home)
    return home / "runs/cartpole/version_0"


def test_the_default_run_learns_cartpole_and_counts_frames(cartpole):
    summary = json.loads((cartpole / "summary.json").read_text())
    assert summary["policies"]["learned"]["mean"] >= 450 and len(rows_of(cartpole)) == 200
    events = EventAccumulator(str(cartpole)).Reload()
    for tag in ("train/loss", "train/return", "data/epsilon", "data/samples_per_frame"):
        assert events.Scalars(tag)[-1].step == pytest.approx(summary["training"]["frames"], rel=0.3)


def test_an_agent_in_a_users_loop_repeats_the_test(cartpole):
    agent = Agent.load(cartpole)
    row = next(row for row in rows_of(cartpole) if row["policy"] == "learned")
    env, total, over = agent.make_env(), 0, False
    observation, _ = env.reset(seed=int(row["seed"]))
    while not over:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        total, over = total + reward, terminated or truncated
    assert total == float(row["return"])


def test_evaluate_draws_a_gif_and_compares_with_another_run(cartpole, cli):
    options = "--task.test_cases=6", "--task.max_evaluation_steps=30", "--workers=1"
    out = cli("evaluate", cartpole, *options, f"--baselines={cartpole}", "--gif=a.gif", "--out=o")
    assert "no different" in out and {row["status"] for row in rows_of("o")} == {"capped"}
    with Image.open("a.gif") as gif:
        assert gif.size == (600, 400) and gif.n_frames > 5


def test_a_run_refuses_an_environment_it_does_not_fit(cartpole, cli):
    assert "other observations" in cli("evaluate", cartpole, "--task.env_id=Acrobot-v1", expect=2)
    resume = "fit", f"--ckpt_path={cartpole}", "--task.max_episode_steps=9"
    assert "--init_from" in cli(*resume, expect=2)


@pytest.mark.parametrize("overlay", ["cartpole_async", "cartpole_cluster"])
def test_each_overlay_trains(cli, overlay):
    cli("fit", *QUICK, f"--config={overlay}", "--trainer.max_steps=10", "--data.max_frames=9000")
    assert checkpoint.read("runs/cartpole/version_0")["global_step"] == 10


def test_a_users_own_parts_apply_everywhere_and_need_trust_later(cli):
    own = [
        f"--task.env_id={ENVS}:Steady-v0",
        "--task.env_kwargs={reward: 2}",
        f"--task.wrappers=[{{{ENVS}.Scaled: {{factor: 10}}}}]",
        "--task.max_episode_steps=3",
        f"--model.policy.encoder={ENVS}.OwnEncoder",
        "--model.policy.encoder_kwargs={width: 5}",
    ]
    out = cli("fit", *QUICK, *own, "--data.workers=1", "--trainer.max_steps=3")
    run = Path("runs/cartpole/version_0")
    assert json.loads((run / "summary.json").read_text())["training"]["return"] == 60
    assert "Validation at step 3: return 60" in out
    for words in (["evaluate", run], ["fit", f"--ckpt_path={run}"]):
        assert f"--trust {ENVS}" in cli(*words, expect=2)
    with pytest.raises(InputError, match="trust"):
        Agent.load(run)
    cli("evaluate", run, "--trust", ENVS, "--out=again", "--workers=1")
    assert {float(row["return"]) for row in rows_of(run) + rows_of("again")} == {60}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--task.env_id=Cartpole-v1", "did you mean CartPole-v1"),
        ("--task.env_id=ALE/Pongg-v5", "ALE/Pong-v5"),
        ("--task.env_id=nowhere:Mine-v0", "cannot import 'nowhere'"),
        ("--task.env_id=Pendulum-v1", "continuous"),
        ("--task.env_kwargs={gravity: 3}", "gravity"),
        ("--task.wrappers=[os.system]", "not a Wrapper"),
        ("--task.wrappers=[gymnasium.wrappers.NormalizeObservation]", "statistics anew"),
        ("--task.action_mask=info", "mask is missing"),
        ("--task.baseline=nothing", "`random`, module:function or another run"),
        ("--data.capacity=100000000000000", "needs 3,400,000.0 GB"),
        ("--data.warmup_frames=200000", "larger than data.capacity"),
        ("--trainer.precision=bf16-true", "use bf16-mixed, not bf16-true"),
        ("--trainer.precision=16-true", "use bf16-mixed"),
        pytest.param(f"--task.env_kwargs={'[' * 100_000}", "nested at most 32 deep", id="deep"),
        pytest.param(f"--task.env_kwargs={ALIASES}", "task.env_kwargs must be dict", id="aliases"),
        ("--target=null", "`target` section"),
        ("--stop.threshold=.nan", "finite"),
        ("--target.tau=2", "target.tau"),
        ("--epsilon.end=2", "epsilon.end"),
        pytest.param("--data.storage=cuda", "no CUDA", marks=NO_CUDA),
        pytest.param("--data.devices=[cuda]", "no device 'cuda'", marks=NO_CUDA),
        pytest.param("--trainer.accelerator=gpu", "gpu", marks=NO_CUDA),
    ],
)
def test_bad_input_is_named_before_a_run_folder_exists(cli, flag, message):
    assert message in cli("fit", "--config=cartpole", flag, expect=2)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward", "gave a reward of nan"),
        ("observation", "observation holds NaN"),
        ("huge", "reward holds NaN or infinity, or a number beyond"),
        ("shape", "another shape"),
    ],
)
def test_a_faulty_step_stops_the_run_and_leaves_a_good_checkpoint(cli, fault, message):
    env = f"--task.env_id={ENVS}:Steady-v0", f"--task.env_kwargs={{fault: {fault}, after: 90}}"
    assert message in cli("fit", *QUICK, *env, "--checkpoint.every_s=0.001", expect=2)
    saved = checkpoint.read("runs/cartpole/version_0")
    assert saved["global_step"] > 0 and all(
        t.isfinite().all() for t in saved["state_dict"].values()
    )


def test_a_nested_option_can_be_set_to_null(cli):
    flags = "--model.policy.convolutions=null", "--model.policy.encoder_kwargs={a: null}"
    printed = yaml.safe_load(cli("fit", "--config=atari", *flags, "--print_config"))
    options = printed["model"]["init_args"]["policy"]["init_args"]
    assert options["convolutions"] is None and options["encoder_kwargs"] == {"a": None}


def test_the_gpu_overlay_is_a_valid_config(cli):
    printed = yaml.safe_load(cli("fit", "--config=atari", "--config=atari_gpu", "--print_config"))
    task, data = (printed[section]["init_args"] for section in ("task", "data"))
    assert task["envs_per_worker"] * data["samples_per_frame"] / data["batch_size"] == 32
    assert task["env_id"] == "ALE/Pong-v5" and printed["trainer"]["max_time"] is None


def test_configs_that_do_not_go_together_are_refused_at_once(cli):
    assert "stop: does not apply" in cli("fit", "--config=cutsel", "--stop.times=2", expect=2)
    Path("mine.yaml").write_text("task: {init_args: {env_id: Acrobot-v1}}")
    assert "an overlay goes after" in cli("fit", "--config=mine.yaml", expect=2)
