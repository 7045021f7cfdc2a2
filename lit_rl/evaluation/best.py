"""The end of a run: its best checkpoint on the test split."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_rl import checkpoint
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.imports import Trust
from lit_rl.task import Task


def evaluate(
    task: Task, run: str | os.PathLike[str], *, trust: Sequence[str] = ()
) -> dict[str, Any]:
    """Test a run's best checkpoint as `fit` does, and write the results and report into the run.

    Args:
        task: The task that the run was trained on, with the same options.
        run: The folder that holds `checkpoints`: with a plain Trainer, `trainer.log_dir`.
        trust: Modules of your own that the checkpoint may import, such as your policy's.

    Returns:
        The content of summary.json. Its `verdict` is a list of sentences.
    """
    path = checkpoint.locate(run)
    best = checkpoint.read(path, checkpoint.class_path(type(task)))
    trusted = Trust(Trust.of(trust).modules + task.trust.modules, task.trust.own_words)
    policy = checkpoint.SavedPolicy.from_checkpoint(best, run, trusted)
    task.prepare()
    if task.tune(policy.contender()):
        best["lit_rl"]["task"]["state"] = task.state_dict()
        checkpoint.write(best, path)
    print(f"Testing {path.name}, from step {best['global_step']}.", flush=True)
    facts = facts_of(path) | {"gained": policy.gained}
    with Runner(task) as runner:
        return run_test(
            runner, policy.contender(), task.baselines(), checkpoint.home_of(path), facts
        )


def facts_of(path: Path) -> dict[str, Any]:
    """Return what a summary tells of the training behind a checkpoint."""
    header, latest = checkpoint.read(path)["lit_rl"], checkpoint.latest_header(path)
    return {
        "validation": header["validation"],
        "training": latest["training"],
        "curve": latest["curve"],
        "config": latest["config"] and latest["config"]["values"],
    }
