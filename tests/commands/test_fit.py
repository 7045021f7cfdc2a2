import csv
import json
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_rl.configs
from lit_rl import checkpoint
from lit_rl.tasks.cutsel import CutSelector
from tests.commands.conftest import QUICK
from tests.product.browser import opened, rows_under
from tests.tasks.cutsel import problems

TINY = [*QUICK, "--task.validation_cases=1", "--task.test_cases=1"]
LOTS = [*TINY, "--task.instances=lot_sizing", "--task.scale=0.3", "--task.train_cases=8"]
OVERLAYS = sorted(path.stem for path in Path(lit_rl.configs.__file__).parent.glob("cutsel_*.yaml"))
FRAGILE = """
import faulthandler, os
from pyscipopt import SCIP_EVENTTYPE
from tests.tasks.cutsel.problems import tour

def crash(model, event):
    if model.getParam("nodeselection/childsel") == "u":
        faulthandler.disable()
        os.abort()

def build(seed):
    model = tour(seed, 8)
    model.attachEventHandlerCallback(crash, [SCIP_EVENTTYPE.NODEFOCUSED])
    return model
"""


def test_a_run_folder_holds_all_that_is_promised(finished):
    folder, output = finished
    rows = list(csv.DictReader((folder / "results.csv").open()))
    split = json.loads((folder / "split.json").read_text())
    summary = json.loads((folder / "summary.json").read_text())

    assert list(rows[0])[:3] == ["case", "policy", "status"]
    assert sorted((row["case"], row["policy"]) for row in rows) == sorted(
        (case["case"], policy)
        for case in split["test"]
        for policy in ("learned", "scip", "best_fixed", "highs", "shipped")
    )
    assert all(sentence in output for sentence in summary["verdict"])
    assert "too few cases" in output and "SCIP with the given settings" in output
    assert "Expected cost" in output and "  race  " in output and (folder / "report.html").exists()
    for name in ("last", "best"):
        content = torch.load(folder / f"checkpoints/{name}.ckpt", weights_only=True)
        assert content["lit_rl"]["config"]["values"] == yaml.safe_load(
            (folder / "config.yaml").read_text()
        )
        assert content["state_dict"]["policy.settings.normaliser.count"] > 0


def test_the_report_has_its_charts_and_the_kinds_of_cut(finished):
    with opened(finished[0] / "report.html") as page:
        assert page.locator("figure svg").count() == 3
        header, *kinds = rows_under(page, "Which kinds")
        chosen = {row[0]: row[1:] for row in rows_under(page, "Which settings")}
        assert "SCIP" in rows_under(page, "Versions")[0]
    assert header == ["kind", "best_fixed", "learned", "scip", "shipped"]
    cmir = next(row for row in kinds if row[0] == "cmir")  # what lot sizing calls for
    assert float(cmir[3].split()[0]) > 1
    groups = [chosen[f"settings: {group}"] for group in problems.TABLE.groups]
    assert all("%" in row[0] for row in groups) and any(float(row[1] or 0) > 0 for row in groups)


def test_tensorboard_gets_the_curves_and_the_config(finished):
    events = EventAccumulator(str(finished[0])).Reload()
    assert set(events.Tags()["scalars"]) >= {
        *(f"train/{name}" for name in ("reward", "high_loss", "high_entropy", "high_grad_norm")),
        *(f"episode/{name}" for name in ("time", "nodes", "gap", "share_kept")),
        *(f"data/{name}" for name in ("collecting_s", "learning_s", "policy_lag_batches")),
        "validation/evaluating_s",
    }
    assert events.Scalars("validation/against_scip")[-1].step == 12
    assert b"high_lr" in b"".join(events.PluginTagToContent("hparams").values())


@pytest.mark.parametrize(
    "overlay",
    [
        pytest.param(
            one, marks=() if one in ("cutsel_cuts_only", "cutsel_paper") else pytest.mark.slow
        )
        for one in OVERLAYS
    ],
)
def test_every_overlay_trains(overlay, cli):
    cli("fit", "--config", "cutsel", "--config", overlay, *LOTS)
    assert checkpoint.read("runs/cutsel/version_0")["global_step"] == 2


def test_a_resume_needs_only_the_checkpoint_and_new_flags_win(finished, cli):
    last = finished[0] / "checkpoints/last.ckpt"
    before = last.read_bytes()
    flags = ["--trainer.max_steps=14", "--model.high_lr=1e-5", "--data.workers=0"]

    cli("fit", f"--ckpt_path={last}", *flags)

    resumed = checkpoint.read("runs/cutsel/version_0/checkpoints/last.ckpt")
    assert resumed["global_step"] == 14 and last.read_bytes() == before
    assert 0.9e-5 < resumed["optimizer_states"][0]["param_groups"][0]["lr"] < 1e-5
    assert resumed["lit_rl"]["config"]["values"]["model"]["init_args"]["high_lr"] == 1e-5
    refusal = cli("fit", f"--ckpt_path={last}", "--task.split_seed=5", expect=2)
    assert "another task split" in refusal and "--init_from" in refusal


def test_a_warm_start_takes_the_weights_and_nothing_else(finished, cli):
    flags = ["fit", "--config=cutsel", *LOTS, f"--init_from={finished[0]}"]
    cli(*flags, "--trainer.max_steps=0")
    source, warmed = checkpoint.read(finished[0]), checkpoint.read("runs/cutsel/version_0")
    assert warmed["global_step"] == 0
    for name, tensor in source["state_dict"].items():
        assert not name.startswith("policy.") or torch.equal(tensor, warmed["state_dict"][name])
    assert "another shape" in cli(*flags, "--model.policy.width=8", expect=2)


def test_a_run_that_ends_before_its_first_step_says_so_and_leaves_the_shipped_policy(cli):
    # By time, the check of the prior could reset a group on the noise of one short solve.
    flags = "--task.measure=lp_iterations", "--trainer.max_time=00:00:00:00"
    out = cli("fit", "--config=cutsel", *LOTS, *flags)
    assert "No training happened" in out
    own, shipped = CutSelector.load("runs/cutsel/version_0", fallback=False), CutSelector.load()
    choices = []
    for selector in (own, shipped):
        attachment = selector.attach(model := problems.generated())
        model.presolve()
        choices.append(attachment.components["settings"].chosen)
    # The shipped policy has no say on these two groups.
    assert choices[0] == choices[1] | {"stalling": "stock", "parallel_cuts": "stock"}


def test_a_users_function_trains_and_a_setting_that_crashes_is_learned_away(cli, tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    groups = "{children: {up: {nodeselection/childsel: u}}}"
    flags = ["--task.instances=fragile:build", f"--task.groups={groups}", "--data.workers=1"]
    # A first batch may draw no crash, and Adam then needs several steps to take its own step back.
    flags += ["--task.validation_cases=2", "--task.test_cases=2", "--trainer.max_steps=8"]
    (tmp_path / "crashes.set").write_text("nodeselection/childsel = u\nconflict/enable = FALSE\n")

    cli("fit", "--config=cutsel", *QUICK, *flags, "--task.rival_settings=[crashes.set]")

    run = checkpoint.read(folder := Path("runs/cutsel/version_0"))
    training = run["lit_rl"]["training"]
    assert training["workers_replaced"] > 0 and not training["set_aside"]
    stock, crashing = run["state_dict"]["policy.settings.offset"][-1, :2]
    assert crashing < stock and "childsel" not in (folder / "best.set").read_text()
    assert "--trust fragile" in cli("evaluate", folder, expect=2)


def test_one_file_is_split_by_seed_and_the_verdict_says_so(cli, tmp_path):
    file = problems.write_instances(tmp_path, 1) / "lot_sizing0.mps"
    assert "split by SCIP seed" in cli("fit", "--config=cutsel", *TINY, f"--task.instances={file}")


def test_a_missing_config_is_asked_for(cli):
    assert "--config cutsel" in cli("fit", "--task.instances=mix", expect=2)


def test_a_folder_with_no_cuts_trains_its_settings_or_else_stops_early(cli, tmp_path):
    texts = [problems.PURE_LP, problems.INFEASIBLE, problems.UNBOUNDED, problems.PRESOLVED]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.lp").write_text(text)
    flags = ["fit", "--config=cutsel", *TINY, "--task.instances=."]
    message = cli(*flags, "--config=cutsel_cuts_only", expect=2)
    assert "no training case offers a choice" in message
    assert "Validation at step 2" in cli(*flags)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--task.instnaces=mix", "instnaces"),
        ("--trainer.max_stesp=3", "max_stesp"),
        ("--trainer.max_step=3", "did you mean max_steps"),
        ("--task.instance=mix", "did you mean instances"),
        ("--model.policy.wid=8", "wid"),
        ("--config=misspelt.yaml", "workres"),
        ("--config=broken.yaml", "broken.yaml"),
        ("--config=days.yaml", "in quotes"),
        ("--config=cutsell", "cutsell"),
        ("--task.measure=speed", "measure"),
        ("--task.rounds=-1", "task.rounds"),
        ("--data.workers=-1", "data.workers"),
        ("--model.policy.share=2", "model.policy.share"),
        ("--trainer.max_time=5min", "max_time"),
        ("--trainer.gradient_clip_val=1", "model.max_grad_norm"),
        ("--task.instances=empty", "empty: no .mps"),
        ("--task.instances=cut.mps", "cut.mps: truncated"),
        ("--task.settings=absent.set", "absent.set"),
        ("--task.parameters={limits/tiem: 1}", "limits/tiem"),
        (
            "--task.groups={mine: {loose: {numerics/feastol: 0.0001}}}",
            "mine.loose: numerics/feastol",
        ),
        ("--task.frozen_groups=[divng]", "divng"),
        ("--task.rival_settings=[absent.set]", "absent.set"),
        ("--task.instances=absent:build", "cannot import 'absent'"),
        ("--ckpt_path=cut.mps", "cut.mps: not a checkpoint"),
    ],
)
def test_bad_input_gets_one_line_and_no_run_folder(flag, words, cli, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.mps").write_text("NAME cut\nROWS\n N obj\nCOLU")
    (tmp_path / "misspelt.yaml").write_text("data:\n  init_args:\n    workres: 1\n")
    (tmp_path / "days.yaml").write_text("trainer:\n  max_time: 1:00:00:00\n")
    (tmp_path / "broken.yaml").write_text("data: [1,\n")

    message = cli("fit", "--config=cutsel", flag, expect=2)

    assert words in message and message.count("\n") == 1 and len(message) < 400
    assert not (tmp_path / "runs").exists()
