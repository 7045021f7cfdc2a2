"""The end of a run: its best checkpoint on the test split."""

import copy
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from lit_rl import checkpoint
from lit_rl.checkpoint import Checkpoint, SavedPolicy
from lit_rl.errors import InputError
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Task
from lit_rl.utils.files import claim_version
from lit_rl.utils.logs import get_logger
from lit_rl.utils.trust import Trust
from lit_rl.verdict import Origin, Summary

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
    return evaluate_best(task, run, trust).as_dict()


def evaluate_best(task: Task, run: str | os.PathLike[str], trust: Sequence[str]) -> Summary:
    """Do what `evaluate` describes."""
    path = checkpoint.locate(run)
    best = checkpoint.read(path, checkpoint.class_path(type(task)))
    trusted = Trust(Trust.of(trust).modules + task.trust.modules, task.trust.own_words)
    policy = SavedPolicy.from_checkpoint(best, run, trusted)
    require_trained(best, run)
    task.prepare()
    origin, home = origin_of(best, path, policy), checkpoint.home_of(path)
    state, task.run_folder = best["lit_rl"]["task"]["state"], home
    if task.state_dict().get("split") != state.get("split"):
        with closing(_unprepared(task)) as other:
            other.load_state_dict(state, "evaluate")
            other.prepare()
            return _test(other, policy, claim_version(home / "evaluations"), origin)
    tune(task, policy, path)
    log.info(f"Testing {path.name}, from step {best['global_step']}.")
    summary = _test(task, policy, home, origin)
    stamp(path, policy, summary)
    return summary


def tune(task: Task, policy: SavedPolicy, path: Path) -> None:
    """Run a prepared task's phase between training and the test, and save what it adds."""
    if type(task).tune is not Task.tune:  # states cannot be compared, as they may hold tensors
        task.tune(policy.contender())
        state = task.state_dict()
        checkpoint.amend([path], policy, lambda header: header["task"].update(state=state))


def require_trained(content: Checkpoint, origin: object) -> None:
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


def stamp(path: Path, policy: SavedPolicy, summary: Summary) -> None:
    """Write the outcome of a run's own test into the checkpoint, and into its copies."""
    outcome = summary.outcome(summary.comparisons[0]) if summary.comparisons else None
    paths = sorted(path.parent.glob("*.ckpt")) if path.parent.name == "checkpoints" else [path]
    checkpoint.amend(paths, policy, lambda header: header.update(test=outcome))


def _is_trained(content: Checkpoint) -> bool:
    header = content["lit_rl"]
    is_warm_start = header["config"] and header["config"]["values"].get("init_from")
    return bool(content["global_step"] or is_warm_start or header["pretrained"])


def _test(task: Task, policy: SavedPolicy, folder: Path, origin: Origin) -> Summary:
    with Runner(task) as runner:
        return run_test(runner, policy.contender(), task.baselines(), folder, origin)


def _unprepared(task: Task) -> Task:
    """Return a task with the same options, and as far as possible nothing settled."""
    other = copy.copy(task)
    if is_dataclass(other) and hasattr(other, "__post_init__"):
        other.__post_init__()  # not `replace`, since a subclass may have a constructor of its own
    return other


def origin_of(content: Checkpoint, path: Path, policy: SavedPolicy) -> Origin:
    """Return what a summary tells of the training behind a checkpoint."""
    latest = checkpoint.latest_header(path, content["lit_rl"])
    return Origin(
        trained=_is_trained(content),
        gained=policy.gained,
        validation=content["lit_rl"]["validation"],
        training=latest["training"],
        curve=latest["curve"],
        config=latest["config"] and latest["config"]["values"],
    )
