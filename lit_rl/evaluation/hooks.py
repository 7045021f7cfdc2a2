"""What a task may add to evaluation. It opts in by inheriting from these, beside `Task`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_rl.task import Case, Contender, Row


class Cacheable(ABC):
    """A task whose scores may be kept on disk."""

    @abstractmethod
    def score_key(self, contender: Contender, case: Case) -> str | None:
        """Hash all that a score depends on but the time limit, or None to never reuse one."""


class Batched(ABC):
    """A task that scores several cases sooner together, when its measure is not a time."""

    @abstractmethod
    def batch_size(self, contender: Contender) -> int:
        """Return the most cases that `score_batch` may be given."""

    @abstractmethod
    def score_batch(self, contender: Contender, cases: list[Case]) -> list[Row]:
        """Return what `score` would for each."""


class Tunable(ABC):
    """A task that fits something to the trained policy, such as a guard, before the test."""

    @abstractmethod
    def tune(self, policy: Contender) -> None:
        """Do so. The result belongs in `state_dict`, which is then saved again."""

    @abstractmethod
    def is_tuned(self) -> bool:
        """Whether its state, or the one that it loaded, holds that result."""


class Audited(ABC):
    """A task whose results can be wrong, and not only slow or poor."""

    @abstractmethod
    def faults(self, rows: Sequence[Row]) -> dict[str, str]:
        """Say what is wrong in a test's rows, by contender. The summary gets it as `faults`."""


class Exporting(ABC):
    """A task that writes what users deploy."""

    @abstractmethod
    def export(self, policy: Contender, folder: Path, summary: dict[str, Any]) -> None:
        """Write it beside the results of a test."""


class Rated:
    """A `Contest` whose checkpoints get Elo ratings, by which the best is chosen.

    Its objective is the lead in points a game, from -1 for all lost to 1 for all won.
    """

    games_per_case = 2


class Recording(ABC):
    """A task that can be drawn."""

    @abstractmethod
    def record(self, contender: Contender, case: Case, path: Path) -> None:
        """Save a GIF of one case."""


class Solvable(ABC):
    """A task that may count as solved."""

    @abstractmethod
    def goal(self) -> float | None:
        """Return the value of the objective at which it does, if there is one."""
