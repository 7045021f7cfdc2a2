"""`evaluate`: a trained policy beside its baselines, on the test split or on other cases."""

import argparse
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from lit_rl import checkpoint
from lit_rl.checkpoint import Checkpoint, Header, SavedPolicy
from lit_rl.commands.parsing.messages import root_cause
from lit_rl.commands.parsing.parser import Parser, parse
from lit_rl.errors import InputError, require, require_positive
from lit_rl.evaluation.best import origin_of, require_trained, stamp, tune
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.evaluation.tables import as_text
from lit_rl.task import Contender, Task
from lit_rl.utils.files import claim_version
from lit_rl.utils.locks import is_in_use, working_in
from lit_rl.utils.trust import Trust
from lit_rl.verdict import Origin


def run(argv: list[str]) -> None:
    """Run the command."""
    own, overrides = _set_apart_task_options(argv)
    options = _parser().parse_args(own)
    require_positive("evaluate", workers=options.workers)
    require(len(options.runs) == 1 or options.average, "several checkpoints need --average")
    trust, paths = Trust.of(options.trust, overrides), list(map(checkpoint.locate, options.runs))
    path, first = paths[0], checkpoint.read(paths[0])
    header, policy = first["lit_rl"], _policy_of(first, options.runs, trust)
    flags = sorted({word.partition("=")[0] for word in overrides if word.startswith("--")})
    origin = replace(
        origin_of(first, path, policy), checkpoints=list(map(str, paths)), overrides=flags
    )
    task = _build_task(header, overrides, options.runs[0], trust)
    task.trust, task.runs_on, task.scoring_cores = trust, options.backend, options.workers
    task.run_folder, state = checkpoint.home_of(path), header["task"]["state"]
    is_stopped = task.needs_tuning(state) and _may_finish(task, header, paths, flags)
    task.load_state_dict(state, "resume" if is_stopped else "evaluate")
    with closing(task):
        if is_stopped:
            print("The run was stopped before its test, so it is finished first.", flush=True)
            with working_in(task.run_folder):
                task.prepare()
                tune(task, policy, path)
        _evaluate(task, policy, path, origin, options)


def _policy_of(first: Checkpoint, runs: list[str], trust: Trust) -> SavedPolicy:
    """Return the policy of the first run, which has been read, or the mean of them all."""
    task, policies = first["lit_rl"]["task"], []
    contents = [first, *(checkpoint.read(run, task["class_path"]) for run in runs[1:])]
    for content, run in zip(contents, runs, strict=True):
        require_trained(content, run)
        require(
            content["lit_rl"]["task"]["state"].get("split") == task["state"].get("split"),
            "--average needs checkpoints of one split, or some could have trained on the test "
            "cases",
        )
        policies.append(SavedPolicy.from_checkpoint(content, run, trust))
    return SavedPolicy.average(policies) if len(policies) > 1 else policies[0]


def _may_finish(task: Task, header: Header, paths: list[Path], flags: list[str]) -> bool:
    """Whether the task is that of a run which has ended, so that results can go into the run."""
    path, *others = paths
    is_free = os.access(path.parent, os.W_OK) and not is_in_use(checkpoint.home_of(path))
    if others or not (checkpoint.is_best(path) and is_free and header["config"]):
        return False
    # An override that only adds a password changes nothing that was saved.
    saved, portable = header["config"]["values"]["task"]["init_args"], task.portable_options()
    names = (flag.rpartition(".")[2] for flag in flags)
    return all(name in portable and portable[name] == saved.get(name) for name in names)


def _evaluate(
    task: Task, policy: SavedPolicy, path: Path, origin: Origin, options: argparse.Namespace
) -> None:
    task.prepare()
    names = [name for given in options.baselines or () for name in given.split(",")]
    baselines = task.named_baselines(names) if names else task.baselines()
    if options.gif is not None:
        _record(task, policy.contender(), options.gif)
    is_plain = not (origin.overrides or origin.is_average or names)
    folder = options.out.expanduser() if options.out else _folder(path, is_plain)
    with Runner(task, options.workers, reuse=not options.fresh) as runner:
        try:
            summary = run_test(runner, policy.contender(), baselines, folder, origin)
        except KeyboardInterrupt as error:
            if task.cases("test")[0].key:
                error.add_note("Run the command again, without --fresh, to go on from here.")
            raise
    if options.out is None and folder == checkpoint.home_of(path):
        stamp(path, policy, summary)
    print(f"{as_text(summary)}\n\nResults: {folder}")


def _record(task: Task, policy: Contender, path: Path) -> None:
    from lit_rl.tasks.gym import Gym  # brings in Gymnasium

    if not isinstance(task, Gym):
        raise InputError(f"--gif: {type(task).__name__} has nothing to draw")
    task.record(policy, task.cases("test")[0], path.expanduser())
    print(f"The first test case is in {path}.", flush=True)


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


def _build_task(header: Header, overrides: list[str], origin: str, trust: Trust) -> Task:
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
    parser = Parser()
    parser.add_subclass_arguments(Task, "task")
    try:
        config = parse(parser, overrides, {"task": saved}, {})
        task = parser.instantiate(config).task
    except ValueError as error:
        raise root_cause(error) from None
    if header["config"] is not None:
        data = header["config"]["values"]["data"].get("init_args", {})
        task.hung_after_s = data.get("job_timeout_s", task.hung_after_s)
    return task


def _folder(path: Path, is_plain: bool) -> Path:
    """Complete a run whose test was cut short, and otherwise overwrite no earlier result."""
    home = checkpoint.home_of(path)
    is_cut_short = not (home / "summary.json").exists() and not is_in_use(home)
    if is_plain and path.name == "best.ckpt" and is_cut_short:
        return home
    return claim_version(home / "evaluations")
