"""A stored selector that has been edited."""

import numpy as np
import pytest

from lit_rl import checkpoint
from lit_rl.errors import InputError
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.cutsel.runtime.export import read_export
from tests.processes import ROOT

OLD = ROOT / "tests/compatibility/0.2/served/selector.npz"  # which has all three components
GROUPS, CUTS = ("components", "settings", "groups"), ("components", "cuts")
BIAS = "settings.network.2.bias"


def edited(folder, keys, value):
    export, weights = read_export(OLD)
    holder = weights if keys[0] in weights else vars(export)
    for key in keys[:-1]:
        holder = holder[key]
    if value is ...:
        del holder[keys[-1]]
    else:
        holder[keys[-1]] = value
    export.write(weights, folder / "selector.npz")
    return folder


@pytest.mark.parametrize(
    ("keys", "value", "words"),
    [
        (("best", "numerics/feastol"), 1e-3, "best: numerics/feastol is a tolerance"),
        (("best", "lp/pricng"), "d", "did you mean lp/pricing"),
        (("best", "separating/gomory/freq"), -7, "-7 is not a valid value of separating/gomory"),
        (("best",), ["lp/pricing"], "malformed"),
        (("settings", "limits/gap"), "tight", "settings: 'tight' is not a valid value"),
        (("settings", "limits/gap"), float("nan"), "nan is not a valid value"),
        ((*GROUPS, "pricing", "devex", "limits/gap"), 0.5, "pricing.devex: limits/gap is a"),
        ((*GROUPS, "pricing", "stock", "lp/pricing"), "d", "must begin with an empty `stock`"),
        ((*GROUPS, "pricing", "devex"), ..., "other choices than its weights"),
        ((*GROUPS, "pricing"), ..., r"are \(24, 7\), not \(23, 7\)"),
        ((*CUTS, "stop", "limits/nodes"), 1, "stop: limits/nodes is a"),
        ((*CUTS, "beam"), 0, "0 is not a valid value of beam"),
        ((*CUTS, "share"), "half", "malformed"),
        ((*CUTS, "high_level"), ..., "malformed"),
        ((*CUTS, "rounds"), -1, "-1 is not a valid value of rounds"),
        (("components", "os"), {}, "'os' is not one of cuts, escalation, memory, search, settings"),
        (GROUPS, ..., "malformed"),
        (("supported",), "Policy", "'Policy' is not a valid value of supported"),
        (("fallback",), "false", "'false' is not a valid value of fallback"),
        (("tests", "policy"), "fine", "malformed"),
        ((BIAS,), np.zeros(1, "f"), r"bias are \(1,\), not \(168,\)"),
        ((BIAS,), np.full(168, np.nan, "f"), "bias hold values that no policy can have"),
        ((BIAS,), np.full(168, "x"), "bias hold values"),
        ((BIAS,), ..., "lacks the weights"),
        (("cuts.cut_normaliser.variance",), np.full(13, -1, "f"), "variance hold values"),
    ],
)
def test_an_edit_that_a_config_could_not_make_is_refused(keys, value, words, tmp_path):
    with pytest.raises(InputError, match=rf"selector\.npz.*{words}"):
        CutSelector.load(edited(tmp_path, keys, value))


def test_an_edit_that_a_config_could_make_is_read_as_a_config_is(tmp_path):
    selector = CutSelector.load(edited(tmp_path, ("best",), {"conflict/enable": "FALSE"}))
    assert selector.parameters == {"conflict/enable": False}


def test_a_checkpoint_gets_the_same_checks(tmp_path):
    content = checkpoint.read(ROOT / "tests/compatibility/0.2/cutsel.ckpt")
    content["lit_rl"]["task"]["state"]["selection"]["parameters"]["limits/gap"] = 0.5
    checkpoint.write(content, tmp_path / "edited.ckpt")
    with pytest.raises(InputError, match=r"edited\.ckpt, best: limits/gap"):
        CutSelector.load(tmp_path / "edited.ckpt")
