"""`fit`: train, then evaluate the best checkpoint on the test split."""

import argparse
import errno
import logging
import re
import shlex
import shutil
import sys
import threading
import time
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lit_rl.commands.parsing.fit_cli import FitCLI
from lit_rl.commands.parsing.messages import root_cause
from lit_rl.commands.run_folder import Run, open_run
from lit_rl.errors import WorkerError
from lit_rl.evaluation.best import evaluate_best
from lit_rl.evaluation.tables import as_text
from lit_rl.utils.locks import working_in

_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def run(argv: list[str]) -> None:
    """Run the command."""
    started = time.monotonic()
    cli = parsed(argv)
    if not cli.trainer.is_global_zero:
        _fit(cli)
        return
    threading.excepthook = _unless_from_tensorboard
    with closing(cli.task), working_in((opened := open_run(cli)).folder):
        _fit_and_test(cli, opened, started)


def parsed(argv: list[str]) -> FitCLI:
    """Build a run's objects, or raise an `InputError`."""
    _quieten_lightning()
    try:
        return FitCLI(argv)
    except (ValueError, argparse.ArgumentError, MisconfigurationException) as error:
        raise root_cause(error) from None


def _fit(cli: FitCLI, folder: Path | None = None) -> None:
    try:
        cli.trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=cli.config.ckpt_path)
    except OSError as error:
        if error.errno in _FULL and error.filename is None:  # TensorBoard's names no file
            raise OSError(f"cannot write in {folder}: {error.strerror}") from None
        raise
    except RuntimeError as error:
        if cli.trainer.world_size > 1 and re.search(r"gloo/transport|NCCL", str(error)):
            raise WorkerError("another rank has stopped, or cannot be reached") from None
        raise


def _fit_and_test(cli: FitCLI, opened: Run, started: float) -> None:
    folder = opened.folder
    try:
        if cli.trainer.num_nodes > 1:
            print(f"Training starts once all {cli.trainer.num_nodes} nodes have.", flush=True)
        _fit(cli, folder)
        _report_unused_cases(cli.datamodule.summary())
        summary = evaluate_best(cli.task, folder, opened.own_modules)
    except BaseException as error:
        _add_next_command(error, cli, opened)
        raise
    print(f"\n{as_text(summary)}\n\nReport: {folder / 'report.html'}")
    print(f"Run folder: {folder} ({time.monotonic() - started:.0f} s)")


def _add_next_command(error: BaseException, cli: FitCLI, opened: Run) -> None:
    """Say how to go on from where the run stopped."""
    folder = opened.folder
    trust = "".join(f" --trust {module}" for module in opened.own_modules)
    if (folder / "results.csv").exists():  # so a guard has been tuned, which `evaluate` does not
        command = f"{_program('evaluate')} {shlex.quote(str(folder))}"
        error.add_note(f"Finish the test with: {command}{trust}")
    elif (last := folder / "checkpoints" / "last.ckpt").exists():
        error.add_note(
            f"Resume with: {_program('fit')} --ckpt_path={shlex.quote(str(last))}{trust}"
        )
        if cli.trainer.num_nodes > 1:
            error.add_note("Give that to the same launchers, or add --trainer.num_nodes=1.")


def _report_unused_cases(training: dict[str, Any]) -> None:
    if skipped := training.get("skipped"):
        listed = "; ".join(f"{case} ({reason})" for case, reason in list(skipped.items())[:5])
        print(f"Training cases with nothing to teach: {len(skipped)}, such as {listed}.")
    if set_aside := training.get("set_aside"):
        print(f"Set aside, as they kept ending their workers: {', '.join(set_aside)}.")


def _program(command: str) -> str:
    """Spell a command so that it works as typed, also where the environment is not activated."""
    installed = Path(sys.executable).with_name("lit-rl")
    needs_path = installed.exists() and shutil.which("lit-rl") != str(installed)
    return f"{shlex.quote(str(installed)) if needs_path else 'lit-rl'} {command}"


def _unless_from_tensorboard(failure: threading.ExceptHookArgs) -> None:
    """Its writer raises the same error again in the trainer, which reports it."""
    if not type(failure.thread).__module__.startswith("tensorboard."):
        threading.__excepthook__(failure)


def _quieten_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # The DataModule restores its own place in the stream, and a batch is not made of rows.
    for message in (
        "You're resuming from a checkpoint that ended",
        "Trying to infer the `batch_size`",
        r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
        r"Be aware that when using .ckpt_path.*\['Timer'\]",  # resumed with no time limit
        "GPU available but not used",
        "The AccumulateGrad node's stream",  # Lightning builds DDP on a CUDA stream of its own
        "You called `self.log",  # on a rank with no logger
        r"Found \d+ module\(s\) in eval mode",  # a target network
    ):
        warnings.filterwarnings("ignore", message=message)
