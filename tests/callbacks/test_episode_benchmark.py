import threading
import time

import pytest
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_rl.callbacks import CheckpointBenchmark, LastCheckpoint, StopOnReward
from tests.tasks.gym.envs import Tapped, learner, task_of, train
from tests.toy import Recorder


class Overtaken(CheckpointBenchmark):
    """Holds the first checkpoint's result back until the second's is in."""

    def __init__(self):
        super().__init__(every_steps=5, at_once=2)
        self.second_is_in, self.arrivals = threading.Event(), []

    def _score(self, data, policy, taken, rivals):
        score = super()._score(data, policy, taken, rivals)
        if taken.step == 5:
            assert self.second_is_in.wait(120)
        self.arrivals.append(taken.step)
        self.second_is_in.set()
        return score


def test_points_are_logged_where_their_weights_were_taken(tmp_path):
    task, benchmark, moments = task_of("Corridor", validation_cases=6), Overtaken(), []
    data = Tapped(task)
    clock = Recorder(lambda *_: moments.append((data.frames, time.time())))
    logger = TensorBoardLogger(tmp_path, "", "")
    train(tmp_path, learner(task), data, 12, clock, benchmark, LastCheckpoint(), logger=logger)
    logger.experiment.flush()
    points = EventAccumulator(str(tmp_path)).Reload().Scalars("validation/return")
    assert benchmark.arrivals == [10, 5, 12] and len(points) == 3
    for point, step in zip(points, (5, 10), strict=False):
        (frames, ended), (_, next_ended) = moments[step - 1 : step + 1]
        assert point.step == frames and ended <= point.wall_time <= next_ended


@pytest.mark.parametrize(("threshold", "last_step"), [(3.0, 8), (3.5, 12)])
def test_a_streak_at_the_threshold_stops_training_across_a_resume(tmp_path, threshold, last_step):
    task = task_of("Steady", max_episode_steps=3, validation_cases=6)
    for steps, path in [(5, None), (12, tmp_path / "checkpoints/last.ckpt")]:
        benchmark = CheckpointBenchmark(every_steps=2)
        wait = Recorder(lambda *_, it=benchmark: [future.result() for future in it._running])
        callbacks = wait, benchmark, StopOnReward(threshold, times=3), LastCheckpoint()
        fitting = train(tmp_path, learner(task), Tapped(task), steps, *callbacks, ckpt_path=path)
    # Steps 2, 4 and 7 are scored in time, each one step after it was taken.
    assert fitting.global_step == last_step
