"""What the task tells its user: the cost ahead, and what to do with the result."""

from pathlib import Path
from statistics import fmean
from typing import Any

from lit_rl.evaluation.paired import LEAST_CASES
from lit_rl.files import write_text
from lit_rl.pool import usable_cores
from lit_rl.task import LEARNED, Case, Split
from lit_rl.tasks.cutsel.instances.reading import format_settings
from lit_rl.tasks.cutsel.solver.fixed import BEST_FIXED, STOCK, Fixed, fixed_setting
from lit_rl.tasks.cutsel.solver.measures import MEASURES
from lit_rl.tasks.cutsel.verdict.calibration import Calibration, duration

FALLS_BACK = (
    "Validation did not show a gain, so the saved selector falls back: it leaves every round to "
    "SCIP (--task.fallback=false turns that off)."
)
BY_SEED = (
    "The cases were split by SCIP seed, not by instance: this says nothing about other instances."
)
_FEW_BATCHES = 30


def forecast(
    calibration: Calibration,
    cases: dict[Split, list[Case]],
    workers: int,
    episodes_per_batch: int,
    budget_s: float | None,
) -> list[str]:
    """Estimate each phase, taking every solve to last as long as the baseline's in validation."""

    def solve_s(split: Split) -> float:
        limit_s = max(case.time_limit_s or 0.0 for case in cases[split])
        if split == "test":  # a solve that hit the validation limit may run to this one
            slow = calibration.unfinished / len(cases["validation"])
            return slow * limit_s + (1 - slow) * min(
                fmean(calibration.baseline_s.values()), limit_s
            )
        return fmean(min(seconds, limit_s) for seconds in calibration.baseline_s.values())

    why = ""
    if calibration.unfinished:
        why = f" (the baseline did not finish {calibration.unfinished} validation cases)"
    batch_s = episodes_per_batch * solve_s("train") / max(workers, 1)
    training = f"{len(cases['train'])} cases, about {duration(batch_s)} a batch at first"
    if budget_s is not None:
        training += f", for {duration(budget_s)}"
        if budget_s < _FEW_BATCHES * batch_s:
            training += (
                " (few batches: raise --trainer.max_time, or lower --task.train_time_limit_s)"
            )
    validation, test = len(cases["validation"]), len(cases["test"])
    test_s = 3 * test * solve_s("test") / usable_cores()  # the policy and two baselines
    return [
        f"Measure: {MEASURES[calibration.measure].label}{why}.",
        f"Best fixed setting: {fixed_setting(calibration.best_fixed).label}.",
        "Expected cost, if all goes at the baseline's pace in validation:",
        f"  training    {training}",
        f"  validation  {validation} cases, about {duration(validation * solve_s('validation'))} "
        "of one core for each checkpoint",
        f"  test        {test} cases, about {duration(test_s)}",
    ]


def too_few(calibration: Calibration) -> list[str]:
    """Warn if validation cannot show any gain, however large."""
    if (count := len(calibration.baseline_s)) >= LEAST_CASES:
        return []
    return [
        f"Validation needs {LEAST_CASES} cases to show a gain and has {count}, "
        "so the fallback is certain: raise --task.validation_cases, or use --task.fallback=false."
    ]


def recommend(
    best: Fixed, parameters: dict[str, Any], folder: Path, summary: dict[str, Any]
) -> list[str]:
    """Write `best.set` if parameters can express the best fixed setting, and say if it wins."""
    if best.schedule is None:
        header = f"# The best fixed setting in validation: {best.label}.\n"
        write_text(folder / "best.set", header + format_settings(parameters | best.parameters))
    outcomes = {
        (pair["policy"], pair["baseline"]): pair["outcome"]
        for pair in summary["comparisons"]
        if pair["group"] == "all"
    }
    if (
        outcomes.get((BEST_FIXED, STOCK)) != "better"
        or outcomes.get((LEARNED, BEST_FIXED)) == "better"
    ):
        return []
    how = f"use {folder / 'best.set'}" if best.schedule is None else "no .set file can express it"
    return [
        f"Recommended: the best fixed setting ({best.label}), which beats the baseline and "
        f"needs no model; {how}."
    ]
