import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from lit_rl import checkpoint
from lit_rl.algorithms import AlphaZero, HierarchicalReinforce
from lit_rl.callbacks import EpsilonDecay, LastCheckpoint, TargetSync, WeightSync
from lit_rl.data import ClusterSampler, PrioritisedSampler, ReplayData, RolloutData, WindowSampler
from lit_rl.errors import InputError
from lit_rl.tasks.gym import Gym
from tests.search.nim import NimTask, nim_policy
from tests.tasks.gym.envs import learner
from tests.toy import Recorder, ToyPolicy, ToyTask, trainer


def parts(kind, **options):
    if kind == "hierarchical":  # nine steps a batch, so that a run can end within one
        return HierarchicalReinforce(ToyPolicy(), low_batch_size=2), RolloutData(ToyTask(), 0), []
    options = {"batch_size": 16, "save_buffer": True, "batches_per_epoch": 7} | options
    if kind == "self-play":
        data = ReplayData(NimTask(), warmup_frames=0, sampler=WindowSampler(), **options)
        return AlphaZero(nim_policy(), final_lr=0, lr_decay_frames=2000), data, []
    samplers = {"prioritised": PrioritisedSampler(beta_frames=500), "cluster": ClusterSampler()}
    task = Gym("CartPole-v1", envs_per_worker=3)
    options = {"warmup_frames": 30, "capacity": 90, "sampler": samplers.get(kind)} | options
    schedules = [TargetSync(5), WeightSync(7), EpsilonDecay(schedule="epoch", factor=0.7)]
    return learner(task, n_step=3), ReplayData(task, **options), schedules


def fit(kind, folder, steps, resumes=False, seed=1, **options):
    torch.manual_seed(seed)
    module, data, callbacks = parts(kind, **options)
    run = trainer(folder, *callbacks, LastCheckpoint(), max_steps=steps, enable_checkpointing=True)
    last = folder / "checkpoints/last.ckpt"
    run.fit(module, datamodule=data, ckpt_path=last if resumes else None)
    content = checkpoint.read(last)
    return content["state_dict"], [one["state"] for one in content["optimizer_states"]]


@pytest.mark.parametrize("kind", ["uniform", "prioritised", "cluster", "self-play", "hierarchical"])
def test_a_run_resumed_twice_equals_an_unbroken_one_bit_for_bit(kind, tmp_path):
    fit(kind, tmp_path, 13)
    fit(kind, tmp_path, 42, resumes=True, seed=2)
    resumed = fit(kind, tmp_path, 80, resumes=True, seed=3)
    assert_close(resumed, fit(kind, tmp_path, 80), atol=0, rtol=0, equal_nan=True)
    with pytest.raises(AssertionError):
        assert_close(resumed, fit(kind, tmp_path, 80, seed=2), equal_nan=True)


@pytest.mark.parametrize("steps", [1, 40], ids=["partly_filled", "wrapped"])
def test_a_prioritised_run_takes_over_a_uniform_buffer(steps, tmp_path):
    fit("uniform", tmp_path, steps)
    module, data, callbacks = parts("prioritised")
    recorder, last = Recorder(), tmp_path / "checkpoints/last.ckpt"
    run = trainer(tmp_path, *callbacks, recorder, max_steps=steps + 1)
    run.fit(module, datamodule=data, ckpt_path=last)
    (batch,) = recorder.batches
    assert (batch["priority_weight"] == 1).all() and (batch["steps"] > 0).all()
    assert len(batch["index"].unique()) > 8  # the newest job alone has fewer
    with pytest.raises(InputError, match="another capacity, sampler"):
        fit("cluster", tmp_path, steps + 2, resumes=True)


def test_a_snapshot_that_does_not_fit_is_refused_and_a_missing_one_reported(tmp_path, capsys):
    fit("uniform", tmp_path, 3)
    with pytest.raises(InputError, match=r"replay-0.pt: saved with another capacity"):
        fit("uniform", tmp_path, 9, resumes=True, capacity=300)
    path = tmp_path / "checkpoints/replay-0.pt"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        fit("uniform", tmp_path, 9, resumes=True)
    torch.save({"format": 99}, path)
    with pytest.raises(InputError, match="newer lit_rl"):
        fit("uniform", tmp_path, 9, resumes=True)
    path.unlink()
    fit("uniform", tmp_path, 9, resumes=True)
    assert "the buffer starts empty" in capsys.readouterr().out


@pytest.mark.slow
def test_cut_selection_resumes_exactly_and_its_curves_join_up(cli, monkeypatch):
    # The test after training only takes time.
    monkeypatch.setattr("lit_rl.commands.fit.evaluate_best", lambda *args: exit(0))
    flags = ["--config=cutsel", "--task.instances=lot_sizing", "--task.scale=0.3"]
    flags += ["--task.measure=lp_iterations", "--task.fixed_settings=[no_cuts]"]
    flags += ["--task.validation_cases=1", "--data.workers=0", "--data.cases_per_batch=1"]
    cli("fit", *flags, "--trainer.max_steps=3")
    cli("fit", "--ckpt_path=runs/cutsel/version_0", "--trainer.max_steps=8")
    cli("fit", *flags, "--trainer.max_steps=8")

    runs = [f"runs/cutsel/version_{number}" for number in range(3)]
    states = [checkpoint.read(f"{run}/checkpoints/last.ckpt")["state_dict"] for run in runs[1:]]
    assert_close(*states, atol=0, rtol=0, equal_nan=True)
    first, second, whole = (
        [(one.step, one.value) for one in EventAccumulator(run).Reload().Scalars("train/reward")]
        for run in runs
    )
    assert first and second and first + second == whole
