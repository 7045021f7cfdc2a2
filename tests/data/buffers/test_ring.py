"""The ring against a plain list of all that was ever written."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchrl.data import TensorDictReplayBuffer

from lit_rl.collectors.streams import VectorStream
from lit_rl.data import PrioritisedSampler
from lit_rl.data.buffers.placement import Placement
from lit_rl.data.buffers.storage import RingStorage
from lit_rl.data.samplers.uniform import UniformSampler
from lit_rl.utils.specs import Field
from tests.data import rings
from tests.data.rings import CPU, as_rows, report

ENVS, WORKERS = 2, 2


class Streams:
    """Each frame is filled with a number of its own, from which its row can be found again."""

    def __init__(self, seed, stack, rows, width=2, placement=CPU):
        self.rng, self.stack, self.rows, self.width = (
            np.random.default_rng(seed),
            stack,
            rows,
            width,
        )
        self.columns = [[] for _ in range(ENVS * WORKERS)]
        stream = VectorStream(ENVS, {"observation": Field((width,), "int64")}, stack)
        self.ring = RingStorage(stream, len(self.columns), rows, placement)

    def advance(self, worker, steps):
        own = range(worker * ENVS, (worker + 1) * ENVS)
        grid = [[self._step(column) for column in own] for _ in range(steps)]
        rows = {key: np.array([[row[key] for row in line] for line in grid]) for key in grid[0][0]}
        return own[0], as_rows(
            rows | {"observation": rows["frame"][..., None].repeat(self.width, -1)}
        )

    def _step(self, column):
        stream = self.columns[column]
        starts = not stream or stream[-1]["over"]
        end = "" if starts else self.rng.choice(["", "", "", "", "terminated", "cut", "life"])
        row = {
            "frame": (frame := 1 + len(stream) * len(self.columns) + column),
            "step_count": 0 if starts else stream[-1]["step_count"] + 1,
            "action": frame,
            "reward": float(frame % 1000 + 1),
            "terminated": end in ("terminated", "life"),
            "over": end in ("terminated", "cut"),
        }
        stream.append(row)
        return row

    def state(self, stream, time):
        frames = [
            stream[time - back]["frame"] if back <= stream[time]["step_count"] else 0
            for back in reversed(range(self.stack or 1))
        ]
        frames = [[frame] * self.width for frame in frames]
        return frames if self.stack else frames[0]

    def valid(self):
        """The transitions of which no frame has been overwritten, by their action."""
        return {
            row["action"]
            for stream in self.columns
            for time, row in enumerate(stream)
            if row["step_count"]
            and time - min(row["step_count"], self.stack or 1) >= len(stream) - self.rows
        }

    def check(self, batch, n_step, head_is_known=True):
        batch = {key: value.tolist() for key, value in batch.flatten_keys().items()}
        for at, action in enumerate(batch["action"]):
            time, column = divmod(action - 1, len(self.columns))
            stream, counted = self.columns[column], []
            for row in stream[time : time + (n_step if head_is_known else batch["steps"][at])]:
                counted.append(row)
                if row["terminated"] or row["over"]:
                    break
            assert stream[time]["step_count"] > 0 and batch["steps"][at] == len(counted)
            assert batch["observation"][at] == self.state(stream, time - 1)
            assert batch["next.observation"][at] == self.state(stream, time + len(counted) - 1)
            assert batch["next.terminated"][at] == counted[-1]["terminated"]
            padding = [0] * (n_step - len(counted))
            assert batch["next.reward"][at] == [row["reward"] for row in counted] + padding


def buffer_of(streams, sampler, n_step):
    streams.ring.n_step = n_step
    buffer = rings.buffer_of(streams.ring, sampler)
    assert isinstance(buffer, TensorDictReplayBuffer)
    return buffer


@settings(max_examples=150)
@given(
    seed=st.integers(0, 999),
    stack=st.sampled_from([None, 1, 2, 4]),
    rows=st.integers(7, 12),
    n_step=st.integers(1, 5),
    writes=st.lists(st.tuples(st.integers(0, WORKERS - 1), st.integers(1, 7)), max_size=12),
    sampler=st.sampled_from([UniformSampler, PrioritisedSampler]),
)
def test_exactly_the_valid_transitions_are_drawn(seed, stack, rows, n_step, writes, sampler):
    streams = Streams(seed, stack, rows)
    buffer = buffer_of(streams, sampler(), n_step)
    for worker, steps in [(seed % 2, 2), *writes]:
        buffer.write(*streams.advance(worker, steps))
        batch = buffer.sample(1000)
        assert len(batch) == 1000 and set(batch["action"].tolist()) == streams.valid()
        streams.check(batch[:60], n_step)


def test_uniform_draws_are_uniform_though_one_worker_is_far_behind():
    streams = Streams(0, 4, 20)
    buffer = buffer_of(streams, UniformSampler(), 1)
    for worker, steps in [(0, 4), (1, 20), (1, 13)]:
        buffer.write(*streams.advance(worker, steps))
    counts = buffer.sample(200_000)["action"].unique(return_counts=True)[1]
    assert counts.tolist() == pytest.approx(
        [200_000 / len(streams.valid())] * len(counts), rel=0.06
    )


@pytest.mark.parametrize("sampler", [UniformSampler, PrioritisedSampler])
def test_no_sample_is_torn_by_concurrent_writers(sampler):
    # Large frames, since torch lets other threads run while it copies them.
    streams, done = Streams(0, 4, 9, width=1024), threading.Event()
    buffer = buffer_of(streams, sampler(), 3)
    buffer.write(*streams.advance(0, 3))

    def write(worker):
        while not done.is_set():
            buffer.write(*streams.advance(worker, 3))

    writers = [threading.Thread(target=write, args=(worker,)) for worker in range(WORKERS)]
    for writer in writers:
        writer.start()
    try:
        for _ in range(100):
            streams.check(batch := buffer.sample(8), 3, head_is_known=False)
            report(buffer, batch, torch.rand(8))
    finally:
        done.set()
        for writer in writers:
            writer.join()
    assert min(map(len, streams.columns)) > 3 * streams.rows


@pytest.mark.parametrize("where", ["disk", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_other_storages_hold_the_same(tmp_path, where):
    device, folder = ("cpu", Path(tmp_path)) if where == "disk" else ("cuda", None)
    streams = Streams(0, 4, 9, placement=Placement(torch.device(device), folder))
    buffer = buffer_of(streams, UniformSampler(), 3)
    for turn in range(8):
        buffer.write(*streams.advance(turn % 2, 5))
    batch = buffer.sample(200)
    streams.check(batch, 3)
    assert batch.pop("index").is_cpu  # where the samplers read it
    assert {v.device.type for v in batch.values(True, True)} == {device}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sampler", [UniformSampler, PrioritisedSampler])
def test_a_batch_is_drawn_without_reading_from_the_buffers_device(sampler):
    # `meta` holds no values, so whatever would wait for a GPU fails on it.
    streams = Streams(0, 4, 9, placement=Placement(torch.device("meta")))
    buffer = buffer_of(streams, sampler(), 3)
    buffer.write(*streams.advance(0, 5))
    batch = buffer.sample(8)
    assert batch["next", "observation"].is_meta and streams.ring.contains(batch["index"]).all()
