import csv
import io
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_rl import checkpoint
from lit_rl.errors import InputError
from lit_rl.tasks.game import GamePlayer, GameTask
from tests.processes import ROOT, command, output_of
from tests.product.test_manual import blocks
from tests.tasks.game.games import CONNECT_FOUR, PILE, TIC_TAC_TOE, minimax

PAGE = "docs/game_tutorial.md"
TRUST = "--trust=tic_tac_toe"
TINY = ["--task.envs_per_worker=8", "--task.validation_cases=2", "--task.test_cases=2"]
TINY += ["--task.simulations=2", "--task.validation_simulations=2", "--data.batch_size=16"]
TINY += ["--model.policy.simulations=4", "--model.policy.channels=4", "--trainer.max_steps=4"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The tutorial's run, shortened, with its two workers."""
    home = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("tutorial") / "mine")
    (line,) = re.findall("^lit-rl fit (.*?) *(?:#.*)?$", blocks(PAGE, "sh")[0], re.M)
    flags = "--trainer.max_steps=300", "--benchmark.every_steps=100", "--benchmark.at_once=3"
    flags += "--task.validation_cases=10", "--task.test_cases=25", "--task.simulations=8"
    flags += "--task.validation_simulations=2", "--task.envs_per_worker=64"
    output_of(command("fit", *shlex.split(line), *flags), home)
    sys.path.append(str(home))
    yield home / "runs/game/version_0"
    sys.path.remove(str(home))
    sys.modules.pop("tic_tac_toe", None)


@pytest.fixture
def one_scorer(monkeypatch):
    monkeypatch.setattr("lit_rl.evaluation.runner.usable_cores", lambda: 1)


def test_the_tutorial_shows_its_whole_game_and_its_python_runs(run, monkeypatch):
    rules, usage = blocks(PAGE, "python")
    assert rules in (ROOT / "examples/tic_tac_toe.py").read_text() and rules.count("\n") < 55
    monkeypatch.chdir(run.parents[2])
    exec(usage, given := {})
    assert given["action"] == 2


def test_the_network_has_learned_the_game(run):
    player = GamePlayer.load(run, simulations=1, trust=["tic_tac_toe"])  # its likeliest move
    untrained = GamePlayer(checkpoint.SavedPolicy.of(player._policy).untrained(), 1)
    rules, rng = player._rules, np.random.default_rng(0)
    states = rules.openings(rng.integers(7, size=500), rng)
    values = np.array(list(map(minimax, states["state"])))
    errors, blind_errors = (
        (values != list(map(minimax, rules.step(states, one._best(states))["state"]))).mean()
        for one in (player, untrained)
    )
    assert errors < blind_errors / 2


def test_results_count_both_sides_of_each_opening(run):
    summary = json.loads((run / "summary.json").read_text())
    assert [one["baseline"] for one in summary["comparisons"]] == ["mcts", "random", "untrained"]
    assert summary["comparisons"][1]["outcome"] == "better"
    assert "plain MCTS with 80 simulations" in summary["verdict"][0]
    rows = list(csv.DictReader((run / "results.csv").read_text().splitlines()))
    own = [r for r in rows if r["policy"] == "learned" and r["case"].endswith(" v random")]
    share = np.mean([[float(row["as_player_0"]), float(row["as_player_1"])] for row in own])
    assert len(own) == 25 and summary["comparisons"][1]["estimate"] == pytest.approx(2 * share - 1)
    assert f"{share:.0%} against random" in summary["verdict"][-1]


def test_checkpoints_are_rated_in_tensorboard_and_the_report_and_the_best_is_kept(run):
    curve = json.loads((run / "summary.json").read_text())["curve"]
    assert [list(point["games"]) for point in curve[:2]] == [
        ["mcts", "random"],
        ["mcts", "random", "step 100"],
    ]
    logged = EventAccumulator(str(run)).Reload().Scalars("validation/elo")
    assert len(logged) == 3 and logged[-1].value == pytest.approx(curve[-1]["elo"][0], abs=0.01)
    best = max(curve, key=lambda point: (point["elo"][0], point["step"]))
    assert checkpoint.read(run)["global_step"] == best["step"]
    assert re.search("Rating, from validation.*as player", (run / "report.html").read_text(), re.S)


def test_a_users_game_is_imported_only_with_trust(run, cli):
    with pytest.raises(InputError, match=r"trust=\['tic_tac_toe'\]"):
        GamePlayer.load(run)
    for words in (("play", run), ("evaluate", run), ("fit", f"--ckpt_path={run}")):
        assert "--trust tic_tac_toe" in cli(*words, expect=2)


def test_another_run_can_be_the_opponent_but_only_at_the_same_game(run, cli):
    flags = TRUST, "--workers=1", "--task.test_cases=6", "--out=out"
    assert "MCTS with 5 simulations" in cli("evaluate", run, *flags, f"--baselines={run},mcts:5")
    itself = json.loads(Path("out/summary.json").read_text())["comparisons"][0]
    assert (itself["estimate"], itself["wins"], itself["losses"]) == (0, 0, 0)
    assert "learned another game" in cli("evaluate", run, TRUST, f"--task.game={PILE}", expect=2)
    other = "--config=connect_four", TRUST, f"--task.opponents=[{run}]"
    assert "plays another game" in cli("fit", *other, expect=2)


def test_a_person_plays_and_wrong_moves_are_explained(run, cli, monkeypatch):
    cells = [column + row for row in "123" for column in "abc"]
    typed = ["?", "help", "", "z9", " B2", "b2", *cells]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed) + "\n"))
    output = cli("play", run, TRUST)
    assert re.search(r"Advice: \w\d\. Your expected share of the point after \w\d: \d+%", output)
    assert "'z9' is not a legal move here. Choose from a1 b1 c1" in output
    assert "You played b2." in output and "'b2' is not a legal move" in output
    assert output.endswith(("The trained player won.\n", "A draw.\n"))


def test_a_person_can_move_second_and_leave(run, cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("quit\n"))
    output = cli("play", run, TRUST, "--second", "--simulations=5")
    assert output.count("The trained player played") == 1 and output.endswith("left the game.\n")


@pytest.mark.parametrize("opponent", ["learned", "random", "mcts:20"])
def test_a_watched_game_is_repeated_by_its_seed(run, cli, opponent):
    words = "play", run, TRUST, "--watch", "--seed=3", f"--opponents={opponent}", "--simulations=20"
    assert (output := cli(*words)) == cli(*words)
    assert output.count("a b c") == output.count("played") + 1 and re.search("won|draw", output)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--simulations=0", "simulations must be an int from 1"),
        ("--opponents=greedy", "not one of learned, random, mcts"),
        ("--opponents=mcts:many", "expected mcts:SIMULATIONS"),
        ("--task.layouts=2", "is for Gongzhu"),
    ],
)
def test_a_bad_flag_of_play_is_named(run, cli, flag, message):
    assert message in cli("play", run, TRUST, flag, expect=2)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--task.simulations=0", "task.simulations must be 1 to"),
        ("--task.opening_moves=-1", "task.opening_moves must be 0 to"),
        ("--task.opponents=[mtcs]", "an opponent is mcts, random, untrained or a run"),
        ("--model.policy.channels=0", "model.policy.channels must be above 0"),
    ],
)
def test_a_bad_option_of_fit_is_named(cli, flag, message):
    assert message in cli("fit", "--config=connect_four", flag, expect=2)


def test_validation_and_test_play_different_openings():
    task = GameTask(game=TIC_TAC_TOE, validation_cases=20, test_cases=20)
    sides = task.named_baselines(["random"]) * 2
    validation, test, again = (
        task.play(*sides, task.cases(split)) for split in ("validation", "test", "test")
    )
    assert validation != test == again


@pytest.mark.usefixtures("one_scorer")
def test_connect_four_resumes_with_its_ratings_but_not_as_another_game(cli):
    cli("fit", "--config=connect_four", *TINY, "--data.workers=0", "--task.opponents=[random]")
    resume = "fit", "--ckpt_path=runs/connect_four/version_0"
    cli(*resume, "--trainer.max_steps=6")
    curve = json.loads(Path("runs/connect_four/version_1/summary.json").read_text())["curve"]
    assert [(point["step"], len(point["elo"])) for point in curve] == [(4, 3), (6, 3)]
    assert GamePlayer.load("runs/connect_four/version_1").choose([0, 6, 0, 6, 0, 6]) == 0
    assert "another task game" in cli(*resume, "--task.game_kwargs={rows: 6}", expect=2)


@pytest.mark.usefixtures("one_scorer")
def test_an_open_spiel_game_trains_and_is_played_with_no_trust(cli, monkeypatch):
    game = "--task.game=open_spiel:breakthrough(rows=5,columns=4)"
    assert "plain MCTS with 20" in cli("fit", "--config=game", game, *TINY, "--data.workers=0")
    monkeypatch.setattr("sys.stdin", io.StringIO("a5a4\nA5A4\n"))
    output = cli("play", "runs/game/version_0", "--simulations=8")
    assert "You played a5a4." in output and "'A5A4' is not a legal move" in output


@pytest.mark.slow
@pytest.mark.parametrize("game", [CONNECT_FOUR, PILE, "open_spiel:hex(board_size=4)"])
def test_two_ranks_train_by_the_clock_and_resume(game, tmp_path):
    flags = [
        *TINY[:-1],
        "--trainer.devices=2",
        "--data.workers=1",
        "--trainer.max_time=00:00:00:10",
    ]
    output_of(command("fit", "--config=game", f"--task.game={game}", *flags), tmp_path)
    first = tmp_path / "runs/game/version_0/checkpoints/last.ckpt"
    steps = checkpoint.read(first)["global_step"] + 5
    flags = [f"--trainer.max_steps={steps}", "--trainer.max_time=null", "--trust=tests.tasks.game"]
    output_of(command("fit", f"--ckpt_path={first}", *flags), tmp_path)
    resumed = checkpoint.read(tmp_path / "runs/game/version_1/checkpoints/last.ckpt")
    assert resumed["global_step"] == steps > 5
