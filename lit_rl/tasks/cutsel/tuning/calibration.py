"""What the validation cases settle before training: the measure, and the limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Self

from tqdm import tqdm

from lit_rl.errors import require
from lit_rl.evaluation.paired import LEAST_CASES
from lit_rl.evaluation.runner import CRASHED, Runner
from lit_rl.task import Case, Contender, Measure
from lit_rl.tasks.cutsel.training.measures import MEASURES, found_nothing
from lit_rl.tasks.cutsel.tuning.audit import warn_if_starved
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_HOPELESS = 5  # times the baseline's time, after which a validation solve is cut short


@dataclass
class Calibration:
    """Plain values, which are saved in every checkpoint."""

    measure: str
    baseline_s: dict[str, float]  # each validation case's slowest solve by the first baseline
    unfinished: int

    @classmethod
    def for_deadline(cls, cases: Sequence[Case], deadline_s: float, measure: Measure) -> Self:
        """A deadline settles both, so nothing is solved."""
        return cls(measure.column, {case.name: deadline_s for case in cases}, 0)

    @property
    def hopeless_s(self) -> float:
        """The highest limit that `capped` gives for time."""
        return round(_HOPELESS * max(self.baseline_s.values()) + 1, 1)

    def capped(self, cases: Sequence[Case], limit_s: float) -> list[Case]:
        """Limit validation cases, so that a hopeless setting or checkpoint costs little."""
        if self.measure != "time":
            return [replace(case, time_limit_s=limit_s) for case in cases]
        caps = {
            name: round(_HOPELESS * seconds + 1, 1) for name, seconds in self.baseline_s.items()
        }
        return [replace(case, time_limit_s=min(limit_s, caps[case.name])) for case in cases]

    def within_reach(self, cases: list[Case]) -> list[Case]:
        """Leave out the capped cases on which the baseline timed out, if enough others remain.

        Each checkpoint and setting would spend its whole limit on them, and mostly tie.
        """
        kept = [case for case in cases if self.baseline_s[case.name] < (case.time_limit_s or 0)]
        is_enough = len({case.name for case in kept}) >= LEAST_CASES
        return kept if self.measure == "time" and is_enough else cases

    def train_limit(self, validation_limit_s: float) -> float:
        """Return the default limit on a training solve."""
        if self.measure != "time":
            return validation_limit_s
        seconds = self.baseline_s.values()
        # A few hard instances raise the mean, and would leave time for hardly any batch.
        return min(validation_limit_s, max(1.0, min(3 * fmean(seconds), 5 * median(seconds))))


def calibrate(
    runner: Runner, stock: Contender, cases: list[Case], measure: str, is_tuning: bool
) -> Calibration:
    """Solve the validation cases with the baseline. `is_tuning`: the policy chooses settings."""
    limit_s = cases[0].time_limit_s or 0.0
    log.info(
        f"Baseline: solving {len(cases)} validation cases with {stock.label}, "
        f"in at most {duration(len(cases) * limit_s / runner.pool.size)}."
    )
    solves = runner.rows([stock], cases, MEASURES["time"])
    rows = list(tqdm(solves, "Baseline", len(cases), leave=False, disable=None))
    require(
        any(row["status"] not in ("error", CRASHED) for row in rows),
        f"{stock.label} failed on every validation case, such as {cases[0].name}: "
        "see the errors above",
    )
    warn_if_starved(rows)
    if all(map(found_nothing, rows)):
        log.warning(
            f"Warning: {stock.label} found no solution on any validation case. Unless the policy "
            "does, nothing can show a gain: consider higher limits."
        )
    unfinished = sum(not row["finished"] for row in rows)
    if measure == "auto":
        # Capping needs time as the measure, so a few hard cases must not cost it.
        tolerated = len(rows) // 3 if is_tuning else 0
        measure = "primal_dual_integral" if unfinished > tolerated else "time"
    slowest: dict[str, float] = {}
    for row in rows:
        slowest[row["case"]] = max(slowest.get(row["case"], 0), row.get("time", limit_s))
    return Calibration(measure, slowest, unfinished)


def duration(seconds: float) -> str:
    """Write a rough length of time."""
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
