"""Opening a sweep, seeing its trials through, and testing the best."""

import argparse
import json
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from lit_rl.commands.fit import parsed
from lit_rl.commands.parsing.fit_cli import FitCLI
from lit_rl.commands.sweeping.passwords import private_flags, public_words
from lit_rl.commands.sweeping.space import as_flags, distributions, extremes, read_space
from lit_rl.commands.sweeping.study import Sweep, fail_unfinished, open_study
from lit_rl.commands.sweeping.trials import (
    FAILURES_IN_A_ROW,
    announce,
    describe,
    is_over,
    only_fails,
)
from lit_rl.errors import InputError, WorkerError, require
from lit_rl.evaluation.best import evaluate_best
from lit_rl.evaluation.tables import as_text
from lit_rl.utils.files import claim_version, read_text, write_text
from lit_rl.utils.imports import library_path
from lit_rl.utils.locks import working_in


def conduct(options: argparse.Namespace, words: list[str], default_budget_s: float) -> None:
    """Start or resume a sweep. `words` are the flags of `fit`."""
    if options.resume:
        require(not words and not options.space, "--resume takes only --budget_s and --trials")
        sweep = Sweep.read(folder := options.resume.expanduser().absolute())
        require(sweep.directory == str(Path.cwd()), f"resume this sweep from {sweep.directory}")
        cli = _trial(sweep.words)
    else:
        require(options.space, "give --space FILE, or --resume FOLDER")
        cli = _trial(words)
        sweep = Sweep(words, _space(options.space, words), default_budget_s, None, str(Path.cwd()))
        root = Path(cli.config.trainer.default_root_dir).expanduser().absolute()
        folder = claim_version(root / "sweeps" / cli.name)
    budget_s, trials = options.budget_s or sweep.budget_s, options.trials or sweep.trials
    with working_in(folder):  # or a trial under way would be taken for a lost one, and closed
        public, private = public_words(sweep.words, cli), private_flags(cli)
        replace(sweep, words=public, budget_s=budget_s, trials=trials).write(folder)
        print(f"Sweep folder: {folder}", flush=True)
        try:
            _search(folder, private)
            _test_winner(folder, private)
        except KeyboardInterrupt as error:
            error.add_note(f"Resume with: lit-rl sweep --resume {folder}")
            raise


def _space(path: Path, words: list[str]) -> dict[str, Any]:
    written = read_space(path.expanduser())
    try:
        distributions(written)  # the form of every key, before any is tried
        return {key: _checked(key, values, words) for key, values in written.items()}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _trial(words: list[str]) -> FitCLI:
    cli = parsed(words)
    require(
        cli.resumed is None, "a sweep takes no --ckpt_path: use --init_from, or --resume FOLDER"
    )
    require(cli.trainer.world_size == 1, "a sweep runs each trial on one device")
    return cli


def _checked(key: str, values: Any, words: list[str]) -> Any:
    """Try a key's choices, or the ends of its range. Return them, in the key's own type."""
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


def _search(folder: Path, private: list[str]) -> None:
    """Run the trials in another process, so that even a crash in native code costs only one."""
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
        summary = evaluate_best(cli.task, run, modules)
    print(f"\n{as_text(summary)}\n\nIts config: {folder / 'best.yaml'}\nIts run folder: {run}")
