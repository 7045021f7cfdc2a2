"""The cases of each split, with their time limits and their keys in the cache of scores."""

import math
from dataclasses import dataclass, replace
from typing import Any

from lit_rl.task import Case, Split
from lit_rl.tasks.cutsel.instances.functions import FunctionInstance
from lit_rl.tasks.cutsel.instances.splits import Splits
from lit_rl.tasks.cutsel.options import Options
from lit_rl.tasks.cutsel.runtime.parameters import Parameters
from lit_rl.tasks.cutsel.training.journal import Journal
from lit_rl.tasks.cutsel.training.solving import ROW_VERSION, machine
from lit_rl.tasks.cutsel.tuning.budget import RACE_SHARE, TRAIN_SHARE, Budget
from lit_rl.tasks.cutsel.tuning.calibration import Calibration
from lit_rl.utils.files import digest


@dataclass
class Cases:
    """The splits, once the baseline has been run on validation."""

    options: Options
    parameters: Parameters  # those that hold for every side
    splits: Splits
    calibration: Calibration
    budget: Budget | None = None
    journal: Journal | None = None  # if the policy remembers earlier days

    def of(self, split: Split) -> list[Case]:
        """Return those that a policy is trained, validated or tested on."""
        if split == "train":
            return [replace(case, time_limit_s=self._train_limit_s) for case in self.splits[split]]
        if split == "test":
            limit_s = self._limit_s(self.options.test_time_limit_s)
            return self.scheduled(limited(self.splits[split], limit_s, self._conditions), "test")
        cases = self.calibration.within_reach(self.whole_validation())
        if self.options.deadline_s:  # only checkpoints are chosen by these
            cases = [case.within(self._train_limit_s) for case in cases]
        return self.budget.fitting(cases, "checkpoint") if self.budget else cases

    def whole_validation(self) -> list[Case]:
        """Return the validation cases, with those that the baseline could not solve."""
        own_s = self.parameters.get("limits/time", math.inf)
        limit_s = min(self._limit_s(self.options.validation_time_limit_s), own_s)
        # A budget may have left the baseline no time for some.
        known = [c for c in self.splits["validation"] if c.name in self.calibration.baseline_s]
        return self.calibration.capped(limited(known, limit_s, self._conditions), limit_s)

    def for_race(self, race_key: str) -> tuple[list[Case], list[Case]]:
        """Return the cases of the race, and those on which its winner then meets the policy.

        A race reuses its own solves alone, since times from another day would not compare.
        """
        whole = [
            replace(case, key=digest(race_key, case.source.content, self._conditions))
            for case in self.whole_validation()
        ]
        raced = self.calibration.within_reach(whole)
        if deadline_s := self.options.deadline_s:
            raced = [case.within(RACE_SHARE * deadline_s) for case in raced]
        return self.scheduled(raced, "race"), self.scheduled(whole, "validation")

    def scheduled(self, cases: list[Case], phase: str) -> list[Case]:
        """Keep a phase within the budget, if there is one."""
        return self.budget.scheduled(cases, phase) if self.budget else cases

    def state_dict(self) -> dict[str, Any]:
        """Return its part of the task's state."""
        split = {
            name: [{"case": c.name, "seed": c.seed, "content": c.source.content} for c in cases]
            for name, cases in self.splits.items()
        }
        journal = self.journal and self.journal.folder.name
        return {"calibration": vars(self.calibration), "split": split, "journal": journal}

    def _limit_s(self, own_s: float) -> float:
        return self.options.deadline_s or min(own_s, self.budget.limit_s if self.budget else own_s)

    @property
    def _train_limit_s(self) -> float:
        options = self.options
        if options.deadline_s:
            return options.train_time_limit_s or TRAIN_SHARE * options.deadline_s
        usual_s = self.calibration.train_limit(self._limit_s(options.validation_time_limit_s))
        return options.train_time_limit_s or usual_s

    @property
    def _conditions(self) -> str:
        usual = conditions(self.options, self.parameters)
        return digest(usual, self.journal.folder.name) if self.journal else usual


def conditions(options: Options, parameters: Parameters) -> str:
    """Hash all that a solve depends on, beyond its instance, its seed and the contender."""
    return digest(ROW_VERSION, machine(), parameters, options.rounds, options.deadline_s)


def limited(cases: list[Case], limit_s: float, under: str) -> list[Case]:
    """Give cases a time limit, and a key for the `conditions` that they are solved under."""

    def key(case: Case) -> str:
        may_change = isinstance(case.source, FunctionInstance)  # with the function's code
        return "" if may_change else digest(case.source.content, under)

    return [replace(case, time_limit_s=limit_s, key=key(case)) for case in cases]
