"""The NumPy policy against the torch one, and the start from the shipped policy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from tensordict import TensorDict

from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.policies.cuts import CutPolicy
from lit_rl.tasks.cutsel import CutSelection, CutSelector
from lit_rl.tasks.cutsel.policy.deployed import DeployedPolicy
from lit_rl.tasks.cutsel.policy.in_torch import TorchDecider
from lit_rl.tasks.cutsel.policy.terms import PROBLEM_FEATURES, TREE_FEATURES, Question
from lit_rl.tasks.cutsel.runtime.checks import checked
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export
from lit_rl.tasks.cutsel.solver.features import problem_features
from tests.processes import ROOT
from tests.tasks.cutsel.problems import TABLE, generated

SPACES = vars(TABLE)


def deployed(policy):
    saved = SavedPolicy.of(policy)
    return DeployedPolicy(saved.init_args, saved.arrays)


@pytest.mark.parametrize(
    "options",
    [
        {"high_level": "solver", "spaces": SPACES},
        {"high_level": "schedule", "beam": 3, "glimpses": 2},
        {"high_level": "share", "efficacy_prior": 0, "width": 8},
        {"high_level": "none", "share": None, "efficacy_prior": 0.1},
        {"high_level": "none", "share": None, "beam": 4, "glimpses": 0},
    ],
    ids=["solver", "beam", "share", "end_token", "end_token_beam"],
)
def test_numpy_decides_as_torch_does(options):
    policy, rng = CutPolicy(**options), np.random.default_rng(0)
    saved = SavedPolicy.of(policy)
    checked(replace(read_export(SHIPPED)[0], init_args=saved.init_args), saved.arrays, "")
    with torch.no_grad():
        for name, tensor in policy.state_dict().items():
            if not name.endswith(("closed", "variance", "known")):
                tensor += torch.randn_like(tensor) * (0.03 if name.endswith("offset") else 0.3)
    ours, theirs, answers = deployed(policy), TorchDecider(SavedPolicy.of(policy)), set()
    for count in range(2, 40):
        context, tree = rng.normal(size=14).astype("f"), rng.random(len(TREE_FEATURES), "f")
        cuts = 3 * rng.normal(size=(count, 13)).astype("f")
        questions = [("plan", context, count % 2), ("pick", context, cuts, 0.4, 12)]
        if ours.table is not None:
            questions += [("settings", context), ("escalate", context, 4 * tree)]
        for name, *args in questions:
            answer = getattr(ours, name)(*args)
            assert answer == getattr(theirs, name)(*args), name
            answers.add(str(answer))
    assert len(answers) > 15


def test_a_new_policy_starts_with_the_shipped_choices_and_still_tries_all_others():
    export, weights = read_export(SHIPPED)
    shipped = DeployedPolicy(export.init_args, weights)
    own = {"children": {"up": {"nodeselection/childsel": "u"}}}
    policy = CutPolicy("solver", spaces=CutSelection(groups=own, frozen_groups=["mcf"]).spaces())
    for family in ("auction", "lot_sizing", "job_shop"):
        problem = problem_features(generated(family))
        expected = shipped.table.names(shipped.settings(problem))
        expected |= dict.fromkeys(("children", "stalling", "parallel_cuts"), "stock")
        del expected["mcf"]
        assert policy.table.names(deployed(policy).settings(problem)) == expected
        chances = policy.tuner.settings(torch.from_numpy(problem)).softmax(-1)
        assert chances[policy.tuner.settings.closed == 0].min() > 0.03
        tree = np.linspace(0, 1, len(TREE_FEATURES), dtype="f")
        assert deployed(policy).escalate(problem, tree) == shipped.escalate(problem, tree)


def test_an_unknown_kind_of_model_gets_the_choices_learned_blind_if_there_are_any():
    policy = CutPolicy("solver", spaces=SPACES, pretrained=False)
    heads, seen = policy.tuner.settings, torch.from_numpy(problem_features(generated("auction")))
    torch.nn.init.normal_(heads.network[2].weight)
    heads.closed_if_blank.zero_()  # bets shift the prior's logits, and have a test of their own
    blank, alike, unlike = 0 * seen, seen + 0.1, seen + 0.3

    def is_blind_to(problem):
        in_numpy = deployed(policy).settings_logits(problem.numpy())
        torch.testing.assert_close(torch.from_numpy(in_numpy), heads(problem))
        return heads(problem).equal(heads(blank))

    heads.observe(seen[None])
    assert not is_blind_to(alike) and not is_blind_to(unlike)
    heads.observe(blank[None])
    assert not is_blind_to(alike) and is_blind_to(unlike)


def test_an_unknown_kind_of_model_gets_no_bet_but_training_may_still_find_it():
    trained = CutPolicy("solver", spaces=SPACES, pretrained=False)
    heads, seen = trained.tuner.settings, problem_features(generated("auction"))
    heads.observe(torch.from_numpy(np.stack([seen, 0 * seen])))
    row = list(TABLE.groups).index("branching")
    heads.offset.data[row, :4] = torch.tensor([0, 0, 0.5, 1])  # `pscost`, and next `light`
    new = CutPolicy("solver", spaces=SPACES, pretrained=False)
    new.tuner.adopt(trained.tuner)

    for policy in map(deployed, (trained, new)):
        assert TABLE.names(policy.settings(seen))["branching"] == "pscost"
        assert TABLE.names(policy.settings(seen + 1))["branching"] == "light"
    assert new.tuner.settings(torch.from_numpy(seen + 1))[row].softmax(-1)[3] > 0.03


def test_the_shipped_policy_is_small_and_has_the_table_that_its_config_gives():
    config = yaml.safe_load((ROOT / "configs/cutsel_shipped.yaml").read_text())
    task = CutSelection(**config["task"]["init_args"])
    assert SHIPPED.stat().st_size < 1_000_000
    assert read_export(SHIPPED)[0].init_args["spaces"] == task.spaces()
    assert CutSelector.load().deploys == CutSelector.load(fallback=True).deploys == "policy"


def test_the_shipped_policys_single_setting_makes_no_bet():
    parameters = CutSelector.load(SHIPPED).parameters
    for group, bet in (("heuristics", "off"), ("branching", "pscost")):
        assert parameters and not TABLE.groups[group][bet].items() <= parameters.items()


def test_a_hint_is_the_expected_saving_and_moves_only_the_heads_that_it_concerns():
    policy = CutPolicy("solver", spaces=SPACES, pretrained=False)
    groups, row = len(TABLE.groups), list(TABLE.groups).index("zerohalf")
    savings = torch.zeros(1, groups, max(TABLE.sizes))
    savings[0, row, 1] = 0.3
    steps = TensorDict(
        question=torch.tensor([Question.SETTINGS]),
        problem=torch.ones(1, len(PROBLEM_FEATURES)),
        tree=torch.ones(1, len(TREE_FEATURES)),
        choices=torch.zeros(1, groups, dtype=torch.long),
        moves=torch.ones(1, 3, dtype=torch.long),
        savings=savings,
        batch_size=[1],
    )
    likelihood = policy.tuner.likelihood(steps, torch.tensor([True]))
    (hint := policy.tuner.hint(steps, torch.tensor([True]))).backward()
    # Stock has odds of 1.5 against each other choice, so `off` has a chance of 0.4.
    assert hint.item() == pytest.approx(0.4 * 0.3)
    stock = sum(np.log(1.5 / (0.5 + size)) for size in TABLE.sizes)
    assert likelihood.log_prob.item() == pytest.approx(stock, abs=1e-4)
    gradient = policy.tuner.settings.offset.grad
    assert gradient.nonzero().tolist() == [[row, 0], [row, 1]] and gradient[row, 1] > 0


def test_a_damaged_or_newer_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "cut.npz").write_bytes(SHIPPED.read_bytes()[:999])
    with pytest.raises(InputError, match=r"cut\.npz: not a selector"):
        CutSelector.load(tmp_path / "cut.npz")
    with pytest.raises(InputError, match=r"absent\.npz: cannot read"):
        CutSelector.load(tmp_path / "absent.npz")
    np.savez(tmp_path / "other.npz", header=b'{"format": 1, "rounds": 3}')
    with pytest.raises(InputError, match=r"other\.npz: its header is not that of format 1"):
        CutSelector.load(tmp_path / "other.npz")
    monkeypatch.setattr("lit_rl.tasks.cutsel.runtime.export.FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="newer lit_rl"):
        CutSelector.load()
