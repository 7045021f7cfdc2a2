import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

from lit_rl.algorithms.baselines import Baseline
from lit_rl.algorithms.policy_gradient import leave_one_out, reinforce_loss, returns_to_go
from lit_rl.policies.base import Likelihood
from tests.toy import ToyPolicy


def test_loss_and_gradient_match_hand_computed_values():
    log_prob = torch.tensor([-1.0, -2.0, -0.5], requires_grad=True)
    advantage = torch.tensor([2.0, 2.0, -4.0], requires_grad=True)
    likelihood = Likelihood(log_prob, torch.tensor([1.0, 0.5, 0.5]), torch.ones(3, dtype=bool))

    loss = reinforce_loss(likelihood, advantage, episodes=2, entropy_bonus=0.1)
    loss.backward()

    # (-2 - 4 + 2 + 0.1 * 2) over 2 episodes, not over 3 steps.
    assert_close(loss, torch.tensor(1.9))
    assert_close(log_prob.grad, torch.tensor([-1.0, -1.0, 2.0]))
    assert advantage.grad is None


def test_an_advantage_that_would_broadcast_is_refused():
    zeros = torch.zeros(3)
    with pytest.raises(ValueError, match="shape"):
        reinforce_loss(Likelihood(zeros, zeros, zeros), zeros[:, None], 1, 0)


def test_leave_one_out_uses_only_the_others_of_the_same_group():
    returns, group = torch.tensor([1.0, 2.0, 6.0, 100.0, 300.0]), torch.tensor([0, 0, 0, 1, 1])
    assert_close(leave_one_out(returns, group), torch.tensor([4.0, 3.5, 1.5, 300.0, 100.0]))


def test_returns_to_go_stop_at_the_end_of_their_episode():
    reward, episode = torch.tensor([1.0, 2.0, 4.0, 10.0, 20.0]), torch.tensor([0, 0, 0, 1, 1])
    assert_close(returns_to_go(reward, episode, 2), torch.tensor([7.0, 6.0, 4.0, 30.0, 20.0]))


def batch_of(rewards, trains):
    count, trains = len(rewards), torch.tensor(trains)
    steps = {"reward": rewards, "episode": torch.arange(count), "parity": torch.ones(count, 2)}
    return TensorDict(
        steps=TensorDict(steps, [count]), episodes=TensorDict({"trains": trains}, [count])
    )


def test_the_moving_average_starts_at_the_first_mean_and_ignores_skipped_episodes():
    baseline, policy = Baseline("moving_average", 0.9, 2), ToyPolicy()

    first = baseline.advantages(batch_of([1.0, 3.0, 99.0], [True, True, False]), policy)
    second = baseline.advantages(batch_of([12.0], [True]), policy)

    assert_close(first[:2], torch.tensor([-1.0, 1.0]))
    assert_close(second, torch.tensor([10.0]))  # against the average before this batch
    assert_close(baseline.average, torch.tensor(3.0))


def test_an_environments_credit_is_added_to_the_advantage():
    batch = batch_of([1.0, 3.0], [True, True]).set(("steps", "credit"), torch.tensor([0.5, -4.0]))
    advantages = Baseline("moving_average", 0.9, 2).advantages(batch, ToyPolicy())
    assert_close(advantages, torch.tensor([-0.5, -3.0]))


def test_the_critic_loss_is_the_squared_error_of_the_wanted_steps():
    baseline, batch = Baseline("critic", 0.9, 2), batch_of([1.0, 3.0, 99.0], [True, True, False])
    loss = baseline.loss(batch, ToyPolicy(), batch["episodes", "trains"])
    assert_close(loss, torch.tensor(5.0))  # it starts by predicting zero
