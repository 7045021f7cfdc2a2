import multiprocessing
from collections import Counter

import numpy as np
import psutil
import pytest
import torch

from lit_rl.algorithms import AlphaZero
from lit_rl.data import ReplayData, WindowSampler
from lit_rl.errors import InputError
from tests.data.rings import as_rows, buffer_of, one_column
from tests.search.nim import NimTask, nim_policy
from tests.toy import trainer


def generation(number):
    """Two games of three moves. A position is named by its generation and its row."""
    counts = np.tile(np.arange(4), 2)[:, None]
    rows = {"name": 10 * number + np.arange(8)[:, None], "step_count": counts}
    return rows | {"action": counts, "reward": 0.0 * counts, "terminated": counts == 3}


@pytest.mark.parametrize("room", [24, 100])
def test_a_position_is_dealt_once_a_pass_until_the_window_leaves_it(room):
    buffer = buffer_of(one_column("name", "int64", room), WindowSampler())
    uses = Counter()
    for number in range(9):
        buffer.write(0, as_rows(generation(number)))
        first, *later = (buffer.sample(6) for _ in range(3))
        names = torch.cat([batch["name"] for batch in (first, *later)]).tolist()
        assert {name // 10 for name in names} == set(range(max(number - 2, 0), number + 1))
        assert (first["fresh", "name"] // 10 == number).all()
        assert not any("fresh" in batch for batch in later)
        uses.update(names)
    settled = {name: count for name, count in uses.items() if 20 <= name < 70}
    assert settled == {10 * number + row: 3 for number in range(2, 7) for row in (0, 1, 2, 4, 5, 6)}


def test_a_stalled_worker_is_replaced_and_training_goes_on(tmp_path, capsys):
    model, options = AlphaZero(nim_policy()), {"batch_size": 64, "warmup_frames": 0}
    data = ReplayData(NimTask(), sampler=WindowSampler(), **options)
    trainer(tmp_path, max_steps=1).fit(model, data)  # so that no worker has to compile

    task = NimTask(stalls_once=tmp_path / "pid")
    data = ReplayData(
        task, 1, asynchronous=True, sampler=WindowSampler(), job_timeout_s=4, **options
    )
    (run := trainer(tmp_path, max_steps=60)).fit(model, data)
    assert run.global_step == 60 and "is being replaced" in capsys.readouterr().err
    assert data.summary()["samples_per_frame"] == pytest.approx(3, rel=0.4)
    assert not psutil.pid_exists(int(task.stalls_once.read_text()))
    assert not multiprocessing.active_children()


def test_self_play_needs_its_sampler():
    with pytest.raises(InputError, match="needs a WindowSampler"):
        ReplayData(NimTask()).check(AlphaZero(nim_policy()), torch.device("cpu"))
