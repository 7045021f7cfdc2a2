import numpy as np
import pytest
import torch
from torchrl.envs.utils import ExplorationType, check_env_specs, set_exploration_type

from lit_rl.collectors.streams import SegmentJob
from lit_rl.tasks.joinorder.films.queries import generate
from lit_rl.tasks.joinorder.planning.forest import state_fields
from lit_rl.tasks.joinorder.planning.search import at_random
from lit_rl.tasks.joinorder.sql.forcing import force
from lit_rl.tasks.joinorder.training.env import JoinEnv, demonstrated_action
from lit_rl.tasks.joinorder.training.measuring import PlanMeasurer, TrainingSet
from lit_rl.tasks.joinorder.training.rewards import RewardScale
from lit_rl.tasks.joinorder.training.stream import PlanStream
from tests.tasks.joinorder.shop import SCALE, start_of, training_query_of

QUERIES = dict(generate(0))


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
