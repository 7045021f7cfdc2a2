"""`sweep`: search a config's keys on validation, and test the best trial alone."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from lit_rl.commands.fit import parsed
from lit_rl.commands.parsing.fit_cli import FitCLI
from lit_rl.commands.sweeping.passwords import private_flags, public_words
from lit_rl.errors import InputError, WorkerError, missing_extra, require, require_positive
from lit_rl.evaluation import evaluate
from lit_rl.evaluation.tables import as_text
from lit_rl.parallel.fork_server import exit_with_parent
from lit_rl.utils.files import claim_version, read_text, write_text
from lit_rl.utils.imports import library_path
from lit_rl.utils.locks import working_in

_DEFAULT_BUDGET_S = 900.0


def run(argv: list[str]) -> None:
    """Run the command."""
    options, words = _parser().parse_known_args(argv)
    require(find_spec("optuna"), missing_extra("sweep", "sweep"))
    require_positive("sweep", budget_s=options.budget_s, trials=options.trials)
    if options.trials_of is not None:
        from lit_rl.commands.sweeping.trials import run_trials

        exit_with_parent()
        run_trials(options.trials_of, json.load(sys.stdin))
        return
    with _reopen(options, words) if options.resume else _open(options, words) as (folder, private):
        print(f"Sweep folder: {folder}", flush=True)
        try:
            _search(folder, private)
            _test_winner(folder, private)
        except KeyboardInterrupt as error:
            error.add_note(f"Resume with: lit-rl sweep --resume {folder}")
            raise


@contextmanager
def _open(options: argparse.Namespace, words: list[str]) -> Iterator[tuple[Path, list[str]]]:
    """Yield a new sweep's folder, and the flags that must not be saved in it."""
    from lit_rl.commands.sweeping.space import read_space
    from lit_rl.commands.sweeping.study import Sweep

    require(options.space, "give --space FILE, or --resume FOLDER")
    written, cli = read_space(options.space.expanduser()), _trial(words)
    try:
        written = {key: _checked(key, values, words) for key, values in written.items()}
    except InputError as error:
        raise InputError(f"{options.space}: {error}") from None
    root = Path(cli.config.trainer.default_root_dir).expanduser().absolute()
    folder = claim_version(root / "sweeps" / cli.name)
    budget_s = options.budget_s or _DEFAULT_BUDGET_S
    with working_in(folder):
        words = public_words(words, cli)
        Sweep(words, written, budget_s, options.trials, str(Path.cwd())).write(folder)
        yield folder, private_flags(cli)


def _trial(words: list[str]) -> FitCLI:
    cli = parsed(words)
    require(
        cli.resumed is None, "a sweep takes no --ckpt_path: use --init_from, or --resume FOLDER"
    )
    require(cli.trainer.world_size == 1, "a sweep runs each trial on one device")
    return cli


def _checked(key: str, values: Any, words: list[str]) -> Any:
    """Try a key's choices, or the ends of its range. Return them, in the key's own type."""
    from lit_rl.commands.sweeping.space import as_flags, distributions, extremes

    setting: Any = None
    for value in extremes(distributions({key: values})[key]):
        cli = _trial([*words, *(flags := as_flags({key: value}))])
        require(public_words(flags, cli) == flags, f"{key}: a space is saved, so give no password")
        setting = cli.config.as_dict()
    if isinstance(values, list):
        return values
    for name in key.split("."):
        if isinstance(setting, dict):  # a flag may leave out `init_args`
            setting = (setting.get("init_args", {}) | setting).get(name)
    if isinstance(setting, float):  # so that a range from 0 to 1 is not just those two
        return values | {end: float(values[end]) for end in ("low", "high")}
    return values


@contextmanager
def _reopen(options: argparse.Namespace, words: list[str]) -> Iterator[tuple[Path, list[str]]]:
    from lit_rl.commands.sweeping.study import Sweep

    require(not words and not options.space, "--resume takes only --budget_s and --trials")
    sweep = Sweep.read(folder := options.resume.expanduser().absolute())
    require(sweep.directory == str(Path.cwd()), f"resume this sweep from {sweep.directory}")
    budget_s, trials = options.budget_s or sweep.budget_s, options.trials or sweep.trials
    with working_in(folder):  # or the trial under way would be taken for a lost one, and closed
        words = public_words(sweep.words, cli := _trial(sweep.words))
        replace(sweep, words=words, budget_s=budget_s, trials=trials).write(folder)
        yield folder, private_flags(cli)


def _search(folder: Path, private: list[str]) -> None:
    """Run the trials in another process, so that even a crash in native code costs only one."""
    from lit_rl.commands.sweeping.study import Sweep, fail_unfinished, open_study
    from lit_rl.commands.sweeping.trials import FAILURES_IN_A_ROW, announce, is_over, only_fails

    program = "from lit_rl.cli import main; main()"
    line = [sys.executable, "-P", "-c", program, "sweep", f"--trials_of={folder}"]
    env = os.environ | {"PYTHONPATH": library_path()}
    fail_unfinished(open_study(folder))
    while not is_over(Sweep.read(folder), open_study(folder)):
        with subprocess.Popen(line, env=env, stdin=subprocess.PIPE, text=True) as process:
            try:
                process.communicate(json.dumps(private))
            finally:
                process.terminate()
        code = process.returncode
        lost = fail_unfinished(open_study(folder))
        if code and not lost:
            sys.exit(code)  # it has said why
        for trial in lost:
            announce(trial, f"failed: its process ended with status {code}")
    if only_fails(open_study(folder)):
        print(f"The search ends here, since {FAILURES_IN_A_ROW} trials in a row have failed.")


def _test_winner(folder: Path, private: list[str]) -> None:
    from lit_rl.commands.sweeping.study import open_study
    from lit_rl.commands.sweeping.trials import describe

    study = open_study(folder)
    if not any(trial.state.name == "COMPLETE" for trial in study.trials):
        raise WorkerError(f"no trial gave a result: see {folder / 'trials.log'}")
    best = study.best_trial
    run, modules = folder / best.user_attrs["run"], best.user_attrs["modules"]
    config = yaml.safe_load(read_text(run / "config.yaml"))
    del config["trainer"]["default_root_dir"]
    write_text(folder / "best.yaml", yaml.safe_dump(config, sort_keys=False))
    print(f"\nThe best of {len(study.trials)} is trial {best.number}: {describe(best.params)}.")
    private = [flag for flag in private if flag[2:].partition("=")[0] not in best.params]
    cli = parsed([f"--ckpt_path={run}", *private, *(f"--trust={module}" for module in modules)])
    with closing(cli.task):
        cli.datamodule.check(cli.model, cli.trainer.strategy.root_device)
        summary = evaluate(cli.task, run, trust=modules)
    print(f"\n{as_text(summary)}\n\nIts config: {folder / 'best.yaml'}\nIts run folder: {run}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lit-rl sweep",
        description=__doc__,
        epilog="All other options are fit's, such as --config NAME, and hold for every trial.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--space", type=Path, metavar="FILE", help="the keys to search, with their ranges")
    add("--budget_s", type=float, help=f"seconds for all trials ({_DEFAULT_BUDGET_S:g})")
    add("--trials", type=int, help="also end after so many")
    add("--resume", type=Path, metavar="FOLDER", help="go on with an earlier sweep")
    add("--trials_of", type=Path, help=argparse.SUPPRESS)
    return parser
