"""What a task may add to training. It opts in by inheriting from these, beside `Task`."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lit_rl.policies.base import Policy


class PolicyAware(ABC):
    """A task whose environment depends on the policy that is trained."""

    @abstractmethod
    def adapt_to(self, policy: "Policy") -> None:
        """Take note of that policy."""

    @abstractmethod
    def actions_can_crash(self) -> bool:
        """Whether a crashed worker is the policy's fault. Its environment then has `forfeit`."""


class Forecasting(ABC):
    """A task that can tell what a run will cost."""

    @abstractmethod
    def forecast(self, workers: int, episodes_per_batch: int, budget_s: float | None) -> list[str]:
        """Return lines on each phase."""


class Budgeted(ABC):
    """A task with a limit of its own on training."""

    @abstractmethod
    def share_done(self) -> float:
        """Return the progress towards it. Training stops at 1."""
