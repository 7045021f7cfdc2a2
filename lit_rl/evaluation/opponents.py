"""Another run as the opponent in a contest."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lit_rl import checkpoint
from lit_rl.errors import InputError
from lit_rl.task import Contender, Task


def portable(run: str | Path) -> str:
    """Spell a run's path so that it holds in any folder."""
    return str(Path(run).expanduser().absolute())


def run_as_opponent(
    run: str | Path, task_class: str, task: Task, others: Iterable[str]
) -> Contender:
    """Read a run of that class of task. `others` are the names that a mistake might have meant."""
    try:
        content = checkpoint.read(run, task_class)
    except InputError as error:
        raise InputError(f"an opponent is {', '.join(others)} or a run: {error}") from None
    saved = checkpoint.SavedPolicy.from_checkpoint(content, run, task.trust)
    return replace(saved.contender(portable(run)), label=f"the run {run}")
