import csv
import io
import json
import re
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_rl.tasks.gongzhu import Gongzhu, Player
from lit_rl.tasks.gongzhu.names import NAMES
from lit_rl.tasks.gongzhu.player import SHIPPED

QUICK = ["--task.envs_per_worker=16", "--task.validation_cases=6", "--task.test_cases=8"]
QUICK += ["--task.layouts=2", "--data.workers=0", "--data.batch_size=64", "--trainer.max_steps=40"]
ANY_CARD = "\n".join(NAMES * 13) + "\n"


def test_a_run_trains_plays_matches_and_can_be_matched_and_played(cli, monkeypatch):
    monkeypatch.setattr("lit_rl.evaluation.runner.usable_cores", lambda: 1)
    output, run = (
        cli("fit", "--config=gongzhu", *QUICK, "--task.opponents=[all]"),
        Path("runs/gongzhu/version_0"),
    )
    assert re.search(r"Validation at step 40: .* to greedy, .* to rules", output)
    tags = EventAccumulator(str(run)).Reload().Tags()["scalars"]
    assert {"fresh/loss", "train/rmse", "validation/against_rules_low"} <= set(tags)

    rows = list(csv.DictReader((run / "results.csv").read_text().splitlines()))
    comparisons = json.loads((run / "summary.json").read_text())["comparisons"]
    assert [one["baseline"] for one in comparisons] == ["greedy", "rules", "random"]
    match = [row for row in rows if row["case"].endswith(" v rules")]
    lead = sum(float(row["points"]) * (1 if row["policy"] == "learned" else -1) for row in match)
    assert len(rows) == 48 and comparisons[1]["estimate"] == pytest.approx(lead / 8)

    cli(
        "evaluate",
        "--workers=1",
        "--task.test_cases=30",
        run,
        f"--baselines={run},shipped,untrained",
    )
    summary = json.loads((run / "evaluations/version_0/summary.json").read_text())
    itself, shipped, untrained = summary["comparisons"]
    assert abs(itself["estimate"]) < 5 and shipped["outcome"] == "worse" and untrained["wins"]
    assert Player.load(run).choose(1, [*NAMES[:12], "HA"], 0, ["H2"]) == "HA"
    assert "use --init_from" in cli("fit", f"--ckpt_path={SHIPPED}", expect=2)
    assert "another task split" in cli("fit", f"--ckpt_path={run}", "--task.split_seed=1", expect=2)


def test_validation_and_test_play_different_deals():
    task = Gongzhu(validation_cases=20, test_cases=20)
    sides = task.named_baselines(["rules", "random"])
    validation, test, again = (
        task.play(*sides, task.cases(s)) for s in ("validation", *["test"] * 2)
    )
    assert validation != test == again


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--task.layouts=0", "task.layouts must be 1 or more"),
        ("--task.base_simulations=100000", "at most 1,000,000"),
        ("--task.opponents=[gredy]", "an opponent is greedy, rules"),
        ("--model.policy.widths=[]", "widths must be"),
    ],
)
def test_a_bad_option_is_named(cli, flag, message):
    assert message in cli("fit", "--config=gongzhu", flag, expect=2)


def test_the_papers_network_has_its_size(cli):
    printed = cli("fit", "--config=gongzhu", "--config=gongzhu_gpu", "--print_config")
    assert re.search(r"widths:\s+- 2048\s+- 2048\s+- 512\s+blocks: 10", printed)


def test_a_person_plays_a_whole_game_and_wrong_cards_are_explained(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"?\nhelp\n\nzz\n{ANY_CARD}"))
    output = cli("play", "--seed=1", "--task.layouts=2")
    for part in ("Advice", "'zz' is not a card", "You do not hold", "You must follow", "Trick 13"):
        assert part in output
    assert len(set(re.findall(r"You (\S+?)[,:]", output))) == 13 and "\x1b" not in output
    ours, theirs = map(int, re.findall(r"and \w+: ([+-]\d+)", output))
    assert f"win by {abs(ours - theirs)}." in output


@pytest.mark.parametrize("typed", ["", "quit\n"])
def test_a_person_can_leave(cli, monkeypatch, typed):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    output = cli("play", "--task.layouts=1")
    assert output.endswith("You left the game.\n") and output.count("Hand") == 1


def test_watching_on_a_terminal_is_coloured_and_waits_after_each_trick(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("\n" * 12))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    output = cli("play", "--watch", "--opponents=greedy", "--task.layouts=1")
    assert output.count("Press Enter") == 12 and "Result" in output and "\x1b[31m♥A" in output


def test_the_shipped_player_is_small():
    assert SHIPPED.stat().st_size <= 3_000_000
