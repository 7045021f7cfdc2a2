"""Running a sweep's trials, one after another, so that torch is imported once."""

import time
import traceback
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from lightning import Callback, LightningModule, Trainer
from optuna.trial import TrialState

from lit_rl import checkpoint
from lit_rl.callbacks.benchmark import CheckpointBenchmark, Score
from lit_rl.callbacks.progress import share_done
from lit_rl.commands.fit import parsed
from lit_rl.commands.run_folder import open_run
from lit_rl.commands.sweeping.space import as_flags, distributions
from lit_rl.commands.sweeping.study import Sweep, open_study, spent_s
from lit_rl.data.base import datamodule_of
from lit_rl.errors import InputError, require
from lit_rl.evaluation.tables import number_format
from lit_rl.task import Measure
from lit_rl.utils.files import digest

FAILURES_IN_A_ROW = 10
_STAGES = 10  # trials are compared at each such part of their length


class _Pruning(Callback):
    """Stops a trial that is behind the median at the same stage, or has used the budget up."""

    def __init__(self, trial: optuna.Trial, left_s: float) -> None:
        self._trial, self._started, self._left_s = trial, time.monotonic(), left_s
        self._stage, self._best = 0, -float("inf")
        self._stage_starts: list[int] = []  # the step at which each stage so far was reached
        self.is_pruned = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for one in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(one, CheckpointBenchmark):
                one.listeners.append(lambda score: self._judge(trainer, score))

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        while len(self._stage_starts) < int(_STAGES * share_done(trainer)):
            self._stage_starts.append(trainer.global_step)
        datamodule_of(trainer).stop_wanted |= time.monotonic() - self._started > self._left_s

    def note_time(self) -> None:
        """Charge the sweep for this trial so far, in case its process dies."""
        self._trial.set_user_attr("seconds", time.monotonic() - self._started)

    def _judge(self, trainer: Trainer, score: Score) -> None:
        self.note_time()
        data, estimate = datamodule_of(trainer), next(iter(score.comparisons.values())).estimate
        if estimate is not None:
            self._best = max(self._best, _signed(estimate, data.task.objective()))
            # A score stands for the stage of its weights alone, however late it arrives.
            if (stage := bisect_right(self._stage_starts, score.taken.step)) > self._stage:
                self._stage = stage
                self._trial.report(self._best, stage)
        if not data.stop_wanted and self._trial.should_prune():
            self.is_pruned = data.stop_wanted = True


def is_over(sweep: Sweep, study: optuna.Study) -> bool:
    """Whether its time or its number of trials is used up, or trials only ever fail."""
    return (
        spent_s(study) >= sweep.budget_s
        or (sweep.trials is not None and len(_states(study)) >= sweep.trials)
        or only_fails(study)
    )


def only_fails(study: optuna.Study) -> bool:
    """Whether so many trials in a row have failed that the fault is unlikely to be their values."""
    return _states(study)[-FAILURES_IN_A_ROW:] == [TrialState.FAIL] * FAILURES_IN_A_ROW


def run_trials(folder: Path, private_flags: Sequence[str] = ()) -> None:
    """Go on until the sweep is over. Its first trial is the config as it was given."""
    sweep, study = Sweep.read(folder), open_study(folder)
    sweep = replace(sweep, words=[*sweep.words, *private_flags])
    while not is_over(sweep, study):
        trial = study.ask(distributions(sweep.space) if study.trials else {})
        pruning = _Pruning(trial, sweep.budget_s - spent_s(study))
        try:
            with (folder / "trials.log").open("a", encoding="utf-8") as log, redirect_stdout(log):
                value, shown = _train(sweep, folder, trial, pruning)
        except Exception as error:  # a trial's values may break anything
            pruning.note_time()
            study.tell(trial, state=TrialState.FAIL)
            if trial.number == 0 and "run" not in trial.user_attrs:
                raise  # the config itself is wrong
            with (folder / "trials.log").open("a", encoding="utf-8") as log:
                traceback.print_exception(error, file=log)
            shown = f"failed: {(str(error) or repr(error)).splitlines()[0]}"
        else:
            pruning.note_time()
            if pruning.is_pruned:
                study.tell(trial, state=TrialState.PRUNED)
                shown += ", pruned"
            else:
                study.tell(trial, value)
        announce(trial, shown)


def announce(trial: optuna.trial.BaseTrial, outcome: str) -> None:
    """Print how a trial ended."""
    print(f"Trial {trial.number} ({describe(trial.params)}): {outcome}", flush=True)


def describe(values: dict[str, Any]) -> str:
    """Write a trial's values."""
    short = {key: f"{one:.3g}" if isinstance(one, float) else one for key, one in values.items()}
    return ", ".join(f"{key}={one}" for key, one in short.items()) or "the config as given"


def _states(study: optuna.Study) -> list[TrialState]:
    return [trial.state for trial in study.trials if trial.state != TrialState.WAITING]


def _train(sweep: Sweep, folder: Path, trial: optuna.Trial, pruning: _Pruning) -> tuple[float, str]:
    place = f"--trainer.default_root_dir={folder / 'trials'}"
    cli = parsed([*sweep.words, *as_flags(trial.params), place])
    with closing(cli.task):
        run = open_run(cli)
        trial.set_user_attr("run", str(run.folder.relative_to(folder)))
        trial.set_user_attr("modules", run.own_modules)
        cli.trainer.callbacks.insert(0, pruning)  # type: ignore[attr-defined]
        cli.trainer.fit(cli.model, datamodule=cli.datamodule)
    header = checkpoint.read(run.folder)["lit_rl"]
    if (validation := header["validation"]) is None or validation["estimate"] is None:
        raise InputError("it has no validation result")
    split, measure = header["task"]["state"].get("split"), Measure(**validation["measure"])
    contest = digest(split, validation["baseline"], measure.column)
    if "contest" not in trial.study.user_attrs:
        trial.study.set_user_attr("contest", contest)
    require(
        contest == trial.study.user_attrs["contest"],
        "its validation cases, baseline or measure are not those of the other trials",
    )
    estimate = validation["estimate"]
    shown = f"{measure.label} {measure.scale} {estimate:{number_format(measure.scale)}}"
    return _signed(estimate, measure), shown


def _signed(estimate: float, measure: Measure) -> float:
    return estimate if measure.higher_is_better else -estimate
