import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from lit_rl.callbacks import EpsilonDecay, LastCheckpoint, TargetSync, WeightSync
from tests.tasks.gym.envs import Tapped, learner, task_of, train
from tests.toy import Recorder


@pytest.mark.parametrize(("every", "tau"), [(3, 1.0), (1, 0.25)])
def test_the_target_follows_on_schedule_across_a_resume(tmp_path, every, tau):
    task, history = task_of("Steady"), []

    def keep(trainer, batches):
        module = trainer.lightning_module
        history.append(
            [parameters_to_vector(n.parameters()) for n in (module.policy, module.target)]
        )

    first = learner(task)
    expected = parameters_to_vector(first.policy.parameters())
    for model, steps, path in [(first, 4, None), (learner(task), 8, "checkpoints/last.ckpt")]:
        callbacks = TargetSync(every, tau=tau), Recorder(keep), LastCheckpoint()
        train(tmp_path, model, Tapped(task), steps, *callbacks, ckpt_path=path and tmp_path / path)
    assert len(history) == 8
    for step, (online, target) in enumerate(history, 1):
        expected = expected if step % every else expected + tau * (online - expected)
        torch.testing.assert_close(target, expected)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("linear", [0.8, 0.5, 0.2]), ("exponential", [0.8, 0.4, 0.2]), ("epoch", [0.8, 0.6, 0.2])],
)
def test_epsilon_at_the_start_midway_and_long_after(schedule, expected):
    decay = EpsilonDecay(0.8, 0.2, schedule=schedule, decay_frames=50_000_000, factor=0.75)
    moments = [(0, 0), (25_000_000, 1), (99_000_000, 9)]
    assert [decay.epsilons(*moment, 1)[0] for moment in moments] == pytest.approx(expected)


def test_the_spread_has_the_published_values():
    decay = EpsilonDecay(1.0, 0.032, decay_frames=100, spread=True)
    start, end = decay.epsilons(0, 0, 128), decay.epsilons(100, 0, 128)
    assert [start[0], start[-1], start.mean()] == pytest.approx([0.01, 0.804, 0.407], abs=1e-3)
    assert end == pytest.approx([0.01] * 125 + [0.21, 0.41, 0.61])


def fixed_learner(task):
    """Prefers action 0 by far, and hardly learns."""
    model = learner(task, lr=1e-9)
    model.policy.head.bias.data[0] = 100
    return model


def test_each_worker_process_gets_its_own_epsilons(tmp_path):
    task = task_of("Steady", envs_per_worker=2)
    data = Tapped(task, workers=2, warmup_frames=0, steps_per_job=2000, samples_per_frame=1)
    train(tmp_path, fixed_learner(task), data, 1, EpsilonDecay(1, 1, spread=True))
    explored = np.concatenate([2 * data.column("action", actor).mean(0) for actor in (0, 1)])
    assert explored == pytest.approx([0.01, 0.21, 0.41, 0.61], abs=0.05)


def test_the_decay_reaches_a_worker_and_goes_on_after_a_resume(tmp_path):
    task, explored = task_of("Steady", envs_per_worker=16), []
    for workers, steps, path in [(0, 2, None), (1, 5, tmp_path / "checkpoints/last.ckpt")]:
        sizes = {"warmup_frames": 0, "steps_per_job": 200, "samples_per_frame": 0.01}
        data = Tapped(task, workers=workers, **sizes)  # a job of 3,200 frames for each step
        callbacks = EpsilonDecay(1, 0, decay_frames=4 * 3200), LastCheckpoint()
        train(tmp_path, fixed_learner(task), data, steps, *callbacks, ckpt_path=path)
        explored += [2 * rows["action"].mean() for _, _, rows in data.arrivals]
    assert explored == pytest.approx([1, 0.75, 0.5, 0.25, 0], abs=0.05)


def test_an_actor_plays_each_job_with_one_published_snapshot(tmp_path):
    task = task_of("Steady")

    def flip(trainer, batches):
        # The greedy action shows which ten steps the weights are from. Between snapshots it lies.
        step, bias = trainer.global_step, trainer.lightning_module.policy.head.bias.data
        bias[0] = 100 if (step // 10 % 2 == 0) == (step % 10 == 0) else -100

    data = Tapped(task, workers=1, asynchronous=True, warmup_frames=0)
    callbacks = Recorder(flip), WeightSync(10), EpsilonDecay(0, 0)
    train(tmp_path, fixed_learner(task), data, 100, *callbacks)
    assert {version for _, version, _ in data.arrivals} >= set(range(0, 90, 10))
    for _, version, rows in data.arrivals:
        assert version % 10 == 0 and (rows["action"] == version // 10 % 2).all()
