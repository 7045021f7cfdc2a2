"""What the task tells its user: the cost ahead, and what to do with the result."""

from statistics import fmean

from lit_rl.evaluation.paired import LEAST_CASES, verdict
from lit_rl.task import LEARNED, Measure, Split, Training
from lit_rl.tasks.cutsel.runtime.deployment import objection
from lit_rl.tasks.cutsel.training.solving import STARVED
from lit_rl.tasks.cutsel.tuning.audit import starvation
from lit_rl.tasks.cutsel.tuning.budget import PHASES, Budget
from lit_rl.tasks.cutsel.tuning.calibration import Calibration, duration
from lit_rl.tasks.cutsel.tuning.cases import Cases
from lit_rl.tasks.cutsel.tuning.fixed import BEST_FIXED, STOCK
from lit_rl.tasks.cutsel.tuning.selection import ABLATION_CASES, Selection
from lit_rl.verdict import Summary

BY_SEED = (
    "The cases were split by SCIP seed, not by instance: this says nothing about other instances."
)
NOT_THE_RUN = "That holds for this evaluation's own folder: the run's is unchanged."
_SUBJECTS = {LEARNED: "the policy", BEST_FIXED: "the race's winner"}
FEW_BATCHES = 30
_RACERS = 12  # about as many settings as race after training, and parts as are then left out


def forecast(prepared: Cases, training: Training, cores: int, measure: Measure) -> list[str]:
    """Estimate each phase, taking every solve to last as long as the baseline's in validation."""
    if prepared.budget is not None:
        return _plan(prepared, prepared.budget, measure)
    calibration, budget_s = prepared.calibration, training.time_s
    cases = {"train": prepared.of("train"), "test": prepared.of("test")}
    cases["validation"] = prepared.whole_validation()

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
    batch_s = training.episodes_per_batch * solve_s("train") / max(training.workers, 1)
    batches = f"{len(cases['train'])} cases, about {duration(batch_s)} a batch at first"
    if budget_s is not None:
        batches += f", for {duration(budget_s)}"
        if budget_s < FEW_BATCHES * batch_s:
            batches += (
                " (few batches: raise --trainer.max_time, or lower --task.train_time_limit_s)"
            )
    raced, test = calibration.within_reach(cases["validation"]), len(cases["test"])
    validation_s, heats_s = (
        sum(min(calibration.baseline_s[case.name], case.time_limit_s or 0.0) for case in some)
        for some in (prepared.of("validation"), prepared.for_race("")[0])
    )
    test_s = PHASES["test"].sides * test * solve_s("test") / cores
    verdict_s = 3 * len(cases["validation"]) * solve_s("validation")
    quick = min(len(raced) * 3 // 4, ABLATION_CASES)
    worth_s = _RACERS * sum(sorted(calibration.baseline_s.values())[:quick])
    race_s = (_RACERS * heats_s + verdict_s + worth_s * (not measure.anytime)) / cores
    return [
        f"Measure: {measure.label}{why}.",
        "Expected cost, if all goes at the baseline's pace in validation:",
        f"  training    {batches}",
        f"  validation  {len(raced)} cases, about {duration(validation_s)} "
        "of one core for each checkpoint",
        f"  race        single settings on the validation cases, about {duration(race_s)}",
        f"  test        {test} cases, about {duration(test_s)}",
    ]


def _plan(prepared: Cases, budget: Budget, measure: Measure) -> list[str]:
    train_s, test_s = (prepared.of(split)[0].time_limit_s for split in ("train", "test"))
    return [
        f"Measure: {measure.label}.",
        f"Budget: {duration(budget.training_left_s())} of training, on solves of at most "
        f"{train_s:.3g} s. The race, validation and the test, on solves of at most {test_s:.3g} s, "
        "then take as many cases as fit.",
    ]


def too_few(calibration: Calibration) -> list[str]:
    """Warn if validation cannot show any gain, however large."""
    if (count := len(calibration.baseline_s)) >= LEAST_CASES:
        return []
    return [
        f"Validation needs {LEAST_CASES} cases to show a gain and has {count}, so the baseline "
        "will be deployed: raise --task.validation_cases, or use --task.fallback=false."
    ]


def notes(summary: Summary, selection: Selection, losses: dict[str, str]) -> list[str]:
    """Return the warnings that end a verdict. `losses` are the test's."""
    # Where a side is not called better, its own sentence has said enough.
    losses = {
        name: text
        for name, text in losses.items()
        if (pair := summary.pair(name, STOCK)) and pair.is_gain
    }
    found = {
        "validation": selection.losses | selection.faults,
        "the test": losses | summary.faults,
    }
    sentences = [
        f"Warning: in {phase}, {_SUBJECTS[name]} {text}."
        for phase, texts in found.items()
        for name, text in texts.items()
    ]
    if summary.origin.training.get("steps") == 0:
        sentences.append(
            "No training happened, so all this is about the weights that the run started with: "
            "raise trainer.max_time."
        )
    if starved := sum(one.statuses.get(STARVED, 0) for one in summary.policies.values()):
        sentences.append(starvation(starved))
    return sentences


def about_setting(summary: Summary, selection: Selection, rivals: list[str]) -> list[str]:
    """Say how the best fixed setting did, what it is, and which of the user's files raced."""
    if not selection.is_raced:
        return ["No fixed setting has raced against these weights."]
    sentences = []
    if (pair := summary.pair(BEST_FIXED, STOCK)) is not None and selection.parameters:
        labels = (summary.policies[name].label for name in (BEST_FIXED, STOCK))
        sentences.append(verdict(pair, summary.measure, *labels))
    sentences.append(f"The best fixed setting is: {selection.label}.")
    if selection.parameters and (found := objection(selection.tests.get("setting"))):
        sentences.append(f"It is left out of best.set, since it {found}.")
    if rivals and selection.supported is not None:
        sentences.append(f"The race that chose it included your {', '.join(rivals)}.")
    return sentences
