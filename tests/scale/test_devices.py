"""The paths that a GPU takes. Those that do not need one to be right also run on the CPU."""

import numpy as np
import pytest
import torch
from lightning import Callback
from tensordict import TensorDict
from torch.testing import assert_close

from lit_rl import checkpoint
from lit_rl.algorithms import AlphaZero, HierarchicalReinforce, updates
from lit_rl.callbacks import LastCheckpoint, TargetSync
from lit_rl.collectors.jobs import EpisodeJob
from lit_rl.data import ReplayData, RolloutData, WindowSampler
from lit_rl.errors import InputError
from lit_rl.search.simulator import Symmetries
from lit_rl.task import Case
from lit_rl.tasks.gym import Agent
from tests.processes import command, output_of
from tests.search.nim import MOST, NimTask, nim_policy
from tests.tasks.gym.envs import learner, task_of
from tests.toy import Recorder, ToyPolicy, ToyTask, trainer

ACCELERATORS = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]
SCIP = "--task.instances=lot_sizing --task.scale=0.4 --task.fixed_settings=[no_cuts]"
ATARI = "--task.envs_per_worker=4 --task.max_evaluation_steps=5"
BUFFER = "--data.warmup_frames=100 --data.capacity=2000"
PPO = "--data.steps_per_job=8 --model.epochs=2 --model.minibatches=1 --data.devices=[cuda]"
RUNS = {
    "nccl": "cartpole --trainer.strategy=ddp",
    "saved_buffer": "cartpole --data.sampler=lit_rl.data.ClusterSampler --data.save_buffer=true",
    "cutsel": f"cutsel {SCIP} --data.workers=2 --data.devices=[cuda]",
    "critic": f"cutsel --config=cutsel_critic {SCIP} --trainer.precision=bf16-mixed",
    "paper": f"cutsel --config=cutsel_paper {SCIP} --data.devices=[cuda]",
    "joinorder": "joinorder --task.scale=0.02 --data.warmup_frames=20 --data.devices=[cuda]",
    "prioritised": f"atari {ATARI} {BUFFER} --data.storage=cpu",
    "atari": f"atari --config=atari_gpu {ATARI} {BUFFER}",
    "ppo": f"ppo {PPO}",
    "ppo_atari": f"ppo --config=ppo_atari {ATARI} {PPO}",
    "gongzhu": "gongzhu --config=gongzhu_gpu --task.envs_per_worker=8 --task.layouts=1 "
    "--task.validation_layouts=1",
    "connect_four": "connect_four --task.envs_per_worker=8 --task.opponents=[random] "
    "--task.simulations=4 --data.devices=[cuda]",
}


def fit(name, folder, *callbacks, model=None, steps=12, **options):
    torch.manual_seed(0)
    if name == "dqn":
        task = task_of("Cue", {"kind": "image_stack"})
        module, sampler = learner(task, **model or {}), None
        callbacks = *callbacks, TargetSync(5)
    else:
        task, module, sampler = NimTask(), AlphaZero(nim_policy(), **model or {}), WindowSampler()
        module.policy.game.symmetries = Symmetries(np.arange(MOST + 1)[None], np.arange(3)[None])
    data = ReplayData(task, batch_size=16, warmup_frames=0, capacity=999, sampler=sampler)
    run = trainer(folder, *callbacks, max_steps=steps, devices=1, log_every_n_steps=999, **options)
    run.fit(module, datamodule=data)
    return module


class Poison(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.global_step == 5:
            batch["next", "reward"][0] = torch.nan


@pytest.mark.parametrize("accelerator", ACCELERATORS)
def test_without_a_look_at_the_loss_a_bad_step_is_skipped_and_reported_later(
    accelerator, tmp_path, monkeypatch
):
    expected, seen = fit("dqn", tmp_path, steps=5, accelerator=accelerator).policy, []
    monkeypatch.setattr(updates, "_is_free_to_read", lambda tensor: False)
    keep = Recorder(lambda run, _: seen.append(run.lightning_module.policy))
    with pytest.raises(InputError, match="NaN or infinite"):
        fit("dqn", tmp_path, Poison(), keep, steps=999, accelerator=accelerator)
    assert len(seen) == 100
    with pytest.raises(InputError, match="NaN or infinite"):
        fit("dqn", tmp_path, Poison(), accelerator=accelerator)
    assert_close(seen[-1].cpu().state_dict(), expected.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["dqn", "alphazero"])
@pytest.mark.parametrize(
    "backend",
    ["eager", *(pytest.param(one, marks=pytest.mark.gpu) for one in ("inductor", "cudagraphs"))],
)
def test_a_compiled_loss_trains_to_the_same_weights(name, backend, tmp_path):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    accelerator = "cpu" if backend == "eager" else "gpu"
    plain, compiled = (
        fit(name, tmp_path, model={"compile_backend": one}, accelerator=accelerator)
        for one in (None, backend)
    )
    assert 0 < torch._dynamo.utils.counters["stats"]["unique_graphs"] < 12  # not one a step
    assert_close(compiled.state_dict(), plain.state_dict(), atol=2e-3, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dqn", "alphazero"])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_cuda_graph_trains_to_the_same_weights(name, precision, tmp_path, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda one: replays.append(replay(one)))
    options = {"accelerator": "gpu", "precision": precision, "steps": 30}
    captured = fit(name, tmp_path, **options)
    monkeypatch.setattr(f"lit_rl.algorithms.{name}.captured_if_possible", lambda eager, *_: eager)
    assert_close(
        captured.state_dict(), fit(name, tmp_path, **options).state_dict(), atol=1e-4, rtol=0
    )
    assert len(replays) == 30


@pytest.mark.parametrize("name", ["dqn", "alphazero", "hierarchical"])
@pytest.mark.parametrize("accelerator", ACCELERATORS)
def test_mixed_precision_trains_weights_that_stay_in_full(name, accelerator, tmp_path):
    options = {"accelerator": accelerator, "precision": "bf16-mixed"}
    if name == "hierarchical":
        module = HierarchicalReinforce(ToyPolicy(), high_lr=0.1, low_lr=0.1)
        run = trainer(tmp_path, max_steps=40, devices=1, **options)
        run.fit(module, RolloutData(ToyTask(), workers=0))
        assert module.policy.chance_of_right_answers().min() > 0.8
        return
    before, after = (fit(name, tmp_path, steps=steps, **options).policy for steps in (1, 12))
    for old, new in zip(before.parameters(), after.parameters(), strict=True):
        assert new.dtype == torch.float32 and new.isfinite().all() and not torch.equal(old, new)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["dqn", "alphazero"])
def test_a_training_step_never_waits_for_the_gpu(name, tmp_path):
    class Strict(Recorder):
        def on_train_batch_start(self, trainer, module, batch, index):
            assert batch["observation"].is_cuda
            if trainer.global_step > 1 and "fresh" not in batch:  # those steps log
                torch.cuda.set_sync_debug_mode("error")

    strict = Strict(lambda *_: torch.cuda.set_sync_debug_mode("default"))
    try:
        fit(name, tmp_path, strict, accelerator="gpu")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(strict.batches) == 12


@pytest.mark.gpu
def test_a_run_from_a_gpu_goes_on_where_there_is_none(tmp_path):
    quick = "--config=cartpole", "--task.test_cases=2", "--trainer.max_steps=9"
    output_of(command("fit", *quick, "--trainer.accelerator=gpu"), tmp_path)
    more = "--ckpt_path=runs/cartpole/version_0", "--trainer.max_steps=12"
    resume = command("fit", *more, "--trainer.accelerator=cpu")
    assert "Validation at step 12" in output_of(resume, tmp_path, CUDA_VISIBLE_DEVICES="")


@pytest.mark.gpu
@pytest.mark.parametrize("name", RUNS)
def test_a_run_trains_and_resumes_on_a_gpu(name, tmp_path):
    flags = ["--trainer.accelerator=gpu", "--trainer.devices=1", "--trainer.max_steps=4"]
    if name != "joinorder":  # whose workload sets its splits
        flags += ["--task.validation_cases=2", "--task.test_cases=2"]
    output_of(command("fit", "--config", *RUNS[name].split(), *flags), tmp_path)
    (run,) = tmp_path.glob("runs/*/version_0")
    out = output_of(command("fit", f"--ckpt_path={run}", "--trainer.max_steps=8"), tmp_path)
    assert "Resuming from step 4" in out and "Validation at step 8" in out


@pytest.mark.gpu
def test_an_action_has_arrived_before_the_environment_reads_it(monkeypatch):
    class Slow(ToyPolicy):
        def forward(self, step):
            torch.cuda._sleep(10**8)  # cycles, in which the host runs ahead
            return step.set("action", step["parity"].long())

    # For a copy from any GPU but the current one, TensorDict's own wait amounts to this.
    monkeypatch.setattr(TensorDict, "_sync_all", lambda self: None)
    env, policy, gpu = ToyTask().make_env(), Slow(), torch.device("cuda")
    for number in (0, 1, 1, 0, 0, 1):
        episode = EpisodeJob(Case("toy", source=number), 0, 0).play(env, policy, gpu)
        # Only its own one-hot parity is wrong on both levels, so any other action would earn more.
        assert episode["steps", "reward"].item() == 2.0 * number


def test_a_checkpoint_whose_tensors_were_on_a_gpu_loads_on_the_cpu(tmp_path, monkeypatch):
    module = fit("dqn", tmp_path, LastCheckpoint(), enable_checkpointing=True)
    content = checkpoint.read(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("torch.serialization.location_tag", lambda storage: "cuda:7")
        checkpoint.write(content, checkpoint.locate(tmp_path))
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(tmp_path / "checkpoints/last.ckpt")
    assert_close(Agent.load(tmp_path)._policy.state_dict(), module.policy.state_dict())
