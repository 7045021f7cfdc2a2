"""The opponents in a contest, among which may be other runs."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from lit_rl import checkpoint
from lit_rl.errors import InputError
from lit_rl.task import Case, Contender, Contest, Measure, Split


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


class Tournament(Contest):
    """A contest on numbered cases, against opponents that are built in or are other runs."""

    opponents: list[str]
    validation_cases: int
    test_cases: int
    case_word: ClassVar[str]  # what a case's name begins with
    everyone: ClassVar[tuple[str, ...]]  # the opponents that `all` stands for
    test_only: ClassVar[str]  # the one that validation leaves out, unless it comes first

    @abstractmethod
    def is_built_in(self, name: str) -> bool:
        """Tell an opponent's name from the path of a run."""

    @abstractmethod
    def opponent(self, name: str) -> Contender:
        """Return the one of that name or path."""

    def cases(self, split: Split) -> list[Case]:
        """Self-play draws its own."""
        count = {"train": 0, "validation": self.validation_cases, "test": self.test_cases}[split]
        return [Case(f"{self.case_word}-{n}", n, source=split) for n in range(count)]

    def baselines(self) -> list[Contender]:
        return self.named_baselines(self.opponents)

    def named_baselines(self, names: list[str]) -> list[Contender]:
        wanted = [one for name in names for one in (self.everyone if name == "all" else [name])]
        self._read |= {name: self.opponent(name) for name in wanted if name not in self._read}
        first, *others = {self._read[name].name: self._read[name] for name in wanted}.values()
        return [first, *(replace(one, test_only=one.name == self.test_only) for one in others)]

    def portable_options(self) -> dict[str, Any]:
        names = (n if n == "all" or self.is_built_in(n) else _absolute(n) for n in self.opponents)
        return {"opponents": list(names)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_read": {}}

    @cached_property
    def _read(self) -> dict[str, Contender]:
        """Each is read once, so that a run which is still in training stays as it was."""
        return {}

    def _other_run(self, run: str | Path, task_class: str, others: Iterable[str]) -> Contender:
        """Read a run of that class of task. `others` are the names that a slip might have meant."""
        try:
            content = checkpoint.read(run, task_class)
        except InputError as error:
            raise InputError(f"an opponent is {', '.join(others)} or a run: {error}") from None
        saved = checkpoint.SavedPolicy.from_checkpoint(content, run, self.trust)
        return replace(saved.contender(_absolute(run)), label=f"the run {run}")


def _absolute(run: str | Path) -> str:
    return str(Path(run).expanduser().absolute())
