import pytest
import torch
from torch.testing import assert_close

from lit_rl.algorithms import HierarchicalReinforce, Reinforce
from lit_rl.data import RolloutData
from lit_rl.errors import InputError
from tests.toy import Recorder, ToyPolicy, ToyTask, trainer


def flat(**options):
    return Reinforce(ToyPolicy(), lr=0.1, **options)


def hierarchical(**options):
    return HierarchicalReinforce(ToyPolicy(), high_lr=0.1, low_lr=0.1, **options)


def data(**options):
    return RolloutData(ToyTask(**options), workers=0, batches_per_epoch=5)


def steps_taken(optimiser):
    return int(next(iter(optimiser.state.values()))["step"])


@pytest.mark.parametrize("baseline", ["leave_one_out", "moving_average", "critic"])
@pytest.mark.parametrize("make", [flat, hierarchical])
def test_both_levels_learn_the_known_answer(make, baseline, tmp_path):
    module = make(baseline=baseline)
    trainer(tmp_path, max_epochs=12).fit(module, data())
    assert module.policy.chance_of_right_answers().min() > 0.9


def test_an_entropy_bonus_holds_the_policy_at_the_softmax_of_its_rewards(tmp_path):
    module = flat(entropy_bonus=1.0, lr_half_life_batches=25)
    trainer(tmp_path, max_steps=80).fit(module, data())
    expected = torch.tensor(1.0).sigmoid().expand(4)  # the right answer is worth 1 more
    assert_close(module.policy.chance_of_right_answers(), expected, atol=0.06, rtol=0)


def test_each_level_keeps_its_own_rate_batch_size_and_frequency(tmp_path):
    options = {"high_every_batches": 2, "high_batch_size": 32, "low_batch_size": 4}
    module = HierarchicalReinforce(
        ToyPolicy(), high_lr=0.4, low_lr=0.1, lr_half_life_batches=1, **options
    )
    run = trainer(tmp_path, max_epochs=1)
    run.fit(module, data())

    high, low = run.optimizers
    assert (steps_taken(high), steps_taken(low)) == (2, 20)  # five batches of 16 episodes
    assert high.param_groups[0]["lr"] == pytest.approx(0.4 / 8)  # last stepped in batch 3
    assert low.param_groups[0]["lr"] == pytest.approx(0.1 / 16)


def test_max_steps_is_not_overshot_within_a_batch(tmp_path):
    run = trainer(tmp_path, max_steps=3)
    run.fit(hierarchical(low_batch_size=2), data())
    assert run.global_step == 3


def test_gradients_are_clipped(tmp_path):
    module = flat(max_grad_norm=1e-3)
    run = trainer(tmp_path, max_steps=1)
    run.fit(module, data())
    momentum = torch.cat([s["exp_avg"].flatten() for s in run.optimizers[0].state.values()])
    assert momentum.norm() == pytest.approx(0.1 * 1e-3, rel=1e-3)
    assert run.callback_metrics["train/grad_norm"] > 0.01


@pytest.mark.parametrize("make", [flat, hierarchical])
def test_skipped_cases_add_no_gradient(make, tmp_path):
    module, odd_are_dull = make(), data(dull=[1, 3, 5, 7])
    trainer(tmp_path, max_epochs=2).fit(module, odd_are_dull)
    assert module.policy.high.weight[:, 0].abs().min() > 0
    assert module.policy.high.weight[:, 1].abs().max() == 0
    assert odd_are_dull.summary()["skipped"] == {f"train-{n}": "dull" for n in (1, 3, 5, 7)}


@pytest.mark.parametrize(
    ("make", "stop_at", "end_at"),
    [
        (lambda: flat(baseline="moving_average", entropy_bonus=0.1), 3, 9),
        (lambda: hierarchical(high_every_batches=2, baseline="critic"), 4, 12),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(make, stop_at, end_at, tmp_path):
    def fit(steps, **options):
        torch.manual_seed(3)
        module, run = make(), trainer(tmp_path, max_steps=steps)
        run.fit(module, data(), **options)
        return module, run

    fit(stop_at)[1].save_checkpoint(tmp_path / "half.ckpt")
    resumed, _ = fit(end_at, ckpt_path=tmp_path / "half.ckpt")

    unbroken = fit(end_at)[0].state_dict()
    assert_close(resumed.state_dict(), unbroken, atol=0, rtol=0, equal_nan=True)


def test_a_gradient_that_is_not_finite_stops_before_the_weights_change(tmp_path):
    class Poison(Recorder):
        def on_train_batch_start(self, trainer, module, batch, index):
            batch["steps", "reward"][0] = torch.nan

    module = flat()
    with pytest.raises(InputError, match="NaN or infinite"):
        trainer(tmp_path, Poison(), max_steps=1).fit(module, data())
    assert module.policy.high.weight.isfinite().all()


def test_leave_one_out_refuses_single_samples(tmp_path):
    with pytest.raises(InputError, match=r"data\.samples"):
        trainer(tmp_path, max_steps=1).fit(flat(), RolloutData(ToyTask(), workers=0, samples=1))
