import numpy as np
import pytest
import torch
from tensordict import TensorDict

from lit_rl.algorithms import DQN
from lit_rl.tasks.joinorder.films.queries import generate
from lit_rl.tasks.joinorder.planning.forest import state_fields
from lit_rl.tasks.joinorder.planning.search import at_random, search
from lit_rl.tasks.joinorder.policy.incremental import Scorer
from tests.tasks.joinorder.shop import start_of, vetted

QUERIES = dict(generate(0))


def batch_of(forests):
    fields, batch = state_fields(14, "rewrite"), {}
    for key, (shape, dtype) in fields.items():
        dtype = "float32" if dtype == "float16" else dtype
        batch[key] = np.full((len(forests), *shape), -1 if key == "links" else 0, dtype)
        for number, forest in enumerate(forests):
            array = forest.state(timed=True)[key]
            batch[key][(number, *map(slice, array.shape))] = array
    return TensorDict(batch, [len(forests)])


@torch.no_grad()
def test_a_state_scores_the_same_alone_in_a_batch_and_in_the_search(films, policy):
    forests, rewards = [], []
    for name in ("01a", "11a"):
        forest = start_of(vetted(films, QUERIES[name]))
        found = search(Scorer(policy), forest, beam=1)
        while not forest.is_complete:
            forests.append(forest)
            action = policy(batch_of([forest]))["action"]
            rewards.append(policy.value_of(batch_of([forest]), action).reward.item())
            forest = forest.after(int(action))
        assert found.forest.moves == forest.moves
        assert found.rewards == pytest.approx(rewards[-len(forest.moves) :], abs=1e-4)
    alone = torch.cat([policy.values(batch_of([forest])) for forest in forests])
    torch.testing.assert_close(policy.values(batch_of(forests)), alone, atol=1e-4, rtol=1e-4)


def test_a_wide_beam_finds_the_plan_with_the_best_predicted_rewards(films, policy):
    start = start_of(vetted(films, QUERIES["01a"]))

    def best(forest):
        if forest.is_complete:
            return 0
        actions = torch.arange(len(forest.candidates.moves))
        rewards = policy.value_of(batch_of([forest] * len(actions)), actions).reward.tolist()
        return max(reward + best(forest.after(n)) for n, reward in enumerate(rewards))

    assert sum(search(Scorer(policy), start, beam=500).rewards) == pytest.approx(
        best(start), abs=1e-4
    )


def test_the_loss_fits_both_the_value_and_the_immediate_reward(films, policy):
    start = start_of(vetted(films, QUERIES["01a"]))
    whole = at_random(start, np.random.default_rng(0))
    batch, after = batch_of([start, start]), batch_of([start.after(1), whole])
    after["reward"], after["terminated"] = torch.tensor([[-1.0], [-2]]), torch.tensor([False, True])
    batch.update({"action": torch.tensor([1, 0]), "steps": torch.tensor([1, 1]), "next": after})
    module = DQN(policy, gamma=0.5, loss="squared")
    module.target.cost_later.bias.data += 1
    chosen = policy.values(after)[0][after["action_mask"][0]].argmax()
    targets = torch.tensor([-1 + 0.5 * module.target.values(after)[0, chosen], -2])
    value, reward = policy.value_of(batch, batch["action"])
    expected = ((value - targets) ** 2 + (reward - torch.tensor([-1, -2])) ** 2).mean()
    assert module.loss(batch)[0].item() == pytest.approx(expected.item(), rel=1e-5)
