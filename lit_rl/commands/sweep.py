"""`sweep`: search a config's keys on validation, and test the best trial alone."""

import argparse
import json
import sys
from importlib.util import find_spec
from pathlib import Path

from lit_rl.errors import missing_extra, require, require_positive
from lit_rl.parallel.fork_server import exit_with_parent
from lit_rl.utils.imports import import_for_good

_BUDGET_S = 900.0


def run(argv: list[str]) -> None:
    """Run the command."""
    options, words = _parser().parse_known_args(argv)
    require(find_spec("optuna"), missing_extra("sweep", "sweep"))
    require_positive("sweep", budget_s=options.budget_s, trials=options.trials)
    if options.trials_of is None:  # either module needs Optuna, so it is imported only now
        import_for_good("lit_rl.commands.sweeping.search").conduct(options, words, _BUDGET_S)
    else:
        exit_with_parent()
        trials = import_for_good("lit_rl.commands.sweeping.trials")
        trials.run_trials(options.trials_of, json.load(sys.stdin))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lit-rl sweep",
        description=__doc__,
        epilog="All other options are fit's, such as --config NAME, and hold for every trial.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--space", type=Path, metavar="FILE", help="the keys to search, with their ranges")
    add("--budget_s", type=float, help=f"seconds for all trials ({_BUDGET_S:g})")
    add("--trials", type=int, help="also end after so many")
    add("--resume", type=Path, metavar="FOLDER", help="go on with an earlier sweep")
    add("--trials_of", type=Path, help=argparse.SUPPRESS)
    return parser
