import math

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

from lit_rl.algorithms import AlphaZero
from lit_rl.algorithms.search_targets import masked_kl, rmse, value_targets
from lit_rl.callbacks import LastCheckpoint
from lit_rl.data import ReplayData, WindowSampler
from lit_rl.search.simulator import Symmetries
from tests.search.nim import Nim, NimTask, heaps, nim_policy
from tests.toy import Recorder, trainer


def self_play(**options):
    options = {"batch_size": 64, "warmup_frames": 0, "sampler": WindowSampler()} | options
    return ReplayData(NimTask(), **options)


def test_an_illegal_logit_takes_no_probability_and_gets_no_gradient():
    logits = torch.tensor([[0.0, math.log(3), 50.0], [7.0, 7.0, 7.0]], requires_grad=True)
    target = torch.tensor([[0.5, 0.5, 0.0], [0.0, 1.0, 0.0]])
    kl = masked_kl(logits, target, torch.tensor([[True, True, False], [False, True, False]]))
    kl.sum().backward()

    # Row 0: the policy is (1/4, 3/4). A zeroed logit would make it (1/5, 3/5, 1/5).
    assert_close(kl, torch.tensor([0.5 * math.log(2) + 0.5 * math.log(2 / 3), 0.0]))
    assert_close(logits.grad, torch.tensor([[-0.25, 0.25, 0.0], [0.0, 0.0, 0.0]]))


def test_the_loss_is_the_divergence_plus_a_weight_times_the_rmse():
    batch = {
        "observation": torch.from_numpy(Nim().observe(heaps([2, 9]))),
        "action_mask": torch.from_numpy(Nim().legal(heaps([2, 9]))),
        "search_policy": torch.tensor([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]),
        "value_target": torch.tensor([1.0, -7.0]),
    }
    loss = AlphaZero(nim_policy()).losses(batch)["loss"]  # it starts uniform, with values of 0
    assert loss.item() == pytest.approx((math.log(2) + math.log(3)) / 2 + 0.03 * 5)


def test_a_perfect_value_has_a_finite_gradient():
    value = torch.ones(3, requires_grad=True)
    rmse(value, torch.ones(3)).backward()
    assert not value.grad.any()


@pytest.mark.parametrize(
    ("trace", "expected"),
    [(0, [5, 8, -2, 0, 1, 0]), (1, [13, 6, 4, 0, 3, 0]), (0.5, [10.25, 8.5, 1, 0, 2, 0])],
)
def test_value_targets_carry_the_sign_of_the_team_to_move(trace, expected):
    # Team 1 moves twice running, the second time exploring at an expected cost of 10. Team 0 then
    # wins 4. A second game follows. With a trace of 1: 4; 8 + (0 - 4 + 2) = 6; 5 + (7 + 6 - 5).
    targets = value_targets(
        best_value=np.array([5, 8, -2, 0, 1, 0]),
        action_value=np.array([5, -2, -2, 0, 1, 0]),
        to_play=np.array([1, 1, 0, 1, 0, 1]),
        reward=np.array([0, 7, 0, 4, 0, 3]),
        terminated=np.array([0, 0, 0, 1, 0, 1], bool),
        trace=trace,
    )
    assert targets.tolist() == expected


@pytest.mark.parametrize("search", [{"simulations_per_move": 1}, {"simulations": 4}], ids=str)
def test_self_play_learns_the_known_solution(search, tmp_path):
    module = AlphaZero(nim_policy(**search), lr=0.01, value_weight=1)
    trainer(tmp_path, max_steps=250).fit(module, self_play())

    stones = np.arange(2, 16)
    logits, value, _ = module.policy.predict(torch.from_numpy(Nim().observe(heaps(stones))))
    wins = stones % 4 > 0
    assert (value.detach().numpy() * np.where(wins, 1, -1)).min() > 0.5
    assert (logits.argmax(1).numpy() + 1 == stones % 4)[wins].all()


def test_a_resumed_run_goes_on_with_its_counters_and_takes_a_new_rate(tmp_path):
    first, data = AlphaZero(nim_policy()), self_play()
    trainer(tmp_path, LastCheckpoint(), max_steps=10, enable_checkpointing=True).fit(first, data)
    again, more, seen = AlphaZero(nim_policy(), lr=1e-9), self_play(), Recorder()
    run = trainer(tmp_path, seen, max_steps=11)
    run.fit(again, more, ckpt_path=tmp_path / "checkpoints/last.ckpt")

    assert len(seen.batches) == 1 and more.frames > data.frames
    assert next(iter(run.optimizers[0].state.values()))["step"] == 11
    assert_close(again.state_dict(), first.state_dict())


def test_each_row_is_trained_on_under_the_next_symmetry():
    module = AlphaZero(nim_policy())
    mirror = np.stack([np.arange(16), np.arange(16)[::-1]])
    module.policy.game.symmetries = Symmetries(mirror, np.array([[0, 1, 2], [1, 2, 0]]))
    batch = TensorDict(
        observation=torch.from_numpy(Nim().observe(heaps([2, 2, 2]))),
        action_mask=torch.from_numpy(Nim().legal(heaps([2, 2, 2]))),
        search_policy=torch.tensor([[0.25, 0.75, 0.0]] * 3),
        batch_size=[3],
    )
    module._orders = module._symmetry_orders()
    batch = module._augmented(batch)
    assert batch["observation"].nonzero()[:, 1].tolist() == [2, 13, 2]
    assert batch["search_policy"][:2].tolist() == [[0.25, 0.75, 0], [0.75, 0, 0.25]]
    assert torch.equal(batch["action_mask"], batch["search_policy"] > 0)


def test_with_no_frames_given_the_rate_falls_over_the_runs_steps(tmp_path):
    run = trainer(tmp_path, max_steps=4)
    run.fit(AlphaZero(nim_policy(), lr=0.4, final_lr=0, lr_decay_frames=None), self_play())
    assert run.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.1)
