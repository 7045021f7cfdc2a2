import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.envs.utils import ExplorationType, check_env_specs, set_exploration_type

from lit_rl.algorithms import DQN
from lit_rl.collectors.streams import SegmentJob
from lit_rl.policies.joins import JoinPolicy
from lit_rl.tasks.joinorder.db.explain import explain
from lit_rl.tasks.joinorder.evaluation.tuning import best_settings
from lit_rl.tasks.joinorder.films.queries import generate
from lit_rl.tasks.joinorder.planning.forest import state_fields
from lit_rl.tasks.joinorder.planning.search import at_random, search
from lit_rl.tasks.joinorder.policy.guard import Guard, Trial
from lit_rl.tasks.joinorder.policy.incremental import Scorer
from lit_rl.tasks.joinorder.sql.forcing import Forced, force
from lit_rl.tasks.joinorder.training.env import JoinEnv, demonstrated_action
from lit_rl.tasks.joinorder.training.measuring import PlanMeasurer, TrainingQuery, TrainingSet
from lit_rl.tasks.joinorder.training.rewards import RewardScale
from lit_rl.tasks.joinorder.training.stream import PlanStream
from tests.tasks.joinorder.shop import start_of, vetted

QUERIES = dict(generate(0))
SCALE = RewardScale("sqrt", ms=10, cost=100, cutoff=2)


@pytest.fixture
def policy():
    policy = JoinPolicy(width=16)
    for parameter in policy.parameters():  # some start at zero, and would hide a mistake
        parameter.data += 0.1 * torch.randn_like(parameter)
    policy.picks.weight.data[0] = 0
    return policy


def batch_of(forests):
    fields, batch = state_fields(14, "rewrite"), {}
    for key, (shape, dtype) in fields.items():
        dtype = "float32" if dtype == "float16" else dtype
        batch[key] = np.full((len(forests), *shape), -1 if key == "links" else 0, dtype)
        for number, forest in enumerate(forests):
            array = forest.state(timed=True)[key]
            batch[key][(number, *map(slice, array.shape))] = array
    return TensorDict(batch, [len(forests)])


def training_query_of(database, sql, postgres_ms=1000):
    entry = vetted(database, sql)
    with database.session.transaction() as cursor:
        explained = explain(cursor, Forced(sql), "estimate")
    problems = [start_of(entry, block=n).problem for n in range(len(entry.query.blocks))]
    join_steps = list(map(explained.join_steps, entry.query.blocks))
    return (
        TrainingQuery(sql, 1, entry.query, problems, explained.cost, postgres_ms, join_steps),
        entry,
        explained,
    )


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


def test_rewards_match_hand_computed_values():
    assert SCALE.rewards([4, 0.25]).tolist() == [-2, -0.5]
    assert RewardScale("log", 1, 1, 2).rewards([np.e - 1]) == pytest.approx([-1])
    assert SCALE.shares([-2, -0.5]).tolist() == [4, 0.25] and SCALE.limit_ms(25) == 80
    # The worst plan within 80 ms has two joins of 40, each worth -sqrt(40 / 10).
    assert SCALE.penalty(80, [1, 3]) == pytest.approx([-1.05, -3.15])


def test_a_runaway_plan_is_cut_off_scores_below_any_other_and_is_not_sent_again(films):
    sql = "SELECT count(*) FROM credit a, credit b, credit c"
    training_query, entry, _ = training_query_of(films, sql, postgres_ms=25)
    forest = at_random(start_of(entry), np.random.default_rng(0))
    measurer = PlanMeasurer(films.session, SCALE)
    rewards, figures = measurer.measure_plan(training_query, [forest], timed=True)
    assert sum(rewards) == pytest.approx(-4.2) and figures["cut_off"] and not figures["cached"]
    spent_s = films.access.gate.spent_s()
    assert measurer.measure_plan(training_query, [forest], timed=True).figures["cached"]
    assert films.access.gate.spent_s() == spent_s
    with films.session.transaction() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE query LIKE '%credit AS a%' "
            "AND state = 'active' AND pid <> pg_backend_pid()"
        )
        assert cursor.fetchone() == (0,)


def test_a_demonstration_repeats_postgresqls_order(films):
    for name in ("03a", "06a"):
        training_query, entry, explained = training_query_of(films, QUERIES[name])
        forest = start_of(entry, "order")
        while not forest.is_complete:
            action = demonstrated_action(forest, training_query.postgres_plan[0])
            assert action >= 0
            forest = forest.after(action)
        assert explained.added_costs(entry.query, [forest.moves]) is not None
        assert force(entry.query, [forest.moves], "order").text != entry.sql


def test_episodes_are_legal_rewarded_late_and_end_a_return_with_each_block(shop, policy):
    joins = "a JOIN b ON a.k = b.k JOIN c ON c.j = b.j"
    training_query, _, _ = training_query_of(
        shop, f"SELECT v FROM {joins} UNION ALL SELECT w FROM {joins}"
    )
    fields = state_fields(3, "rewrite")
    env = JoinEnv(TrainingSet([training_query], fields, "rewrite", SCALE, 100, 0.1), shop.access)
    for frames in (99, 100):
        job = SegmentJob("job", PlanStream(1, fields, 5), 40, np.ones(1), 0, frames)
        with torch.no_grad(), set_exploration_type(ExplorationType.RANDOM):
            segment = job.play(env, policy, torch.device("cpu"))
        rows = segment["rows"][:, 0].numpy()
        assert rows["step_count"].tolist() == [0, 1, 2, 3, 4] * 10
        assert rows["terminated"].tolist() == [False, False, True, False, True] * 10
        steps = np.flatnonzero(rows["step_count"])
        assert rows["action_mask"][steps - 1, rows["action"][steps]].all()
        assert (rows["reward"][steps] < 0).mean() > 0.9 and (rows["timed"] == (frames == 100)).all()
        assert segment["returns"].sum().item() == pytest.approx(rows["reward"].sum(), rel=1e-4)
    env.rand_action = lambda step: step.set("action", torch.zeros(1, dtype=torch.long))
    check_env_specs(env)
    env.close()


def test_the_guard_lets_through_the_kind_of_query_that_gained():
    trials = [
        Trial([size, 0], postgres=10 * np.exp(size - 3), learned=10, weight=1) for size in range(7)
    ]
    guard = Guard.tuned(trials * 9, trials)
    assert [guard.allows([size, 0]) for size in (0, 2, 4, 6)] == [False, False, True, True]
    # Gains on the training queries alone convince it of nothing.
    guard = Guard.tuned(trials * 9, [trial._replace(learned=1000) for trial in trials])
    assert not any(guard.allows([size, 0]) for size in range(7))


def test_tuning_keeps_the_settings_that_help_together_and_no_others():
    def measure(number, settings, most):
        helps = [settings.get(name) == "off" for name in ("jit", "enable_mergejoin")]
        return 100 * 0.5 ** sum(helps) * (3 if "enable_nestloop" in settings else 1)

    present = dict.fromkeys(["jit", "enable_mergejoin", "enable_nestloop", "enable_material"], "on")
    found = best_settings([100, 100], measure, present, lambda: True)
    assert found == {"jit": "off", "enable_mergejoin": "off"}
