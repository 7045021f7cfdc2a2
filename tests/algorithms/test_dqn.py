import copy

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Categorical
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss

from lit_rl.algorithms import DQN
from lit_rl.algorithms.temporal_difference import td_loss, td_targets
from lit_rl.callbacks import EpsilonDecay
from lit_rl.data import ClusterSampler, PrioritisedSampler
from lit_rl.errors import InputError
from lit_rl.networks.encoders import Encoder
from lit_rl.policies.base import ValuePolicy
from lit_rl.policies.q_network import QNetwork, dueling_values
from tests.tasks.gym.envs import Tapped, learner, task_of, train
from tests.toy import trainer

T = torch.tensor
VECTOR = {"kind": "vector", "shape": [3], "dtype": "float32", "centre": [0.0], "scale": [1.0]}
AT_RANDOM = {"start": 1.0, "end": 1.0}


def test_targets_match_hand_computed_values():
    online = T([[0.0, 1, 9], [5, 1, 0], [5, 1, 0], [0, 0, 0]])
    lagging = T([[99.0, 16, 99], [-8, 99, 99], [99, 99, 99], [99, 99, 99]])
    model = DQN(Scorer(), gamma=0.5)
    model.target = Scorer("lagging")
    after = {
        "candidates": online,
        "lagging": lagging,
        "action_mask": T([[1, 1, 0], [1, 1, 1], [1, 1, 1], [0, 0, 0]]).bool(),
        "reward": T([[1.0, 2, 4], [1, 2, 0], [1, 2, 0], [-3, 0, 0]]),
        "terminated": T([False, False, True, True]),
    }
    targets = model._targets(TensorDict(steps=T([3, 2, 2, 1]), next=after, batch_size=[4]))
    assert targets.tolist() == [1 + 1 + 1 + 16 / 8, 1 + 1 - 8 / 4, 1 + 1, -3]


def test_a_flag_that_would_broadcast_is_refused():
    with pytest.raises(ValueError, match="shape"):
        td_targets(torch.ones(2, 1), T([1, 1]), T([[True], [False]]), torch.ones(2), 1)


@pytest.mark.parametrize(
    ("name", "weight", "expected"),
    [("huber", None, 2.625 / 2), ("squared", None, 9.25 / 2), ("huber", T([1, 0.1]), 0.375 / 2)],
)
def test_losses_match_hand_computed_values(name, weight, expected):
    assert td_loss(T([0.5, -1]), T([0.0, 2]), name, weight).item() == pytest.approx(expected)


def test_dueling_centres_on_the_legal_actions():
    value, advantage = T([[10.0]]), T([[1.0, 3, 8]])
    assert dueling_values(value, advantage, None).tolist() == [[7, 9, 14]]
    assert dueling_values(value, advantage, T([[True, True, False]]))[0, :2].tolist() == [9, 11]


def test_motion_gain_shows_the_first_layer_the_changes_between_frames():
    part = {"kind": "image", "shape": [3, 8, 8], "channels_last": False}
    encoder = Encoder({"x": part}, (), [(2, 4, 2)], False, 4.0)
    frames = torch.randint(256, (5, 3, 8, 8), dtype=torch.uint8)
    seen = torch.cat([4 * frames.float().diff(dim=1), frames[:, -1:]], 1) / 255
    expected = encoder.parts[0].layers[0](seen).relu().permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(encoder({"x": frames}), expected)


class Bare(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = copy.deepcopy(policy)

    def forward(self, observation):
        return self.policy.values({"observation": observation})


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(("ours", "theirs"), [("huber", "smooth_l1"), ("squared", "l2")])
def test_loss_and_gradients_equal_torchrls(double, ours, theirs):
    network = QNetwork({"observations": {"observation": VECTOR}, "actions": 4}, dueling=True)
    model = DQN(network, gamma=0.9, double=double, loss=ours)
    actor = QValueActor(Bare(network), spec=Categorical(4), action_space="categorical")
    peer = DQNLoss(actor, loss_function=theirs, double_dqn=double, action_space="categorical")
    peer.make_value_estimator(gamma=0.9)
    with torch.no_grad():  # the online networks move on alike, and leave their targets behind
        for mine, other in zip(network.parameters(), actor.parameters(), strict=True):
            other.copy_(mine.add_(0.3 * torch.randn_like(mine)))
    terminated, truncated = torch.rand(2, 64) < 0.3
    after = {"observation": torch.randn(64, 3), "reward": torch.randn(64, 1)}
    batch = TensorDict(
        observation=torch.randn(64, 3),
        action=torch.randint(4, (64,)),
        steps=torch.ones(64, dtype=torch.long),
        next=after | {"terminated": terminated},
        batch_size=[64],
    )
    flags = {"terminated": terminated[:, None], "done": (terminated | truncated)[:, None]}
    expected = peer(batch.exclude("steps").clone().update({"next": flags}))["loss"]
    loss, _ = model.loss(batch)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        torch.autograd.grad(loss, list(network.parameters())),
        torch.autograd.grad(expected, list(actor.parameters())),
    )


class Scorer(ValuePolicy):
    """Scores each of a padded set of candidates."""

    def __init__(self, key="candidates"):
        super().__init__()
        self.key = key

    def features(self, state):
        return state[self.key]

    def values(self, state):
        return state[self.key]


def test_padding_that_outscores_every_negative_cost_is_never_chosen():
    state = {"candidates": T([[-9.0, -4, 0]]), "action_mask": T([[True, True, False]])}
    after = state | {"reward": T([[-1.0]]), "terminated": T([False])}
    batch = TensorDict(state | {"action": T([0]), "steps": T([1]), "next": after}, [1])
    loss, _ = DQN(Scorer(), gamma=1, loss="squared").loss(batch)
    assert loss == (-9 - (-1 - 4)) ** 2 and batch["td_error"] == -4
    assert Scorer()(batch)["action"] == 1


def values_of(model, observation):
    return model.policy.values(TensorDict(observation=observation, batch_size=[len(observation)]))


@pytest.mark.parametrize(
    ("network", "options", "sampler"),
    [
        ({}, {"double": False, "loss": "squared"}, None),
        ({"dueling": True}, {}, None),
        ({}, {}, PrioritisedSampler()),
        ({}, {}, ClusterSampler(pool=64)),
    ],
)
def test_it_learns_the_true_values(tmp_path, network, options, sampler):
    task = task_of("Corridor")
    model = learner(task, network, gamma=0.5, lr=0.01, **options)
    train(tmp_path, model, Tapped(task, sampler=sampler), 300, EpsilonDecay(**AT_RANDOM))
    expected = T([[0, 0.25], [0, 0.5], [0, 1]])
    torch.testing.assert_close(values_of(model, torch.arange(3)), expected, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("ends", "options", "expected"),
    [
        (False, {}, 2),  # 1 + 1/2 + 1/4 + ..., though every episode is cut off after two steps
        (False, {"n_step": 3}, 2),
        (True, {"n_step": 3}, 1),
        (False, {}, 2),
    ],
)
def test_a_truncation_bootstraps_and_a_termination_does_not(tmp_path, ends, options, expected):
    task = task_of("Steady", {"ends": ends}, max_episode_steps=2)
    model = learner(task, gamma=0.5, lr=0.01, **options)
    train(tmp_path, model, Tapped(task), 200, EpsilonDecay(**AT_RANDOM))
    assert values_of(model, torch.zeros(1, 1))[0].tolist() == pytest.approx([expected] * 2, abs=0.1)


def test_gradients_are_clipped_and_the_rate_falls_by_frames(tmp_path):
    task = task_of("Steady", {"reward": 100.0})
    model = learner(task, max_grad_norm=0.01, lr=0.01, final_lr=0.0, lr_decay_frames=1000)
    fitting = train(tmp_path, model, data := Tapped(task), 5)
    gradient = torch.cat([p.grad.ravel() for p in model.policy.parameters()])
    assert gradient.norm().item() == pytest.approx(0.01, rel=1e-3)
    rate = fitting.optimizers[0].param_groups[0]["lr"]
    assert data.frames > 64 and rate == pytest.approx(0.01 * (1 - data.frames / 1000))


def test_it_refuses_to_train_towards_a_target_that_never_moves(tmp_path):
    task = task_of("Steady")
    with pytest.raises(InputError, match="TargetSync"):
        trainer(tmp_path, max_steps=1).fit(learner(task), datamodule=Tapped(task))
