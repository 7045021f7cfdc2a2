import math
import threading

import pytest
import torch
from torchrl.envs.utils import ExplorationType, set_exploration_type

from lit_rl.episodes import Outcome
from lit_rl.policies.cuts import CutPolicy
from lit_rl.task import Case
from lit_rl.tasks.cutsel.instances.sources import Instance, generate
from lit_rl.tasks.cutsel.runtime.component import build, specs_of
from lit_rl.tasks.cutsel.runtime.cuts import features
from lit_rl.tasks.cutsel.runtime.cuts.schedule import Asked
from lit_rl.tasks.cutsel.training.cuts.env import CutsEnv
from lit_rl.tasks.cutsel.training.env import SolveEnv
from lit_rl.tasks.cutsel.training.measures import MEASURES, final_reward
from tests.tasks.cutsel import problems


def case(limit=None, scale=0.5):
    return Case("lots", 0, "", generate(["lot_sizing"], scale, 0, "train", 1)[0], limit)


def cuts_alone(rounds):
    return build(specs_of(CutPolicy().init_args, rounds))


def play(case, measure="lp_iterations", rounds=3, seed=0, policy=None, parameters=None):
    torch.manual_seed(0)
    env = CutsEnv(parameters or {}, cuts_alone(rounds), MEASURES[measure])
    env.assign(case, seed)
    with set_exploration_type(ExplorationType.RANDOM):
        steps = env.rollout(999, policy or CutPolicy("none"), return_contiguous=False)
    outcome: Outcome = env.finish(steps)
    return steps, [float(step["next", "reward"]) for step in steps], outcome


@pytest.mark.parametrize(
    ("measure", "reward"),
    [
        ("time", lambda x: -math.log(x)),
        ("nodes", lambda x: -math.log(x + 1)),
        ("lp_iterations", lambda x: -math.log(x + 1)),
        ("primal_dual_integral", lambda x: -math.log(x + 0.01)),
    ],
)
def test_the_reward_comes_at_the_end_from_the_solves_own_measure(measure, reward):
    steps, rewards, outcome = play(case(), measure)
    assert [int(step["question"]) for step in steps] == [Asked.START] + [Asked.PICK] * 3
    assert all(step["cuts"].shape[1] == 13 for step in steps)
    assert rewards == pytest.approx([0, 0, 0, reward(outcome.measures[measure])], abs=1e-5)
    assert outcome.skip is None and outcome.measures[measure] > 0


def test_the_gap_is_rewarded_when_a_limit_stops_the_solve():
    limits = {"limits/totalnodes": 1, "separating/maxroundsroot": 2}
    _, rewards, outcome = play(case(scale=1.5), "gap", parameters=limits)
    assert 0 < outcome.measures["gap"] == pytest.approx(-sum(rewards))
    assert outcome.measures["unfinished"]


def test_each_round_earns_its_own_bound_gain_and_none_of_scips():
    _, three, outcome = play(case(scale=1.0), "bound_gain", rounds=3)
    _, one, _ = play(case(scale=1.0), "bound_gain", rounds=1)
    assert three[0] == 0 and min(three[1:]) > 0
    assert one == three[:2] and sum(three) < outcome.measures["bound_gain"]


def test_lp_iterations_repeat_for_a_seed_and_vary_between_seeds():
    rewards = [play(case(scale=1.0), seed=seed)[1][-1] for seed in (1, 1, 2)]
    assert rewards[0] == rewards[1] != rewards[2]


def test_a_solve_that_timed_out_is_never_scored_as_a_quick_one():
    row = {"time": 2.0, "finished": True, "gap": 0.0}
    assert final_reward(row | {"finished": False}, MEASURES["time"]) == -math.log(4)
    _, _, outcome = play(case(limit=0.05, scale=3.0), "time")
    assert outcome.measures["unfinished"] and outcome.measures["time"] >= 0.05


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (problems.PURE_LP, "no fractional LP"),
        (problems.PRESOLVED, "no fractional LP"),
        (problems.INFEASIBLE, "infeasible"),
        (problems.UNBOUNDED, "unbounded"),
    ],
)
@pytest.mark.parametrize("measure", MEASURES)
def test_a_problem_with_no_choice_takes_one_empty_step(text, reason, measure, tmp_path):
    (path := tmp_path / "a.lp").write_text(text)
    steps, rewards, outcome = play(Case("a", 0, "", Instance("a", str(path), "")), measure)
    assert [int(step["question"]) for step in steps] == [Asked.NOTHING]
    assert reason in outcome.skip and math.isfinite(rewards[0])


@pytest.mark.parametrize("candidates", [0, 1])
def test_under_two_candidates_are_no_choice(candidates):
    # No separator runs but Gomory's, which may add only so many cuts a round.
    only = {name: -1 for name in problems.generated().getParams() if name.endswith("sepafreq")}
    for name in problems.generated().getParams():
        if name.startswith("separating/") and name.endswith("/freq") and "gomory" not in name:
            only[name] = -1
    only |= {"separating/gomory/maxsepacutsroot": candidates, "limits/totalnodes": 1}
    steps, _, outcome = play(case(), parameters=only)
    assert len(steps) == 1 and outcome.skip == "with under two candidate cuts"
    assert bool(outcome.measures["cuts_offered"]) == bool(candidates)


@pytest.mark.parametrize(("name", "is_skipped"), [("settings", False), ("escalation", True)])
def test_a_solve_in_which_nothing_is_asked_teaches_nothing(name, is_skipped):
    spaces = problems.spaces_of(problems.TABLE, [name])
    env = SolveEnv({}, build(spaces), MEASURES["time"])
    env.assign(case(1), 0)
    steps = env.rollout(99, CutPolicy("solver", spaces=spaces), return_contiguous=False)
    assert bool(env.finish(steps).skip) == is_skipped


def test_an_error_in_the_solvers_thread_comes_out_of_step(monkeypatch):
    monkeypatch.setattr(features, "cut_features", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        play(case())


def test_an_abandoned_solve_leaves_no_thread():
    env, before = CutsEnv({}, cuts_alone(None), MEASURES["time"]), threading.active_count()
    env.assign(case(scale=3.0), 0)
    for _ in range(3):
        assert env.reset()["question"] == Asked.START
    assert threading.active_count() == before + 1
    env.close()
    assert threading.active_count() == before
