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
from lit_rl.tasks.cutsel.runtime.checks import checked, checked_parts
from lit_rl.tasks.cutsel.runtime.component import build, specs_of
from lit_rl.tasks.cutsel.runtime.cuts.schedule import Asked
from lit_rl.tasks.cutsel.runtime.escalation import bias_at
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export
from lit_rl.tasks.cutsel.runtime.layers import beneath
from lit_rl.tasks.cutsel.runtime.problem import problem_features
from lit_rl.tasks.cutsel.training.in_torch import parts_of, torch_parts
from tests.processes import ROOT
from tests.tasks.cutsel import problems
from tests.tasks.cutsel.problems import SETTINGS, SPACES, TABLE, generated


def deployed(policy):
    return {part.component.name: part for part in parts_of(SavedPolicy.of(policy))}


def chosen(part, *given):
    chooser, decider = part
    return chooser.names(decider(chooser.question(*given))[chooser.key("choices")])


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
    export = replace(read_export(SHIPPED)[0], components=specs_of(policy.init_args))
    checked_parts(checked(export, ""), SavedPolicy.of(policy).arrays, "")
    with torch.no_grad():
        for name, tensor in policy.state_dict().items():
            if not name.endswith(("closed", "variance", "known")):
                tensor += torch.randn_like(tensor) * (0.03 if name.endswith("offset") else 0.3)
    ours, answers = deployed(policy), set()
    theirs = torch_parts(policy, build(specs_of(policy.init_args)))[0].decider
    for count in range(2, 40):
        context, tree = rng.normal(size=14).astype("f"), 4 * rng.random(11, "f")
        cuts = {"cuts": 3 * rng.normal(size=(count, 13)).astype("f"), "share": 0.4, "room": 12}
        questions = [
            ("cuts", {"question": Asked.START + count % 2, "context": context}),
            ("cuts", {"question": Asked.PICK, "context": context} | cuts),
        ]
        if "settings" in ours:
            bias = bias_at(tree[0], tree[-3:] > 1)
            questions += [("settings", ours["settings"].component.question(context))]
            questions += [
                ("escalation", ours["escalation"].component.question(context, tree, bias))
            ]
        for name, question in questions:
            ((key, answer),) = ours[name].decider(question).items()
            assert answer == pytest.approx(theirs(question)[key]), name
            answers.add(str(answer))
    assert len(answers) > 15


def test_a_new_policy_starts_with_the_shipped_choices_and_still_tries_all_others():
    shipped = {part.component.name: part for part in CutSelector.load()._parts}
    own = {"children": {"up": {"nodeselection/childsel": "u"}}}
    policy = CutPolicy("solver", spaces=CutSelection(groups=own, frozen_groups=["mcf"]).spaces())
    for family in ("auction", "lot_sizing", "job_shop"):
        problem = problem_features(generated(family))
        expected = chosen(shipped["settings"], problem)
        expected |= dict.fromkeys(("children", "stalling", "parallel_cuts"), "stock")
        del expected["mcf"]
        assert chosen(deployed(policy)["settings"], problem) == expected
        chances = policy.settings(torch.from_numpy(problem)).softmax(-1)
        assert chances[policy.settings.closed == 0].min() > 0.03
        given = problem, np.linspace(0, 1, 11)
        assert chosen(deployed(policy)["escalation"], *given) == chosen(
            shipped["escalation"], *given
        )


def test_an_unknown_kind_of_model_gets_the_choices_learned_blind_if_there_are_any():
    policy = CutPolicy("solver", spaces=SPACES, pretrained=False)
    heads, seen = policy.settings, torch.from_numpy(problem_features(generated("auction")))
    torch.nn.init.normal_(heads.network[2].weight)
    heads.closed_if_blank.zero_()  # bets shift the prior's logits, and have a test of their own
    blank, alike, unlike = 0 * seen, seen + 0.1, seen + 0.3

    def is_blind_to(problem):
        weights = beneath(SavedPolicy.of(policy).arrays, "settings")
        in_numpy = SETTINGS.logits(weights, SETTINGS.question(problem.numpy()))
        torch.testing.assert_close(torch.from_numpy(in_numpy), heads(problem))
        return heads(problem).equal(heads(blank))

    heads.models.update(seen[None])
    assert not is_blind_to(alike) and not is_blind_to(unlike)
    heads.models.update(blank[None])
    assert not is_blind_to(alike) and is_blind_to(unlike)


def test_an_unknown_kind_of_model_gets_no_bet_but_training_may_still_find_it():
    trained = CutPolicy("solver", spaces=SPACES, pretrained=False)
    heads, seen = trained.settings, problem_features(generated("auction"))
    heads.models.update(torch.from_numpy(np.stack([seen, 0 * seen])))
    row = list(TABLE.groups).index("branching")
    heads.offset.data[row, :4] = torch.tensor([0, 0, 0.5, 1])  # `pscost`, and next `light`
    new = CutPolicy("solver", spaces=SPACES, pretrained=False)
    new.settings.adopt(trained.settings)

    for policy in map(deployed, (trained, new)):
        assert chosen(policy["settings"], seen)["branching"] == "pscost"
        assert chosen(policy["settings"], seen + 1)["branching"] == "light"
    assert new.settings(torch.from_numpy(seen + 1))[row].softmax(-1)[3] > 0.03


def test_the_shipped_policy_is_small_and_has_the_table_that_its_config_gives():
    config = yaml.safe_load((ROOT / "configs/cutsel_shipped.yaml").read_text())
    task = CutSelection(**config["task"]["init_args"])
    assert SHIPPED.stat().st_size < 1_000_000
    task.components.append("search")  # which a second run adds
    assert read_export(SHIPPED)[0].components == task.spaces()
    assert CutSelector.load().deploys == CutSelector.load(fallback=True).deploys == "policy"


def test_the_shipped_policy_restarts_a_tree_that_stalls():
    (model := problems.market_split(0)).setParam("limits/totalnodes", 500)
    attachment = CutSelector.load().attach(model)
    model.optimize()
    assert "restart" in attachment.components["escalation"].taken


def test_the_shipped_policys_single_setting_makes_no_bet():
    parameters = CutSelector.load(SHIPPED).parameters
    for group, bet in (("heuristics", "off"), ("branching", "pscost")):
        assert parameters and not TABLE.groups[group][bet].items() <= parameters.items()


def test_only_the_steps_in_which_a_component_asks_and_its_open_heads_are_scored():
    policy = CutPolicy("solver", spaces=SPACES, pretrained=False)
    cuts, settings, escalation = build(specs_of(policy.init_args))
    blank = cuts.observations() | settings.observations() | escalation.observations()
    problem, only_restart = np.ones(14, "f"), bias_at(0, [False, False, True])
    asked = settings.question(problem), escalation.question(problem, [1] * 11, only_restart), {}
    steps = torch.stack([policy(TensorDict(blank | question)) for question in asked])
    likelihood = policy.likelihood(TensorDict(steps=steps), "high", torch.ones(3, dtype=bool))
    # Stock has odds of 1.5 against each other choice, and staying 20 against a restart.
    stock = sum(np.log(1.5 / (0.5 + len(group))) for group in TABLE.groups.values())
    assert likelihood.log_prob.tolist() == pytest.approx([stock, np.log(20 / 21), 0], abs=0.003)
    assert likelihood.acted.tolist() == [True, True, False]


def test_a_damaged_or_newer_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "cut.npz").write_bytes(SHIPPED.read_bytes()[:999])
    with pytest.raises(InputError, match=r"cut\.npz: not a selector"):
        CutSelector.load(tmp_path / "cut.npz")
    with pytest.raises(InputError, match=r"absent\.npz: cannot read"):
        CutSelector.load(tmp_path / "absent.npz")
    np.savez(tmp_path / "other.npz", header=b'{"format": 2, "rounds": 3}')
    with pytest.raises(InputError, match=r"other\.npz: its header is not that of format 2"):
        CutSelector.load(tmp_path / "other.npz")
    monkeypatch.setattr("lit_rl.tasks.cutsel.runtime.export.FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="newer lit_rl"):
        CutSelector.load()
