import multiprocessing
import os
import time

import pytest
import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from torch.testing import assert_close

from lit_rl.algorithms import Reinforce
from lit_rl.data import RolloutData
from lit_rl.data.rollout.groups import draw_jobs
from lit_rl.errors import InputError, WorkerError
from tests.toy import Recorder, ToyPolicy, ToyTask, trainer


def test_workers_live_on_take_fresh_weights_and_outlast_a_slow_case(tmp_path):
    release = tmp_path / "release"
    task = ToyTask(size=200, blocked=None, release=str(release))
    task.blocked = draw_jobs(task.cases("train"), 1, torch.initial_seed(), 0, 0)[0].case.source
    module = Reinforce(ToyPolicy(), lr=1e-9, baseline="moving_average")

    def steer(run, batches):
        while not (tmp_path / "held").exists():  # its worker may still be starting
            time.sleep(0.05)
        if len(batches) == 10:
            release.touch()
            module.policy.high.weight.data = torch.tensor([[0.0, 0.0], [50.0, 50.0]])

    recorder = Recorder(steer)
    data = RolloutData(task, workers=2, cases_per_batch=2, samples=1, batches_per_epoch=7)
    trainer(tmp_path, recorder, max_steps=42).fit(module, data)

    cases, lag = (recorder.column("episodes", *key) for key in [("measures", "case"), ("lag",)])
    # Ten batches came from one worker while the other was held, and the slow case still counted.
    assert task.blocked not in cases[:20] and task.blocked in cases[20:]
    assert lag[cases == task.blocked].max() >= 8
    pids = set(recorder.column("episodes", "measures", "pid").tolist())
    assert len(pids) == 2 and os.getpid() not in pids  # over six epochs
    assert (recorder.column("episodes", "measures", "threads") == 1).all()
    assert len(recorder.column("episodes", "measures", "seed").unique()) == len(cases)
    high = recorder.column("steps", "action")[:, 0]
    weights_version = torch.arange(len(cases)) // 2 - lag
    assert (high[weights_version >= 10] == 1).all() and (weights_version >= 10).sum() > 20
    assert (high[weights_version < 10] == 0).any()
    assert not multiprocessing.active_children()


def test_synchronous_workers_give_the_same_weights_as_one_process(tmp_path):
    def fit(workers, seed=5):
        torch.manual_seed(seed)
        module, recorder = Reinforce(ToyPolicy(), lr=0.1), Recorder()
        data = RolloutData(ToyTask(), workers=workers, asynchronous=False)
        trainer(tmp_path, recorder, max_steps=6).fit(module, data)
        assert recorder.column("episodes", "lag").max() == 0
        return module.policy.high.weight

    assert_close(fit(2), fit(0), atol=0, rtol=0)
    assert not torch.equal(fit(0), fit(0, seed=6))


def test_each_pass_takes_every_case_once_and_ranks_get_their_own_seeds():
    cases = ToyTask().cases("train")
    groups = [draw_jobs(cases, 3, seed=1, rank=0, number=n) for n in range(16)]
    for sweep in (groups[:8], groups[8:]):
        assert sorted(group[0].case.source for group in sweep) == list(range(8))
    assert all(len({(job.case, job.env_seed) for job in group}) == 1 for group in groups)
    jobs = [job for group in [*groups, draw_jobs(cases, 3, 1, 1, 0)] for job in group]
    assert len({job.policy_seed for job in jobs}) == len(jobs)


def test_a_worker_that_raises_stops_the_run_with_its_cause(tmp_path):
    with pytest.raises(WorkerError, match=r"(?s)train-3 failed.*the toy broke"):
        data = RolloutData(ToyTask(raising=3), workers=1)
        trainer(tmp_path, max_steps=50).fit(Reinforce(ToyPolicy()), data)
    assert not multiprocessing.active_children()


def test_max_time_ends_a_batch_that_never_would(tmp_path):
    data = RolloutData(ToyTask(size=1, blocked=0, release=str(tmp_path / "never")), workers=1)
    run = trainer(tmp_path, max_time={"seconds": 1})
    run.fit(Reinforce(ToyPolicy()), data)
    assert run.global_step == 0 and not multiprocessing.active_children()


def test_it_stops_early_when_no_case_offers_a_choice(tmp_path):
    data = RolloutData(ToyTask(dull=list(range(8))), workers=0)
    with pytest.raises(InputError, match=r"no training case offers a choice \(8 dull\)"):
        trainer(tmp_path, max_steps=10).fit(Reinforce(ToyPolicy()), data)


def test_a_missing_device_is_named():
    with pytest.raises(InputError, match="cuda:99"):
        RolloutData(ToyTask(), devices=["cpu", "cuda:99"])


def test_a_users_checkpoint_plugin_is_still_torn_down(tmp_path):
    class Flushing(TorchCheckpointIO):  # as `AsyncCheckpointIO`, which then waits for its saves
        is_flushed = False

        def teardown(self):
            self.is_flushed = True

    run = trainer(tmp_path, max_steps=1, plugins=[plugin := Flushing()])
    run.fit(Reinforce(ToyPolicy()), RolloutData(ToyTask(), workers=0))
    assert plugin.is_flushed
