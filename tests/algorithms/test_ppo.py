import math

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import ProbabilisticTensorDictModule as Sampling
from tensordict.nn import ProbabilisticTensorDictSequential, TensorDictModule
from torch import tensor as T
from torch.distributions import Categorical, Independent, Normal
from torch.testing import assert_close
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value.functional import generalized_advantage_estimate

from lit_rl.algorithms import PPO
from lit_rl.algorithms.proximal import clipped_objective, discounted_so_far, generalised_advantages
from lit_rl.callbacks import LastCheckpoint
from lit_rl.data import RolloutData
from lit_rl.errors import InputError
from lit_rl.networks.action_heads import FactoredHead, GaussianHead
from lit_rl.policies.actor_critic import ActorCritic
from lit_rl.tasks.gym import Agent, Gym
from tests.tasks.gym.envs import ACTIONS, task_of
from tests.toy import Recorder, trainer


def fit(folder, task, steps, *callbacks, model=None, data=None, ckpt_path=None, **network):
    options = {"lr": 0.01, "epochs": 3, "minibatches": 2} | (model or {})
    module = PPO(ActorCritic(task.spaces(), widths=(16,), **network), **options)
    datamodule = RolloutData(task, **{"workers": 0, "steps_per_job": 8} | (data or {}))
    run = trainer(folder, LastCheckpoint(), *callbacks, max_steps=steps, enable_checkpointing=True)
    run.fit(module, datamodule, ckpt_path=ckpt_path)
    return module, datamodule, run


def test_a_truncation_bootstraps_and_a_termination_does_not():
    flags = T([[False, False], [False, True], [False, False]])
    advantage = generalised_advantages(
        reward=T([[1.0, 1], [2, 2], [4, 4]]),
        value=torch.ones(3, 2),
        next_value=T([[1.0, 1], [10, 10], [6, 6]]),
        terminated=flags,
        done=T([[False, False], [True, True], [False, False]]),
        gamma=0.5,
        gae_lambda=0.5,
    )
    # Errors: 0.5; 6 if truncated and 1 if terminated; 6. Only the first step looks further.
    assert_close(advantage, T([[0.5 + 6 / 4, 0.5 + 1 / 4], [6, 1], [6, 6]]))


def test_advantages_equal_torchrls():
    reward, value, next_value = torch.randn(3, 30, 4)
    terminated = torch.rand(30, 4) < 0.1
    done = terminated | (torch.rand(30, 4) < 0.1)
    columns = (one.T[..., None] for one in (value, next_value, reward, done, terminated))
    expected = generalized_advantage_estimate(0.9, 0.8, *columns)[0][..., 0].T
    ours = generalised_advantages(reward, value, next_value, terminated, done, 0.9, 0.8)
    assert_close(ours, expected)


def test_discounted_sums_go_on_from_the_last_batch_and_begin_anew_at_a_reset():
    sums = discounted_so_far(T([[1.0], [0], [3]]), T([[False], [True], [False]]), 0.5, T([8.0]))
    assert sums.tolist() == [[5], [0], [3]]


def test_the_clip_stops_a_gain_and_never_a_loss():
    log_prob = T([2, 2, 0.5, 0.5]).log().requires_grad_()
    result = clipped_objective(log_prob, torch.zeros(4), T([1.0, -1, 1, -1]), 0.2)
    result.loss.backward()
    assert_close(result.loss, T(-(1.2 - 2 + 0.5 - 0.8) / 4))
    assert_close(log_prob.grad, T([0, 2, -0.5, 0]) / 4)
    assert_close(result.kl, T((1 - math.log(2) - 0.5 + math.log(2)) / 2))
    assert result.share == 1


def test_the_loss_equals_torchrls():
    logits, action = torch.randn(50, 3), torch.randint(3, (50,))
    old, advantage, distribution = -torch.rand(50) * 2, torch.randn(50), Categorical(logits=logits)
    actor = ProbabilisticTensorDictSequential(
        TensorDictModule(lambda x: x, ["observation"], ["logits"]),
        Sampling(["logits"], ["action"], distribution_class=Categorical, return_log_prob=True),
    )
    critic = TensorDictModule(torch.nn.Linear(3, 1), ["observation"], ["state_value"])
    batch = {"observation": logits, "action": action, "action_log_prob": old}
    batch |= {"advantage": advantage[:, None], "value_target": torch.zeros(50, 1)}
    theirs = ClipPPOLoss(actor, critic, clip_epsilon=0.2)(TensorDict(batch, [50]))
    ours = clipped_objective(distribution.log_prob(action), old, advantage, 0.2)
    assert_close(ours.loss, theirs["loss_objective"])


def test_heads_equal_torchs_distributions():
    features, factored, gaussian = (
        torch.randn(5, 4),
        FactoredHead(4, [2, 3]),
        GaussianHead(4, 2, 0.3),
    )
    torch.nn.init.normal_(factored.linear.weight)
    log_probs, mean = factored(features, None), gaussian(features, None)
    parts = [Categorical(logits=part) for part in factored.linear(features).split([2, 3], 1)]
    choice, action = factored.sample(log_probs), gaussian.sample(mean)
    expected = parts[0].log_prob(choice[:, 0]) + parts[1].log_prob(choice[:, 1])
    assert_close(factored.log_prob(log_probs, choice), expected)
    assert_close(factored.entropy(log_probs), parts[0].entropy() + parts[1].entropy())
    normal = Independent(Normal(mean, 0.3), 1)
    assert_close(gaussian.log_prob(mean, action), normal.log_prob(action))
    assert_close(gaussian.entropy(mean), normal.entropy())
    drawn = factored.sample(log_probs[:1].expand(20_000, -1, -1))[:, 1].bincount() / 20_000
    assert_close(drawn, parts[1].probs[0], atol=0.02, rtol=0)


@pytest.mark.parametrize("actions", ACTIONS)
def test_it_learns_each_kind_of_action(actions, tmp_path):
    task = task_of("Aim", {"actions": actions}, envs_per_worker=32)
    fit(tmp_path, task, 150, model={"lr": 0.02})
    agent, env = Agent.load(tmp_path), task._recipe.single()
    for seed in range(6):
        assert env.step(agent.act(env.reset(seed=seed)[0]))[1] > -0.15


def test_it_takes_only_legal_actions_and_learns_the_best(tmp_path):
    fit(tmp_path, task_of("Masked", envs_per_worker=16), 90)
    masks = [[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1]]
    observations = [{"action_mask": mask, "view": 2} for mask in masks]
    assert Agent.load(tmp_path).act_batch(observations).tolist() == [1, 2, 3]


def test_it_explores_evenly_until_a_first_reward(tmp_path):
    nothing = {"gymnasium.wrappers.ClipReward": {"min_reward": 0, "max_reward": 0}}
    recorder = Recorder()
    fit(tmp_path, Gym("CartPole-v1", wrappers=[nothing]), 60, recorder)
    log_prob = recorder.batches[-1]["action_log_prob"][recorder.batches[-1]["valid"]]
    assert_close(log_prob.exp(), torch.full_like(log_prob, 0.5), atol=0.03, rtol=0)


@pytest.mark.parametrize(("ends", "expected"), [(False, 2), (True, 1)])
def test_the_critic_looks_past_a_time_limit_and_not_past_an_end(ends, expected, tmp_path):
    task = task_of("Steady", {"ends": ends}, max_episode_steps=1)
    model = {"gamma": 0.5, "normalise_rewards": False, "lr": 0.03}
    policy = fit(tmp_path, task, 150, model=model)[0].policy
    value = policy.value(policy.inputs({"observation": torch.zeros(1, 1)}))
    assert value.item() == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_is_what_the_policy_saw_and_did(workers, tmp_path):
    def compare(run, batches):
        steps, policy = batches[-1].reshape(-1), run.lightning_module.policy
        rating = policy.rate(policy.inputs(steps), steps["action"])
        assert_close(rating.log_prob, steps["action_log_prob"], atol=1e-4, rtol=0)
        assert_close(rating.value, steps["state_value"], atol=1e-4, rtol=0)

    task, seen = Gym("CartPole-v1", envs_per_worker=3), Recorder(compare)
    data = {"workers": workers, "asynchronous": False, "steps_per_job": 20}
    options = {"model": {"lr": 1e-12}, "data": data, "normalise_observations": False}
    _, datamodule, _ = fit(tmp_path, task, 18, seen, **options)
    whole = torch.cat(seen.batches)
    assert whole.shape == (60, 3 * max(workers, 1)) and whole["next", "terminated"].any()
    assert (whole["valid"][1:] == ~(whole["next", "terminated"] & whole["valid"])[:-1]).all()
    goes_on = whole["valid"][:-1]
    assert whole["next", "observation"][:-1][goes_on].equal(whole["observation"][1:][goes_on])
    assert datamodule.summary()["frames"] == whole["valid"].sum()


def test_a_large_kl_ends_the_passes_and_minibatches_need_not_divide_a_batch(tmp_path):
    task, steps = Gym("CartPole-v1", envs_per_worker=4), []
    for target_kl in (None, 1e-9):
        model, data = {"target_kl": target_kl, "minibatches": 5}, {"max_frames": 1}
        steps.append(fit(tmp_path, task, -1, model=model, data=data)[2].global_step)
    assert steps == [15, 5]
    message = r"a batch has 32 frames, and the model needs 34.*lower model\.minibatches"
    with pytest.raises(InputError, match=message):
        fit(tmp_path, task, 1, model={"minibatches": 17})


def test_a_batch_of_nothing_but_resets_is_passed_over(tmp_path):
    task = task_of("Steady", {"ends": True})
    module, _, run = fit(tmp_path, task, 12, data={"steps_per_job": 1})
    assert run.global_step == 12 and module.policy.normalisers[0].count == 2 * 4


def test_double_precision_is_refused(tmp_path):
    task = Gym("CartPole-v1")
    with pytest.raises(InputError, match="cannot use 64-true"):
        trainer(tmp_path, max_steps=1, precision="64-true").fit(
            PPO(ActorCritic(task.spaces())), RolloutData(task, workers=0)
        )


def test_a_resume_keeps_the_normalisers_the_frames_and_the_schedule(tmp_path):
    task, model = Gym("Pendulum-v1", envs_per_worker=4), {"final_lr": 0, "decay_frames": 320}
    fit(tmp_path, task, 12, model=model)
    data, path = {"workers": 1, "asynchronous": True}, tmp_path / "checkpoints/last.ckpt"
    module, datamodule, run = fit(tmp_path, task, 17, model=model, data=data, ckpt_path=path)
    assert run.global_step == 17 and datamodule.summary()["frames"] == 96
    assert module.policy.normalisers[0].count == module.policy.return_normaliser.count == 96
    assert run.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.01 * (1 - 96 / 320))
