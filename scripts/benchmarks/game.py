"""The figures of games. Run one part at a time, on an otherwise idle machine.

    python scripts/benchmarks/game.py connect_four     # a default run, then the next three on it
    python scripts/benchmarks/game.py positions --run=RUN  # mistakes on solved positions
    python scripts/benchmarks/game.py match --run=RUN      # against OpenSpiel's MCTS
    python scripts/benchmarks/game.py move --run=RUN       # the time of a move in `play`
    python scripts/benchmarks/game.py open_spiel       # two games, with only --task.game changed
    python scripts/benchmarks/game.py tic_tac_toe      # the tutorial's run, against every defence

Further flags go to `fit`. The positions are Pascal Pons's six test sets, as a CSV file with the
columns `set`, `moves` (digits from 0 to 6) and `column_0` to `column_6` (the exact scores).
"""

import argparse
import csv
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import binomtest

from lit_rl import checkpoint
from lit_rl.evaluation.intervals import mean_with_interval
from lit_rl.parallel.pool import usable_cores
from lit_rl.search.matches import Positions, play_twice
from lit_rl.task import Row
from lit_rl.tasks.game import GamePlayer
from lit_rl.tasks.game.open_spiel import OpenSpielGame

ROOT = Path(__file__).resolve().parents[2]
OPEN_SPIEL_GAMES = "breakthrough(rows=6,columns=6)", "hex(board_size=7)"
ROOTS_AT_ONCE, OPENINGS_AT_ONCE = 125, 25


def fit(root: Path, config: str, *flags: str, cwd: Path | None = None) -> Path:
    started = time.monotonic()
    words = [sys.executable, str(ROOT / "scripts/fit.py"), f"--config={config}", *flags]
    subprocess.run([*words, f"--trainer.default_root_dir={root}"], check=True, cwd=cwd)
    run = max(root.glob(f"{config}/version_*"), key=lambda one: one.stat().st_mtime)
    print(f"== {time.monotonic() - started:.0f} s in all, for {run}", flush=True)
    return run


def on_all_cores(function: Callable[..., np.ndarray], jobs: list[Any]) -> np.ndarray:
    pool = ProcessPoolExecutor(usable_cores(), get_context("spawn"), torch.set_num_threads, (1,))
    with pool:
        return np.concatenate(list(pool.map(function, jobs)))


def mistakes(saved: checkpoint.SavedPolicy, simulations: int, rows: list[Row]) -> np.ndarray:
    """A move is a mistake if another has a better outcome: a win, a draw or a loss."""
    player = GamePlayer(saved, simulations)
    states = np.concatenate([player._replay(list(map(int, row["moves"]))) for row in rows])
    outcomes = np.sign([[float(row[f"column_{c}"] or "nan") for c in range(7)] for row in rows])
    return outcomes[np.arange(len(rows)), player._best(states)] != np.nanmax(outcomes, 1)


def positions(run: Path, options: argparse.Namespace) -> None:
    sets = defaultdict(list)
    for row in csv.DictReader(options.positions.read_text().splitlines()):
        sets[row["set"]].append(row)
    rows = [row for one in sets.values() for row in one[: options.limit]]
    jobs = [rows[first : first + ROOTS_AT_ONCE] for first in range(0, len(rows), ROOTS_AT_ONCE)]
    titles = np.array([row["set"] for row in rows])
    saved = checkpoint.SavedPolicy.from_checkpoint(checkpoint.read(run), run)
    for name, weights in (("trained", saved), ("untrained", saved.untrained())):
        is_wrong = on_all_cores(partial(mistakes, weights, options.simulations), jobs)
        groups = {title: is_wrong[titles == title] for title in sets} | {"all": is_wrong}
        for title, wrong in groups.items():
            low, high = binomtest(int(wrong.sum()), len(wrong)).proportion_ci(method="wilson")
            share = f"{wrong.mean():.2%} ({low:.1%} to {high:.1%})"
            print(f"== {name}, {title}: {share} of {len(wrong)}", flush=True)


def results_from(run: Path, simulations: int, seeds: range) -> np.ndarray:  # [openings, 2]
    """Play each seed's two random moves from both sides. OpenSpiel keeps its own board."""
    player, theirs = GamePlayer.load(run, simulations), OpenSpielGame("connect_four", {})
    rules, rngs = player._rules, [np.random.default_rng(seed) for seed in seeds]
    openings = [rng.integers(7, size=2).tolist() for rng in rngs]
    starts = np.concatenate([player._replay(opening) for opening in openings])
    moves_to = {start["state"].tobytes(): one for start, one in zip(starts, openings, strict=True)}

    def open_spiel_mcts(games: Positions) -> np.ndarray:
        states = [theirs.initial_state() for _ in games.states]
        for state, start, played in zip(states, games.starts, games.played, strict=True):
            for action in (*moves_to[start["state"].tobytes()], *played.tolist()):
                state.apply_action(action)
        return np.array(theirs.mcts_actions(states, 10_000, int(rngs[0].integers(2**31))))

    first, second = np.split(play_twice(rules, starts, player._actions, open_spiel_mcts).states, 2)
    return np.column_stack([rules.lead(first), -rules.lead(second)])


def match(run: Path, options: argparse.Namespace) -> None:
    seeds = range(options.limit or 100)
    jobs = [seeds[first : first + OPENINGS_AT_ONCE] for first in seeds[::OPENINGS_AT_ONCE]]
    results = on_all_cores(partial(results_from, run, options.simulations), jobs)
    points = (1 + results.mean(1)) / 2
    _, low, high = mean_with_interval(points, np.ones(len(points)), (0, 1))
    won, drawn, lost = (int((results == one).sum()) for one in (1, 0, -1))
    print(
        f"== against OpenSpiel's MCTS with 10,000 simulations: {points.mean():.1%} of the points "
        f"({low:.1%} to {high:.1%}), with {won} games won, {drawn} drawn and {lost} lost",
        flush=True,
    )


def move(run: Path, options: argparse.Namespace) -> None:
    """Time `choose` through whole games against itself, after a call that loads compiled code."""
    player, times = GamePlayer.load(run, options.simulations), []
    rules = player._rules
    player.choose([])
    for opening in np.flatnonzero(rules.legal(rules.initial))[:3].tolist():
        moves, states = [opening], rules.step(rules.initial, np.array([opening]))
        while rules.legal(states).any():
            started = time.perf_counter()
            moves.append(player.choose(moves))
            times.append(1000 * (time.perf_counter() - started))
            states = rules.step(states, np.array(moves[-1:]))
    print(f"== {len(times)} moves: {np.median(times):.0f} ms, and at most {max(times):.0f}")


def defences(run: Path, options: argparse.Namespace) -> None:
    """Try every sequence of replies, which includes all of minimax's."""
    sys.path.append(str(ROOT / "examples"))
    for simulations in (options.simulations, 16, 1):
        player = GamePlayer.load(run, simulations, trust=["tic_tac_toe"])
        rules, results = player._rules, []
        for side in (0, 1):
            states = rules.initial
            while len(states):
                is_over, legal = ~rules.legal(states).any(1), rules.legal(states)
                results += ((1 - 2 * side) * rules.lead(states)[is_over]).tolist()
                if len(own := np.flatnonzero(~is_over & (rules.team(states) == side))):
                    legal[own] = np.eye(rules.actions, dtype=bool)[player._best(states[own])]
                rows, actions = np.nonzero(legal)
                states = rules.step(states[rows], actions)
        print(f"== {simulations} simulations: lost {results.count(-1)} of {len(results)} games")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    on_a_run = {"positions": positions, "match": match, "move": move}
    parser.add_argument("part", choices=("connect_four", *on_a_run, "open_spiel", "tic_tac_toe"))
    parser.add_argument("--run", type=Path)
    parser.add_argument("--root", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--simulations", type=int, default=600)
    parser.add_argument("--limit", type=int, help="positions of each set, or openings (all; 100)")
    parser.add_argument(
        "--positions", type=Path, default=ROOT.parent / "shared/connect_four/positions.csv"
    )
    options, flags = parser.parse_known_args()
    if options.part in ("connect_four", "positions") and not options.positions.is_file():
        parser.error(f"--positions: no such file, {options.positions}")
    torch.set_num_threads(1)
    root = options.root.absolute()
    if options.part in on_a_run:
        if options.run is None:
            parser.error(f"{options.part} needs --run")
        if flags:
            parser.error(f"{options.part} runs no fit, so it takes no {flags[0]}")
        on_a_run[options.part](options.run, options)
    elif options.part == "connect_four":
        run = fit(root, "connect_four", *flags)
        for part in on_a_run.values():
            part(run, options)
    elif options.part == "open_spiel":
        for name in OPEN_SPIEL_GAMES:
            move(fit(root, "game", f"--task.game=open_spiel:{name}", *flags), options)
    else:
        run = fit(root, "game", "--config=tic_tac_toe.yaml", *flags, cwd=ROOT / "examples")
        defences(run, options)


if __name__ == "__main__":
    main()
