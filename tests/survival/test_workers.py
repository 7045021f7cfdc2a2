import multiprocessing
import os
import signal
import threading
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch

from lit_rl.algorithms import Reinforce
from lit_rl.callbacks import CheckpointBenchmark, LastCheckpoint
from lit_rl.data import RolloutData
from lit_rl.errors import WorkerError, WorkerLost
from lit_rl.parallel.processes import Processes
from tests.processes import is_gone, saved_step, wait_until
from tests.tasks.gym.envs import Tapped, learner, task_of, train
from tests.toy import Recorder, ToyPolicy, ToyTask, trainer


def test_a_worker_that_is_killed_crashes_or_hangs_is_replaced(tmp_path, capfd):
    blows = {2: signal.SIGKILL, 4: signal.SIGSEGV, 6: signal.SIGSTOP}

    def strike(run, batches):
        if len(batches) in blows:
            os.kill(multiprocessing.active_children()[0].pid, blows[len(batches)])

    data, seen = RolloutData(ToyTask(), 1, asynchronous=False, job_timeout_s=3), Recorder(strike)
    hurt, unhurt = Reinforce(ToyPolicy(), lr=0.1), Reinforce(ToyPolicy(), lr=0.1)
    trainer(tmp_path, seen, max_steps=8).fit(hurt, data)
    trainer(tmp_path, max_steps=8).fit(unhurt, RolloutData(ToyTask(), workers=0))

    log = capfd.readouterr().err
    assert all(cause in log for cause in ("exit code -9", "exit code -11", "took over 3 s")), log
    assert data.summary()["workers_replaced"] == 3 and not data.summary()["set_aside"]
    assert hurt.policy.high.weight.equal(unhurt.policy.high.weight)  # no episode was lost
    assert not multiprocessing.active_children()


def test_workers_that_die_together_on_one_case_do_not_set_it_aside(tmp_path):
    task = ToyTask(size=1, blocked=0, release=str(tmp_path / "release"))
    data = RolloutData(task, 4, cases_per_batch=1)

    def strike():
        wait_until(lambda: len(multiprocessing.active_children()) == 4)
        for worker in multiprocessing.active_children():
            worker.kill()
        wait_until(lambda: data.summary()["workers_replaced"] == 4)
        (tmp_path / "release").touch()

    threading.Thread(target=strike, daemon=True).start()
    (run := trainer(tmp_path, max_steps=1)).fit(Reinforce(ToyPolicy()), data)
    assert run.global_step == 1 and not data.summary()["set_aside"]


def test_a_worker_that_hangs_as_it_starts_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_rl.parallel.supervisor._START_S", 3)
    task = ToyTask(hangs_at_start=True, release=str(tmp_path / "once"))
    data = RolloutData(task, 1, job_timeout_s=2)
    (run := trainer(tmp_path, max_steps=1)).fit(Reinforce(ToyPolicy()), data)
    assert run.global_step == 1 and data.summary()["workers_replaced"]
    assert not multiprocessing.active_children()


def test_an_error_in_training_step_ends_every_worker_and_keeps_the_checkpoint(tmp_path):
    living = []

    class Failing(Reinforce):
        def training_step(self, *args):
            if self.global_step == 2:
                wait_until(lambda: len(multiprocessing.active_children()) == 3)
                living.extend(psutil.Process(one.pid) for one in multiprocessing.active_children())
                raise ZeroDivisionError("the loss broke")
            return super().training_step(*args)

    callbacks = CheckpointBenchmark(every_steps=1), LastCheckpoint(every_s=1e-9)
    run = trainer(tmp_path, *callbacks, max_steps=9, enable_checkpointing=True)
    with pytest.raises(ZeroDivisionError, match="the loss broke"):
        run.fit(Failing(ToyPolicy()), RolloutData(ToyTask(), workers=2))
    assert len(living) == 3 and all(map(is_gone, living))  # two collectors and a scorer
    assert saved_step(tmp_path / "checkpoints/last.ckpt") == 2
    assert not list(tmp_path.glob("checkpoints/.*"))


def test_a_scorer_that_hangs_is_lost_and_the_next_is_sound():
    with closing(Processes(1)) as pool:
        hung, sound = pool.call(time.sleep, 9999, limit_s=0.5), pool.call(abs, -2)
        assert isinstance(hung.exception(), WorkerLost) and sound.result() == 2


def test_workers_draw_their_own_numbers_and_see_todays_environment(monkeypatch):
    draws = set()
    for value in "ab":
        monkeypatch.setenv("TODAY", value)
        with closing(Processes(1)) as pool:
            assert pool.call(os.getenv, "TODAY").result() == value
            draws.update(pool.call(draw).result())
    assert len(draws) == 4


def draw():
    return np.random.random(), torch.rand(1).item()


def test_a_case_that_keeps_killing_workers_is_set_aside_and_validation_shows_its_gap(
    tmp_path, capfd
):
    data, seen = RolloutData(ToyTask(exiting=3), 1), Recorder()
    callbacks = seen, CheckpointBenchmark(every_steps=5), LastCheckpoint()
    run = trainer(tmp_path, *callbacks, max_steps=10, enable_checkpointing=True)
    run.fit(Reinforce(ToyPolicy()), data)

    out, log = capfd.readouterr()
    assert run.global_step == 10 and log.count("train-3 is set aside") == 1
    assert data.summary()["set_aside"] == {"train-3": "one died on train-3 (exit code 7)"}
    assert set(seen.column("episodes", "measures", "case").tolist()) == set(range(8)) - {3}
    assert "a process died, hung or failed on 1 of its cases, such as validation-3" in out


@pytest.mark.slow
def test_the_run_stops_once_every_case_is_set_aside(tmp_path):
    with pytest.raises(WorkerError, match=r"keep failing.*train-0 \(exit code 7\)"):
        data = RolloutData(ToyTask(size=1, exiting=0), 1)
        trainer(tmp_path, max_steps=9).fit(Reinforce(ToyPolicy()), data)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("asynchronous", [pytest.param(False, marks=pytest.mark.slow), True])
def test_an_actor_that_exits_starts_a_new_episode_in_a_new_process(tmp_path, asynchronous):
    task = task_of("Steady", {"fault": "exit", "after": 42})
    data = Tapped(task, workers=1, asynchronous=asynchronous)
    assert train(tmp_path, learner(task), data, 30).global_step == 30
    counts = data.column("step_count")[:, 0].tolist()
    assert counts[:45] == [*range(41), 0, 1, 2, 3] and data.summary()["workers_replaced"] == 1


@pytest.mark.slow
def test_actors_that_never_finish_a_job_stop_the_run_with_their_cause(tmp_path):
    task = task_of("Steady", {"fault": "exit", "after": 2})
    with pytest.raises(WorkerError, match=r"keep failing.*exit code 7"):
        train(tmp_path, learner(task), Tapped(task, workers=1, asynchronous=True), 9)
    assert not multiprocessing.active_children()
