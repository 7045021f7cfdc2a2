"""The cases of each split, with their time limits and their keys in the cache of scores."""

import math
from dataclasses import dataclass, replace
from typing import Any

from lit_rl.task import Case, Split
from lit_rl.tasks.cutsel.instances.functions import FunctionInstance
from lit_rl.tasks.cutsel.instances.splits import Splits
from lit_rl.tasks.cutsel.options import Options
from lit_rl.tasks.cutsel.runtime.parameters import Parameters
from lit_rl.tasks.cutsel.training.solving import ROW_VERSION, machine
from lit_rl.tasks.cutsel.tuning.calibration import Calibration
from lit_rl.utils.files import digest


@dataclass
class Cases:
    """The splits, once the baseline has been run on validation."""

    options: Options
    parameters: Parameters  # those that hold for every side
    splits: Splits
    calibration: Calibration

    def of(self, split: Split) -> list[Case]:
        """Return those that a policy is trained, validated or tested on."""
        options, calibration = self.options, self.calibration
        if split == "validation":
            return calibration.within_reach(self.whole_validation())
        if split == "test":
            return limited(self.splits[split], options.test_time_limit_s, self._conditions)
        limit_s = options.train_time_limit_s
        limit_s = limit_s or calibration.train_limit(options.validation_time_limit_s)
        return [replace(case, time_limit_s=limit_s) for case in self.splits[split]]

    def whole_validation(self) -> list[Case]:
        """Return the validation cases, with those that the baseline could not solve."""
        own_s = self.parameters.get("limits/time", math.inf)
        limit_s = min(self.options.validation_time_limit_s, own_s)
        cases = limited(self.splits["validation"], limit_s, self._conditions)
        return self.calibration.capped(cases, limit_s)

    def for_race(self, race_key: str) -> list[Case]:
        """Return `whole_validation` for a race, which reuses its own solves alone.

        Times from another day would not compare.
        """
        return [
            replace(case, key=digest(race_key, case.source.content, self._conditions))
            for case in self.whole_validation()
        ]

    def state_dict(self) -> dict[str, Any]:
        """Return its part of the task's state."""
        split = {
            name: [{"case": c.name, "seed": c.seed, "content": c.source.content} for c in cases]
            for name, cases in self.splits.items()
        }
        return {"calibration": vars(self.calibration), "split": split}

    @property
    def _conditions(self) -> str:
        return conditions(self.options, self.parameters)


def conditions(options: Options, parameters: Parameters) -> str:
    """Hash all that a solve depends on, beyond its instance, its seed and the contender."""
    return digest(ROW_VERSION, machine(), parameters, options.rounds)


def limited(cases: list[Case], limit_s: float, under: str) -> list[Case]:
    """Give cases a time limit, and a key for the `conditions` that they are solved under."""

    def key(case: Case) -> str:
        may_change = isinstance(case.source, FunctionInstance)  # with the function's code
        return "" if may_change else digest(case.source.content, under)

    return [replace(case, time_limit_s=limit_s, key=key(case)) for case in cases]
