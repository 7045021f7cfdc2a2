"""`play`: a game of Gongzhu in the terminal, with a trained player as partner and opponents."""

import argparse
import io
import os
import secrets
import sys
from contextlib import suppress

import numpy as np

from lit_rl.errors import require
from lit_rl.tasks.gongzhu.game import GongzhuGame
from lit_rl.tasks.gongzhu.matches import OPPONENTS, opponent
from lit_rl.tasks.gongzhu.player import Player
from lit_rl.tasks.gongzhu.screen import Screen
from lit_rl.tasks.gongzhu.terminal import RULES, Quit, TerminalGame
from lit_rl.tasks.gongzhu.views import Views


def run(argv: list[str]) -> None:
    """Run the command."""
    options = _parser().parse_args(argv)
    seed = secrets.randbelow(1_000_000) if options.seed is None else options.seed
    require(seed >= 0, f"--seed must be 0 or more, not {seed}")
    player = Player.load(options.run, layouts=options.layouts, seed=seed, trust=options.trust)
    learned = player._cards
    rival = learned if options.opponents == "learned" else opponent(options.opponents, seed)
    print(f"Gongzhu. For this deal again, add --seed={seed}.", flush=True)
    if not options.watch:
        print(RULES, flush=True)
    # Numba loads its code, or compiles it the first time: better now than in the middle of a trick.
    for program in (learned, rival):
        program(Views(np.array([0x1FFF]), np.array([0]), np.array([[13]])))
    with suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` the arrow keys)
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    state = GongzhuGame().start(1, np.random.default_rng(seed))[0]
    seats = [learned if options.watch else None, rival, learned, rival]
    try:
        TerminalGame(state, seats, player, _screen("South" if options.watch else "You")).play()
    except Quit:
        print("\nYou left the game.")


def _screen(first_seat: str) -> Screen:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    has_symbols = sys.stdout.encoding.lower().startswith("utf")
    seats = first_seat, "East", "North", "West"
    return Screen(sys.stdout.isatty() and not is_plain, has_symbols, seats)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lit-rl play", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="a run folder or checkpoint (the shipped player)")
    add("--watch", action="store_true", help="step through a game between programs, hands open")
    add("--opponents", choices=["learned", *OPPONENTS], default="learned", help="East and West")
    add("--seed", type=int, help="picks the deal (a new one)")
    add(
        "--task.layouts",
        dest="layouts",
        type=int,
        help="determinizations (deals of the hidden cards) searched for each move (the run's)",
    )
    add("--trust", action="append", metavar="MODULE", help="a module that RUN may import")
    return parser
