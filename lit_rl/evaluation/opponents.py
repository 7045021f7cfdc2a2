"""The opponents in a contest, among which may be other runs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from lit_rl import checkpoint
from lit_rl.errors import InputError
from lit_rl.task import Contender, Measure, Task


def lead_within(greatest: float) -> Measure:
    """Return the measure of a contest in which neither side can lead by more than this."""
    return Measure(
        "lead",
        "mean point",
        "difference",
        higher_is_better=True,
        head_to_head=True,
        bounds=(-greatest, greatest),
    )


def portable(run: str | Path) -> str:
    """Spell a run's path so that it holds in any folder."""
    return str(Path(run).expanduser().absolute())


def line_up(
    names: Iterable[str],
    built_in: Iterable[str],
    known: dict[str, Contender],
    read: Callable[[str], Contender],
    test_only: str,
) -> list[Contender]:
    """Return each named opponent once, where `all` stands for those built in.

    Args:
        known: Those read so far. It gets the others, so that a run is read only once.
        test_only: The one that validation leaves out, unless it comes first.
    """
    wanted = [one for name in names for one in (built_in if name == "all" else [name])]
    known |= {name: read(name) for name in wanted if name not in known}
    first, *others = {known[name].name: known[name] for name in wanted}.values()
    return [first, *(replace(other, test_only=other.name == test_only) for other in others)]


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
