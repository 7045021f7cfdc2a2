"""The end of a run: its best checkpoint on the test split."""

import copy
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, cast

from lit_rl import checkpoint
from lit_rl.errors import InputError
from lit_rl.evaluation.hooks import Tunable
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Task
from lit_rl.utils.files import claim_version
from lit_rl.utils.logs import get_logger
from lit_rl.utils.outcome import outcome_of
from lit_rl.utils.trust import Trust

log = get_logger(__name__)


def evaluate(
    task: Task, run: str | os.PathLike[str], *, trust: Sequence[str] = ()
) -> dict[str, Any]:
    """Test a run's best checkpoint as `fit` does, and write the results and report into the run.

    Args:
        task: The task that the run was trained on. If its options give another split, it is
            tested as by the `evaluate` command: on cases that the run has not seen, into
            `evaluations/version_N`.
        run: The folder that holds `checkpoints`: with a plain Trainer, `trainer.log_dir`.
        trust: Modules of your own that the checkpoint may import, such as your policy's.

    Returns:
        The content of summary.json. Its `verdict` is a list of sentences.
    """
    path = checkpoint.locate(run)
    best = checkpoint.read(path, checkpoint.class_path(type(task)))
    trusted = Trust(Trust.of(trust).modules + task.trust.modules, task.trust.own_words)
    policy = checkpoint.SavedPolicy.from_checkpoint(best, run, trusted)
    require_trained(best, run)
    task.prepare()
    facts, home = facts_of(path) | {"gained": policy.gained}, checkpoint.home_of(path)
    state, task.run_folder = best["lit_rl"]["task"]["state"], home
    if task.state_dict().get("split") != state.get("split"):
        with closing(_unprepared(task)) as other:
            other.load_state_dict(state, "evaluate")
            other.prepare()
            return _test(other, policy, claim_version(home / "evaluations"), facts)
    if isinstance(task, Tunable):
        tune(task, policy, path)
    log.info(f"Testing {path.name}, from step {best['global_step']}.")
    summary = _test(task, policy, home, facts)
    stamp(path, summary)
    return summary


def tune(task: Task, policy: checkpoint.SavedPolicy, path: Path) -> None:
    """Run a prepared `Tunable` task's phase between training and the test, and save its result."""
    content, task.run_folder = checkpoint.read(path), checkpoint.home_of(path)
    cast(Tunable, task).tune(policy.contender())
    content["lit_rl"]["task"]["state"] = task.state_dict()
    checkpoint.write(content, path)


def require_trained(content: checkpoint.Checkpoint, origin: object) -> None:
    """Refuse weights that are still as they were initialised, unless just those were asked for."""
    header = content["lit_rl"]
    options = header["config"]["values"]["trainer"] if header["config"] else {}
    if _is_trained(content) or 0 in (options.get("max_steps"), options.get("max_epochs")):
        return
    message = (
        f"No training happened, so there is no verdict: {origin} ended before its first "
        "optimiser step. Raise trainer.max_time, or whichever limit ended it"
    )
    if (frames := header["training"].get("frames")) is not None:
        message += f", or lower data.warmup_frames ({frames:,} were collected)"
    raise InputError(message)


def stamp(path: Path, summary: dict[str, Any]) -> None:
    """Write the outcome of a run's own test into the checkpoint, and into its copies."""
    step, paths = checkpoint.read(path)["global_step"], {path}
    if path.parent.name == "checkpoints":
        paths |= {path.with_name(f"{name}.ckpt") for name in ("best", "last", f"step={step}")}
    for one in filter(Path.is_file, paths):
        if (content := checkpoint.read(one))["global_step"] == step:
            content["lit_rl"]["test"] = outcome_of(summary)
            checkpoint.write(content, one)


def _is_trained(content: checkpoint.Checkpoint) -> bool:
    header = content["lit_rl"]
    is_warm_start = header["config"] and header["config"]["values"].get("init_from")
    return bool(content["global_step"] or is_warm_start or header.get("pretrained"))


def _test(
    task: Task, policy: checkpoint.SavedPolicy, folder: Path, facts: dict[str, Any]
) -> dict[str, Any]:
    with Runner(task) as runner:
        return run_test(runner, policy.contender(), task.baselines(), folder, facts)


def _unprepared(task: Task) -> Task:
    """Return a task with the same options, and as far as possible nothing settled."""
    other = copy.copy(task)
    if is_dataclass(other) and hasattr(other, "__post_init__"):
        other.__post_init__()  # not `replace`, since a subclass may have a constructor of its own
    return other


def facts_of(path: Path) -> dict[str, Any]:
    """Return what a summary tells of the training behind a checkpoint."""
    content, latest = checkpoint.read(path), checkpoint.latest_header(path)
    return {
        "trained": _is_trained(content),
        "validation": content["lit_rl"]["validation"],
        "training": latest["training"],
        "curve": latest["curve"],
        "config": latest["config"] and latest["config"]["values"],
    }
