"""Small replay buffers that tests fill by hand."""

import numpy as np
import torch
from tensordict import TensorDict

from lit_rl.collectors.streams import VectorStream
from lit_rl.data.buffers.placement import Placement
from lit_rl.data.buffers.replay_buffer import ReplayBuffer
from lit_rl.data.buffers.storage import RingStorage
from lit_rl.data.samplers.uniform import Context
from lit_rl.utils.specs import Field

CPU = Placement(torch.device("cpu"))


def one_column(key, dtype, rows):
    return RingStorage(VectorStream(1, {key: Field((), dtype)}), 1, rows, CPU)


def buffer_of(storage, sampler, **context):
    return ReplayBuffer(storage, sampler, Context(np.random.default_rng(0), **context))


def as_rows(arrays):
    rows = TensorDict(arrays, arrays["step_count"].shape)
    return rows.update({"reward": rows["reward"].float(), "terminated": rows["terminated"].bool()})


def report(buffer, batch, errors):
    buffer.update_tensordict_priority(batch.set("td_error", errors))
