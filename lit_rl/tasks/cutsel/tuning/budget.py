"""Sharing `task.budget_s` out among the phases of `fit`."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from lit_rl.errors import InputError
from lit_rl.evaluation.paired import LEAST_CASES
from lit_rl.task import Case, Training

TRAIN_SHARE, RACE_SHARE = 0.5, 0.25  # of a deadline, for the solves of those phases
_OUTSIDE_S = 10.0  # for starting Python, and as much again for the report
_READING = 1.04  # a solve's file is read outside its limit
_LEAST_BATCHES, _LEAST_LIMIT_S = 2, 1.0
_FOR_LIMITS = 2 / 3  # of a budget with no deadline: longer limits would leave training nothing


@dataclass(frozen=True)
class Phase:
    """What a phase needs at the least, and what it may use."""

    cases: int
    sides: int
    share: float  # of the budget, if that is more than those need
    limit_share: float = 1.0  # of a deadline


PHASES = {
    "baseline": Phase(LEAST_CASES, 1, 0.1),
    "checkpoint": Phase(2, 2, 0.03, TRAIN_SHARE),
    "race": Phase(2, 12, 0.06, RACE_SHARE),
    "validation": Phase(LEAST_CASES, 3, 0.12),
    "test": Phase(LEAST_CASES, 5, 0.2),
}


@dataclass
class Budget:
    """Training gets what the later phases leave, if each of their solves takes its whole limit.

    Those phases always solve the cases that a verdict needs, and more while their time lasts.
    """

    total_s: float
    cores: int
    batch_turns: int  # solves of one worker in a batch
    is_deadline: bool
    limit_s: float  # of the longest solve
    began: float = field(default_factory=lambda: time.monotonic() - _OUTSIDE_S)

    @classmethod
    def of(cls, total_s: float, training: Training, cores: int, deadline_s: float | None) -> Self:
        """Begin now. With no deadline, solves get the longest limit that fits."""
        turns = math.ceil(training.episodes_per_batch / max(training.workers, 1))
        budget = cls(total_s, cores, turns, deadline_s is not None, deadline_s or 0.0)
        if deadline_s is None:
            limit_s = _FOR_LIMITS * (total_s - 2 * _OUTSIDE_S) / budget._least_turns()
            budget.limit_s = max(round(limit_s, 1), _LEAST_LIMIT_S)
        if total_s < budget._least_s(least_s := deadline_s or _LEAST_LIMIT_S):
            raise budget.refusal(least_s, "or use more cores")
        return budget

    def refusal(self, limit_s: float, other_way: str) -> InputError:
        """Name the least budget that holds a verdict on solves with this limit."""
        return InputError(
            f"task.budget_s: {self.total_s:g} s cannot hold a verdict on solves of {limit_s:g} s, "
            f"{self.cores} at a time. Give it at least {self._least_s(limit_s)} s, {other_way}"
        )

    def training_left_s(self) -> float:
        """Return how long training may still go on."""
        return self._end_of("checkpoint") - self._seconds("checkpoint") - time.monotonic()

    def training_share(self) -> float:
        """Return how much of the time until the end of training is used up."""
        used_s = time.monotonic() - self.began
        return used_s / max(used_s + self.training_left_s(), 1e-9)

    def fitting(self, cases: Sequence[Case], phase: str) -> list[Case]:
        """Return as many as a phase is sure to hold."""
        room = self._seconds(phase) * self.cores / PHASES[phase].sides / _READING
        longest_s = max(case.time_limit_s or 0.0 for case in cases)
        return _by_seed(cases)[: max(int(room / longest_s), PHASES[phase].cases)]

    def scheduled(self, cases: Sequence[Case], phase: str) -> list[Case]:
        """Give each case beyond the least a time after which it would not end within the phase."""
        plan, cases, end = PHASES[phase], _by_seed(cases), self._end_of(phase)
        turns = (plan.sides + self.cores - 1) / self.cores * _READING  # with those under way
        later = [
            replace(case, start_by=end - turns * (case.time_limit_s or 0.0))
            for case in cases[plan.cases :]
        ]
        return [*cases[: plan.cases], *later]

    def _least_s(self, limit_s: float) -> int:
        return math.ceil(2 * _OUTSIDE_S + limit_s * self._least_turns())

    def _end_of(self, phase: str) -> float:
        if phase == "baseline":
            return self.began + self._seconds(phase)
        later = list(PHASES)[list(PHASES).index(phase) + 1 :]
        return self.began + self.total_s - _OUTSIDE_S - sum(map(self._seconds, later))

    def _seconds(self, phase: str) -> float:
        return max(self._turns(phase) * self.limit_s, PHASES[phase].share * self.total_s)

    def _turns(self, phase: str) -> float:
        """Return the least length of a phase, in limits of the longest solve."""
        plan = PHASES[phase]
        turns = math.ceil(plan.cases * plan.sides / self.cores) * _READING
        return turns * plan.limit_share if self.is_deadline else turns

    def _least_turns(self) -> float:
        # A deadline needs no solves to settle the measure and the limits.
        phases = [phase for phase in PHASES if phase != "baseline" or not self.is_deadline]
        return sum(map(self._turns, phases)) + _LEAST_BATCHES * self.batch_turns * TRAIN_SHARE


def _by_seed(cases: Sequence[Case]) -> list[Case]:
    """Put every instance before any second seed of one."""
    return sorted(cases, key=lambda case: case.seed)
