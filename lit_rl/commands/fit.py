"""`fit`: train, then evaluate the best checkpoint on the test split."""

import argparse
import logging
import shlex
import shutil
import sys
import time
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.commands.configs import concise, root_cause
from lit_rl.commands.fit_cli import FitCLI
from lit_rl.data.time_sheet import time_left_s
from lit_rl.evaluation.report import as_text
from lit_rl.evaluation.results import evaluate
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Task


def run(argv: list[str]) -> None:
    """Run the command."""
    started = time.monotonic()
    _quieten_lightning()
    try:
        cli = FitCLI(argv)
    except argparse.ArgumentError as error:
        raise concise(error) from None
    except (ValueError, MisconfigurationException) as error:
        raise root_cause(error) from None
    with closing(cli.task):
        _fit_and_test(cli, started)


def _fit_and_test(cli: FitCLI, started: float) -> None:
    folder, task = cli.open_run(), cli.task
    trust = "".join(f" --trust {module}" for module in cli.own_modules)
    try:
        for line in cli.datamodule.forecast(time_left_s(cli.trainer)):
            print(line, flush=True)
        cli.trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=cli.config.ckpt_path)
    except BaseException as error:
        if (last := folder / "checkpoints" / "last.ckpt").exists():
            error.add_note(
                f"Resume with: {_program('fit')} --ckpt_path={shlex.quote(str(last))}{trust}"
            )
        raise
    training = cli.datamodule.summary() | {"steps": cli.trainer.global_step}
    if skipped := training.get("skipped"):
        listed = "; ".join(f"{case} ({reason})" for case, reason in list(skipped.items())[:5])
        print(f"Training cases with nothing to teach: {len(skipped)}, such as {listed}.")
    try:
        summary = _test(task, folder, training)
    except KeyboardInterrupt as error:
        error.add_note(
            f"Finish the test with: {_program('evaluate')} {shlex.quote(str(folder))}{trust}"
        )
        raise
    print(f"\n{as_text(summary)}\n\nRun folder: {folder} ({time.monotonic() - started:.0f} s)")


def _program(command: str) -> str:
    """Spell a command so that it works as typed, also where the environment is not activated."""
    installed = Path(sys.executable).with_name("lit-rl")
    needs_path = installed.exists() and shutil.which("lit-rl") != str(installed)
    return f"{shlex.quote(str(installed)) if needs_path else 'lit-rl'} {command}"


def _test(task: Task, folder: Path, training: dict[str, Any]) -> dict[str, Any]:
    best = checkpoint.read(folder)
    policy = SavedPolicy.from_checkpoint(best, folder, task.trust)
    if task.tune(policy.contender()):
        best["lit_rl"]["task"]["state"] = task.state_dict()
        checkpoint.write(best, checkpoint.locate(folder))
    print(f"Testing best.ckpt, from step {best['global_step']}.", flush=True)
    facts = {
        "gained": policy.gained,
        "validation": best["lit_rl"]["validation"],
        "training": training,
    }
    with Runner(task) as runner:
        return evaluate(runner, [policy.contender()], task.baselines(), folder, facts)


def _quieten_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # The DataModule restores its own place in the stream, and a batch is not made of rows.
    for message in (
        "You're resuming from a checkpoint that ended",
        "Trying to infer the `batch_size`",
        r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
        "GPU available but not used",
        r"Found \d+ module\(s\) in eval mode",  # a target network
    ):
        warnings.filterwarnings("ignore", message=message)
