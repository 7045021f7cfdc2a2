"""Keeping validation and the test new, when a user's function gives one model for several seeds."""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_rl.errors import require
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Case, Task
from lit_rl.tasks.cutsel.instances.functions import FunctionInstance
from lit_rl.tasks.cutsel.instances.splits import Sources, Splits
from lit_rl.tasks.cutsel.runtime.parameters import defaults
from lit_rl.tasks.cutsel.training.solving import inspected, score_case
from lit_rl.tasks.cutsel.tuning.fixed import Fixed
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_ROOT_LIMIT_S = 60.0


def splits_of(task: Task, sources: Sources, seen: set[str], evaluated: dict[str, Any]) -> Splits:
    """Make the splits, or the test alone if given the state of a run that is evaluated."""
    if not evaluated:
        return without_repeats(task, sources.split(seen, task.scoring_cores), [])
    before, saved = Sources(**evaluated["sources"]), evaluated["split"]
    test = sources.test_cases_after(before, saved["test"], seen, task.scoring_cores)
    return without_repeats(task, {"test": test}, saved["train"] + saved["validation"])


def without_repeats(task: Task, splits: Splits, used: Sequence[dict[str, Any]]) -> Splits:
    """Leave out each held-out model that came up before, in the splits or a run's `used` cases."""
    built = [one for cases in splits.values() for one in functions_in(cases)]
    if not built:
        return splits
    log.info("Building the function's models, to check that the held-out ones are new.")
    with Runner(task) as runner:
        marks = _marks(runner, list(dict.fromkeys([*_rebuilt(built[-1].function, used), *built])))
    firsts = {mark: one for one, mark in reversed(marks.items())}
    kept = dict(splits)
    for split in (split for split in splits if split != "train"):
        repeats = {one for one in functions_in(splits[split]) if firsts[marks[one]] != one}
        kept[split] = [case for case in splits[split] if case.source not in repeats]
        if repeats:
            one = min(repeats, key=lambda one: one.seed)
            what = f"{one.name} is the same model as {firsts[marks[one]].name}"
            require(
                kept[split],
                f"{one.function}: {what}, and no {split} case is new: give each seed its own "
                "model, or lower task.train_cases and task.validation_cases to leave some",
            )
            log.info(f"{len(repeats)} {split} cases are left out as repeats: {what}.")
    return kept


def functions_in(cases: Sequence[Case]) -> list[FunctionInstance]:
    """Return the instances that a user's function builds."""
    return [case.source for case in cases if isinstance(case.source, FunctionInstance)]


def _rebuilt(function: str, used: Sequence[dict[str, Any]]) -> list[FunctionInstance]:
    """Return those of a run's saved cases that this function built."""
    seeds = (re.search(r"\((\d+)\)$", case["case"]) for case in used)
    contents = {case["content"] for case in used}
    found = (FunctionInstance(function, int(seed[1])) for seed in seeds if seed)
    return [one for one in found if one.content in contents]


def _marks(runner: Runner, instances: list[FunctionInstance]) -> dict[FunctionInstance, object]:
    """Give each instance a value that it shares with its repeats alone."""
    futures = {one: runner.pool.call(_written, one) for one in instances}
    marks = {one: future.result() for one, future in futures.items()}
    counts = Counter(marks.values())
    # Models that read alike may still differ in what a pricer or a constraint handler knows.
    unsure = [one for one, mark in marks.items() if counts[mark] > 1 and mark[1]]
    roots = {one: runner.pool.call(_root, one) for one in unsure}
    return {one: (mark, one in roots and roots[one].result()) for one, mark in marks.items()}


def _written(instance: FunctionInstance) -> tuple[str, bool]:
    """Return a hash of the model without its names, and whether it has plugins of its own."""
    with inspected(instance.open({})) as model:
        model.setProbName("model")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.cip"
            model.writeProblem(str(path), genericnames=True, verbose=False)
            content = hashlib.sha256(path.read_bytes()).hexdigest()
        return content, len(model.getParams()) > len(defaults())


def _root(instance: FunctionInstance) -> object:
    case = Case(instance.name, source=instance, time_limit_s=_ROOT_LIMIT_S)
    row = score_case(case, {"limits/totalnodes": 1}, Fixed("").attach)
    if not row["finished"] and row["status"] != "totalnodelimit":
        return instance.name  # nothing shows that it is a repeat
    return row["objective"], row["gap"], row["bound_gain"], row["lp_iterations"]
