"""`evaluate`: a trained policy beside its baselines, on the test split or on other cases."""

import argparse
import os
from contextlib import closing
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.hooks import PolicyAware
from lit_rl.commands.parsing.messages import root_cause
from lit_rl.commands.parsing.options import Options, parse
from lit_rl.errors import InputError, require, require_positive
from lit_rl.evaluation.best import facts_of, require_trained, stamp, tune
from lit_rl.evaluation.hooks import Cacheable, Recording, Tunable
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.evaluation.tables import as_text
from lit_rl.task import Task
from lit_rl.utils.files import claim_version
from lit_rl.utils.locks import is_in_use, working_in
from lit_rl.utils.trust import Trust


def run(argv: list[str]) -> None:
    """Run the command."""
    own, overrides = _set_apart_task_options(argv)
    options = _parser().parse_args(own)
    require_positive("evaluate", workers=options.workers)
    require(len(options.runs) == 1 or options.average, "several checkpoints need --average")
    first = checkpoint.read(options.runs[0])
    header = first["lit_rl"]
    contents = [
        first,
        *(checkpoint.read(r, header["task"]["class_path"]) for r in options.runs[1:]),
    ]
    for content, origin in zip(contents, options.runs, strict=True):
        require_trained(content, origin)
    splits = [content["lit_rl"]["task"]["state"].get("split") for content in contents]
    require(
        all(split == splits[0] for split in splits),
        "--average needs checkpoints of one split, or some could have trained on the test cases",
    )
    trust = Trust.of(options.trust, overrides)
    policies = [
        SavedPolicy.from_checkpoint(content, origin, trust)
        for content, origin in zip(contents, options.runs, strict=True)
    ]
    policy = SavedPolicy.average(policies) if len(policies) > 1 else policies[0]
    keys = sorted({word.partition("=")[0] for word in overrides if word.startswith("--")})
    task = _task_of(header, overrides, options, trust)
    if isinstance(task, Tunable) and _may_finish(task, header, options, keys):
        task.load_state_dict(header["task"]["state"], "resume")
        if not task.is_tuned():
            header = _finish_tuning(task, policy, options)
        task = _task_of(header, overrides, options, trust)
    task.load_state_dict(header["task"]["state"], "evaluate")
    with closing(task):
        _evaluate(task, policy, options, keys)


def _may_finish(
    task: Task, header: dict[str, Any], options: argparse.Namespace, keys: list[str]
) -> bool:
    """Whether the task is that of a run which has ended, so that results can go into the run."""
    path = checkpoint.locate(options.runs[0])
    is_runs_best = len(options.runs) == 1 and path.parts[-2:] == ("checkpoints", "best.ckpt")
    is_free = os.access(path.parent, os.W_OK) and not is_in_use(checkpoint.home_of(path))
    if not (is_runs_best and is_free and header["config"]):
        return False
    # An override that only adds a password changes nothing that was saved.
    saved, portable = header["config"]["values"]["task"]["init_args"], task.portable_options()
    return all(
        name in portable and portable[name] == saved.get(name) for name in map(_option, keys)
    )


def _finish_tuning(task: Task, policy: SavedPolicy, options: argparse.Namespace) -> dict[str, Any]:
    """Run what comes between training and the test, such as a race. Return the new header."""
    print("The run was stopped before its test, so it is finished first.", flush=True)
    path = checkpoint.locate(options.runs[0])
    with closing(task), working_in(checkpoint.home_of(path)):
        if isinstance(task, PolicyAware):
            task.adapt_to(policy.build())
        task.prepare()
        tune(task, policy, path)
    return checkpoint.read(path)["lit_rl"]


def _option(flag: str) -> str:
    return flag.rpartition(".")[2]


def _task_of(
    header: dict[str, Any], overrides: list[str], options: argparse.Namespace, trust: Trust
) -> Task:
    task = _build_task(header, overrides, options.runs[0], trust)
    task.trust, task.runs_on, task.scoring_cores = trust, options.backend, options.workers
    task.run_folder = checkpoint.home_of(checkpoint.locate(options.runs[0]))
    if header["config"] is not None:
        data = header["config"]["values"]["data"].get("init_args", {})
        task.hung_after_s = data.get("job_timeout_s", task.hung_after_s)
    return task


def _evaluate(
    task: Task, policy: SavedPolicy, options: argparse.Namespace, overridden: list[str]
) -> None:
    task.prepare()
    names = [name for given in options.baselines or () for name in given.split(",")]
    baselines = task.named_baselines(names) if names else task.baselines()
    if options.gif is not None:
        if not isinstance(task, Recording):
            raise InputError(f"--gif: {type(task).__name__} has nothing to draw")
        task.record(policy.contender(), task.cases("test")[0], options.gif.expanduser())
        print(f"The first test case is in {options.gif}.", flush=True)
    facts = facts_of(checkpoint.locate(options.runs[0])) | {
        "overrides": overridden,
        "gained": policy.gained,
        "checkpoints": [str(checkpoint.locate(r)) for r in options.runs],
    }
    changes = overridden or options.baselines or len(options.runs) > 1
    folder = _folder(options, is_plain=not changes)
    with Runner(task, options.workers, reuse=not options.fresh) as runner:
        try:
            summary = run_test(runner, policy.contender(), baselines, folder, facts)
        except KeyboardInterrupt as error:
            if isinstance(task, Cacheable) and task.score_key(baselines[0], task.cases("test")[0]):
                error.add_note("Run the command again, without --fresh, to go on from here.")
            raise
    path = checkpoint.locate(options.runs[0])
    if not changes and options.out is None and folder == checkpoint.home_of(path):
        stamp(path, summary)
    print(f"{as_text(summary)}\n\nResults: {folder}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lit-rl evaluate",
        description=__doc__,
        epilog="Any --task.KEY=VALUE overrides the run's own, such as --task.instances=DIR.",
        allow_abbrev=False,
    )
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run folder or checkpoint file")
    parser.add_argument("--average", action="store_true", help="evaluate the RUNs' mean weights")
    parser.add_argument(
        "--baselines",
        action="append",
        help="joined by commas: the task's own names, such as scip, postgres or all; "
        "for Gymnasium and games, also a RUN",
    )
    parser.add_argument("--out", type=Path, help="where results go (RUN/evaluations/version_N)")
    parser.add_argument("--workers", type=int, help="processes (one for each core)")
    parser.add_argument(
        "--backend", choices=("local", "ray"), default="local", help="where those processes run"
    )
    parser.add_argument("--fresh", action="store_true", help="reuse no finished case")
    parser.add_argument("--gif", type=Path, metavar="FILE", help="also record the first episode")
    parser.add_argument(
        "--trust", action="append", metavar="MODULE", help="a module that RUN may import"
    )
    return parser


def _set_apart_task_options(argv: list[str]) -> tuple[list[str], list[str]]:
    own: list[str] = []
    overrides: list[str] = []
    for previous, word in zip(["", *argv], argv, strict=False):
        is_value = previous.startswith("--task.") and "=" not in previous
        (overrides if is_value or word.startswith("--task.") else own).append(word)
    return own, overrides


def _build_task(header: dict[str, Any], overrides: list[str], origin: str, trust: Trust) -> Task:
    saved = {"class_path": header["task"]["class_path"]}
    if header["config"] is not None:
        saved = header["config"]["values"]["task"]
    else:
        require(
            overrides,
            f"{origin}: `fit` did not make it, so it has no config: give the task's options as "
            "--task.KEY=VALUE, or call lit_rl.evaluation.evaluate",
        )
    trust.require_all(saved, origin)
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(Task, "task")
    parser.add_argument("--config", action="config")  # the form in which `parse` gives a null
    try:
        config = parse(parser, overrides, {"task": saved}, Options({"task": Task}, {}), {})
        return parser.instantiate(config).task
    except ValueError as error:
        raise root_cause(error) from None


def _folder(options: argparse.Namespace, is_plain: bool) -> Path:
    """Complete a run whose test was cut short, and otherwise overwrite no earlier result."""
    if options.out is not None:
        return options.out.expanduser()
    path = checkpoint.locate(options.runs[0])
    home = checkpoint.home_of(path)
    is_cut_short = not (home / "summary.json").exists() and not is_in_use(home)
    if is_plain and path.name == "best.ckpt" and is_cut_short:
        return home
    return claim_version(home / "evaluations")
