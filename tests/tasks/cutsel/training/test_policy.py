import math

import pytest
import torch
from tensordict import TensorDict
from torchrl.envs.utils import ExplorationType, set_exploration_type

from lit_rl.episodes import pack
from lit_rl.errors import InputError
from lit_rl.policies.cuts import CutPolicy
from lit_rl.tasks.cutsel.runtime.cuts.features import CONTEXT_FEATURES
from lit_rl.tasks.cutsel.runtime.cuts.schedule import Asked, cuts_to_keep
from lit_rl.tasks.cutsel.runtime.problem import PROBLEM_FEATURES
from lit_rl.tasks.cutsel.training.cuts.planners import SchedulePlanner
from lit_rl.tasks.cutsel.tuning.table import freedom_of
from tests.tasks.cutsel.problems import spaces_of


def asked(question, cuts=0, share=0.5, device="cpu"):
    return TensorDict(
        question=int(question),
        context=torch.rand(len(CONTEXT_FEATURES)),
        cuts=torch.rand(cuts, 13),
        share=share,
        room=100,
        next={"reward": [0.0]},
    ).to(device)


def played(policy, steps):
    with set_exploration_type(ExplorationType.RANDOM):
        steps = [policy(step) for step in steps]
    return pack(steps, [*policy.in_keys, *policy.out_keys], ["cuts", "order"])


@pytest.mark.parametrize(
    ("share", "candidates", "max_selected", "kept"),
    [(0.2, 50, 99, 10), (0.01, 5, 99, 1), (1, 50, 7, 7)],
)
def test_a_share_becomes_a_number_of_cuts(share, candidates, max_selected, kept):
    assert cuts_to_keep(share, candidates, max_selected) == kept


def test_only_the_heads_that_had_an_effect_are_scored():
    choice = torch.tensor([[1, 2, 3, 4, 1], [1, 0, 3, 4, 1], [1, 2, 3, 4, 1]])
    at_start = torch.tensor([True, False, False])
    log_prob, _ = SchedulePlanner(3, 4).score(torch.rand(3, 3), at_start, choice)
    # By the starting odds. SCIP's own selector has no use for a share.
    expected = [1 / 4, 3 / 6 * 2 / 14 * 3 / 4, 1 / 6 * 1 / 5 * 2 / 14 * 3 / 4]
    assert log_prob.exp().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("high_level", "high_steps"), [("schedule", [0, 1]), ("share", [2, 3]), ("none", None)]
)
def test_each_level_is_credited_with_its_own_steps_alone(high_level, high_steps, device):
    policy = CutPolicy(high_level, share=None).to(device)
    sizes = [(Asked.START, 0), (Asked.PLAN, 0), (Asked.PICK, 3), (Asked.PICK, 40)]
    questions = [asked(*size, device=device) for size in [*sizes, (Asked.NOTHING, 0)]]
    batch = played(policy, questions).to(device)  # as Lightning moves it

    expected = {"low": [2, 3]} | ({"high": high_steps} if high_steps else {})
    assert policy.levels().keys() == expected.keys()
    for level, steps in expected.items():
        policy.zero_grad()
        likelihood = policy.likelihood(batch, level, torch.ones(5, dtype=bool, device=device))
        likelihood.log_prob.sum().backward()
        assert likelihood.acted.nonzero().flatten().tolist() == steps
        assert (likelihood.log_prob[~likelihood.acted] == 0).all()
        touched = {id(p) for p in policy.parameters() if p.grad is not None}
        assert touched and touched <= {id(p) for p in policy.levels()[level].parameters()}


def test_the_pointer_learns_to_pick_by_a_feature():
    policy = CutPolicy("none", share=0.2, efficacy_prior=0)
    optimiser = torch.optim.Adam(policy.parameters(), 0.01)
    for _ in range(60):
        steps = [asked(Asked.PICK, 10, share=0.2) for _ in range(16)]
        batch = played(policy, steps)
        reward = torch.stack([step["cuts"][step["order"], 3].mean() for step in steps])
        log_prob = policy.likelihood(batch, "low", torch.ones(16, dtype=bool)).log_prob
        optimiser.zero_grad()
        (-(reward - reward.mean()) * log_prob).mean().backward()
        optimiser.step()
        batch["steps", "trains"] = torch.ones(16, dtype=bool)
        policy.observe(batch)
    assert reward.mean() > 0.75  # chance is 0.5, and the best two of ten average 0.86
    assert policy.cuts.cut_normaliser.mean[3] == pytest.approx(2 * math.log(2) - 1, abs=0.01)


def test_a_warm_start_finds_each_choice_by_name_in_another_table():
    own = {"children": {"up": {"nodeselection/childsel": "u"}}}
    tables = freedom_of({}, [], {}), freedom_of(own, ["gomory"], {})
    trained, fresh = (CutPolicy("solver", spaces=spaces_of(t), pretrained=False) for t in tables)
    for weight in trained.parameters():
        torch.nn.init.normal_(weight)
    fresh.start_from(trained.init_args, trained.state_dict())
    problem = torch.rand(len(PROBLEM_FEATURES))
    before, after = (
        dict(zip(table.groups, one.settings(problem).softmax(-1), strict=True))
        for one, table in zip((trained, fresh), tables, strict=True)
    )
    assert after.pop("children")[:2].tolist() == pytest.approx([0.6, 0.4])
    torch.testing.assert_close(after, {group: before[group] for group in after})


def test_a_warm_start_takes_the_components_that_both_lists_have():
    table = freedom_of({}, [], {})
    trained = CutPolicy("solver", spaces=spaces_of(table, ["cuts", "settings"]), pretrained=False)
    for weight in trained.parameters():
        torch.nn.init.normal_(weight)
    fresh = CutPolicy("solver", spaces=spaces_of(table, ["settings", "escalation"]))
    shipped = fresh.escalation.prior[0].weight.clone()
    fresh.start_from(trained.init_args, trained.state_dict())
    is_open = fresh.settings.closed == 0
    assert fresh.settings.offset[is_open].equal(trained.settings.offset[is_open])
    assert fresh.escalation.prior[0].weight.equal(shipped) and list(fresh.levels()) == ["high"]
    with pytest.raises(InputError, match="trained cuts, and this one trains settings and esc"):
        fresh.start_from(CutPolicy().init_args, CutPolicy().state_dict())
