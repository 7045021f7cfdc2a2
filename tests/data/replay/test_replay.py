import json
import multiprocessing
import time

import numpy as np
import pytest
import torch
from lightning import Callback

from lit_rl.callbacks import EpsilonDecay, LastCheckpoint
from lit_rl.data import ReplayData
from lit_rl.errors import InputError, WorkerError
from lit_rl.tasks.gym import Gym
from tests.tasks.gym.envs import Tapped, learner, task_of, train
from tests.toy import Recorder


@pytest.mark.parametrize("asynchronous", [False, True])
def test_workers_drop_nothing_and_differ(tmp_path, asynchronous):
    task = Gym("CartPole-v1", envs_per_worker=3)
    data, ring = Tapped(task, workers=2, asynchronous=asynchronous), []

    def keep_the_ring(trainer, batches):
        ring[:] = [data._state.buffer.storage]
        trainer.should_stop = min(sum(a[0] == w for a in data.arrivals) for w in (0, 1)) > 20

    train(tmp_path, learner(task), data, -1, Recorder(keep_the_ring))
    for actor in (0, 1):
        counts, ended = data.column("step_count", actor), data.column("terminated", actor)
        assert (counts[1:] == (counts[:-1] + 1) * ~ended[:-1]).all() and ended.any()
    assert ring[0].contains(np.arange(ring[0].max_size)).sum() == data.frames
    starts = np.concatenate([data.column("observation", actor)[0] for actor in (0, 1)])
    assert len(np.unique(starts, axis=0)) == 6 and not multiprocessing.active_children()


def test_a_synchronous_worker_repeats_the_single_process_exactly(tmp_path):
    weights = []
    for workers in (0, 1):
        torch.manual_seed(0)
        model = learner(task := Gym("CartPole-v1", envs_per_worker=4))
        train(tmp_path, model, Tapped(task, workers=workers), 60)
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("slow", ["actor", "learner"])
def test_the_ratio_holds_whichever_side_is_slow(tmp_path, slow):
    task = task_of("Steady", {"delay_s": 0.005 * (slow == "actor")})
    data, ratios = Tapped(task, workers=1, asynchronous=True, samples_per_frame=4), []

    def watch(trainer, batches):
        time.sleep(0.04 * (slow == "learner"))
        ratios.append(32 * len(batches) / (data.frames - 64))

    train(tmp_path, learner(task), data, 160, Recorder(watch))
    assert ratios[100:] == pytest.approx([4] * 60, rel=0.05)
    figures = data.summary()
    assert figures["samples_per_frame"] == pytest.approx(4, rel=0.05)
    waits = {side: figures[f"{side}_waiting_s"] for side in ("actor", "learner")}
    assert min(waits, key=waits.get) == slow


def test_a_waiting_learner_sleeps(tmp_path):
    task, looks = task_of("Steady", {"delay_s": 0.02}), []
    data = Tapped(task, workers=1, asynchronous=True, warmup_frames=0, samples_per_frame=2)

    def count_looks(trainer, batches):
        limiter = data._actors.limiter
        if len(batches) == 1:
            allows = limiter.allows_batch
            limiter.allows_batch = lambda: looks.append(None) or allows()

    train(tmp_path, learner(task), data, 5, Recorder(count_looks))
    assert 4 < len(looks) < 400  # spinning would look millions of times


def test_a_worker_that_raises_stops_the_run_with_its_cause(tmp_path):
    task = task_of("Steady", {"fault": "raise", "after": 40})
    with pytest.raises(WorkerError, match="the simulator broke"):
        train(tmp_path, learner(task), Tapped(task, workers=1, asynchronous=True), 999)
    assert not multiprocessing.active_children()


def test_no_batch_precedes_the_warm_up_also_after_a_resume(tmp_path):
    task, path = task_of("Steady"), tmp_path / "checkpoints/last.ckpt"
    frames = [0]
    for steps, resumed in [(20, None), (21, path)]:
        data, seen = Tapped(task, warmup_frames=400), []
        watch = Recorder(lambda *_, data=data, seen=seen: seen.append(data.frames))
        train(tmp_path, learner(task), data, steps, watch, LastCheckpoint(), ckpt_path=resumed)
        assert seen[0] == frames[-1] + 416
        frames.append(data.frames)


def test_max_frames_ends_training(tmp_path, capsys):
    task = task_of("Steady")
    data = Tapped(task, max_frames=320, storage="disk", storage_dir=str(tmp_path))
    train(tmp_path, learner(task), data, -1, EpsilonDecay())
    assert data.frames == 320 and f"memory-mapped in {tmp_path}" in capsys.readouterr().out


@pytest.mark.parametrize("storage", ["cpu", "disk"])
def test_a_buffer_that_cannot_fit_says_what_it_needs(storage):
    task = Gym("CartPole-v1")
    with pytest.raises(InputError, match=r"needs 34,000,000\.0 GB"):
        ReplayData(task, capacity=10**15, storage=storage).check(learner(task), torch.device("cpu"))


@pytest.mark.gpu
def test_the_buffer_follows_the_learner_to_a_gpu(tmp_path, capsys):
    task, recorder = task_of("Corridor"), Recorder()
    data = Tapped(task, workers=1, asynchronous=True, devices=["cuda"])
    train(tmp_path, learner(task), data, 20, recorder, accelerator="gpu", devices=1)
    assert "on cuda" in capsys.readouterr().out and recorder.column("td_error").is_cuda


def test_torchrls_transforms_apply_to_batches_from_the_config(cli):
    scaling = {"loc": 0, "scale": 7, "in_keys": [["next", "reward"]]}
    transforms = [{"torchrl.envs.RewardScaling": scaling}]
    options = "--task.validation_cases=1", "--task.test_cases=1", "--trainer.max_steps=2"
    watched = f"--trainer.callbacks={__name__}.Rewards"
    cli(
        "fit", "--config=cartpole", f"--data.transforms={json.dumps(transforms)}", watched, *options
    )
    assert Rewards.seen == {7}
    resume = "fit", "--ckpt_path=runs/cartpole/version_0", f"--trust={__name__}"
    assert "--trust torchrl" in cli(*resume, expect=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, r"RewardScaling reads reward, which no batch has.* \[next, reward\]"),
        ({"scale": [1, 2, 3], "in_keys": [["next", "reward"]]}, "RewardScaling failed on a batch"),
    ],
)
def test_a_transform_that_does_not_fit_the_batch_is_named(tmp_path, arguments, message):
    transforms = [{"torchrl.envs.RewardScaling": {"loc": 0, "scale": 2} | arguments}]
    task = task_of("Corridor")
    with pytest.raises(InputError, match=message):
        train(tmp_path, learner(task, n_step=2), Tapped(task, transforms=transforms), 1)


class Rewards(Callback):
    seen = frozenset()

    def on_train_batch_start(self, trainer, module, batch, index):
        Rewards.seen |= set(batch["next", "reward"][:, 0].tolist())
