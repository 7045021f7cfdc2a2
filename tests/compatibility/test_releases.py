"""What was written against a release, or stored by it, still works. Each has a folder here."""

import json
import re
from pathlib import Path

import pytest
import yaml

from lit_rl import checkpoint
from lit_rl.tasks.cutsel import CutSelector
from tests.compatibility.served import served
from tests.compatibility.stored import STEPS, cut_plans, decisions
from tests.compatibility.surface import public, surface
from tests.processes import ROOT
from tests.tasks.cutsel.problems import generated
from tests.tasks.cutsel.runtime.test_settings_and_escalation import changes

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
EACH_RELEASE = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def checkpoints(is_slow=lambda name: False):
    return [
        pytest.param(one, name, id=f"{one.name}-{name}", marks=[pytest.mark.slow] * is_slow(name))
        for one in RELEASES
        for name in json.loads((one / "decisions.json").read_text())
    ]


@EACH_RELEASE
def test_names_signatures_and_flags_stay_and_anything_new_is_optional(release):
    pinned, now = json.loads((release / "surface.json").read_text()), surface()
    for name, before in pinned["signatures"].items():
        after, placed = now["signatures"][name], [one for one in before if one[0] != "*"]
        # An argument that was required may have become optional.
        after = [bare if (bare := one.partition("=")[0]) in before else one for one in after]
        assert after[: len(placed)] == placed and set(before) <= set(after), name
        assert all("=" in added for added in set(after) - set(before)), name
    for command, flags in pinned["names"].items():
        assert set(flags) <= set(now["names"][command]), command
    manual = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert {path.rpartition(".")[2] for path, _ in public()} <= manual


@pytest.mark.parametrize(("release", "name"), checkpoints())
def test_a_checkpoint_decides_as_it_did_and_its_config_still_parses(release, name, cli, capfd):
    path = release / f"{name}.ckpt"
    assert decisions(name, path) == json.loads((release / "decisions.json").read_text())[name]
    values = checkpoint.read(path)["lit_rl"]["config"]["values"]
    Path("config.yaml").write_text(yaml.safe_dump(values))
    capfd.readouterr()
    printed = yaml.safe_load(cli("fit", "--config=config.yaml", "--print_config"))
    assert printed["data"]["init_args"].items() >= values["data"]["init_args"].items()
    cli("compare", path)


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_shipped_selector_and_a_plan_store_decide_as_they_did(release):
    assert served(release) == json.loads((release / "served.json").read_text())


@EACH_RELEASE
def test_a_cut_selector_plans_as_it_did_and_changes_no_parameter(release):
    selector = CutSelector.load(release / "cutsel.ckpt", fallback=False)
    pinned = json.loads((release.parent / f"plans-{release.name}.json").read_text())
    assert cut_plans(selector._parts[0].decider) == pinned
    if release.name == "0.1":
        selector.attach(model := generated())
        model.optimize()
        assert not changes(model)


@pytest.mark.parametrize(("release", "name"), checkpoints(lambda name: name != "cartpole"))
def test_a_checkpoint_resumes(release, name, cli):
    out = cli("fit", f"--ckpt_path={release / name}.ckpt", f"--trainer.max_steps={STEPS + 2}")
    summary = json.loads(Path(f"runs/{name}/version_0/summary.json").read_text())
    assert [point["step"] for point in summary["curve"]] == [STEPS, STEPS + 2]
    assert "so the buffer starts empty" not in out  # a snapshot that was saved is found
