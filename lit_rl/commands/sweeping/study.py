"""A sweep's folder: what was asked for, and Optuna's journal of its trials."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from lit_rl.errors import InputError, require
from lit_rl.utils.files import read_text, write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Sweep:
    """The content of `sweep.json`."""

    words: list[str]  # for `fit`
    space: dict[str, Any]
    budget_s: float
    trials: int | None
    directory: str  # where the words' paths start from

    @classmethod
    def read(cls, folder: Path) -> "Sweep":
        """Open a sweep's folder."""
        path = folder / "sweep.json"
        require(path.is_file(), f"{folder}: not the folder of a sweep, as it has no sweep.json")
        try:
            content = json.loads(read_text(path))
            is_newer = content.pop("format") > FORMAT_VERSION
            require(not is_newer, f"{path}: written by a newer lit_rl; upgrade to read it")
            return cls(**content)
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path}: not the file that a sweep wrote") from None

    def write(self, folder: Path) -> None:
        """Save it."""
        write_json(folder / "sweep.json", {"format": FORMAT_VERSION, **asdict(self)})


def open_study(folder: Path) -> optuna.Study:
    """Return the study. A trial's value is its best validation result, signed so that more wins."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = JournalStorage(JournalFileBackend(os.fspath(folder / "journal.log")))
    study = optuna.create_study(
        storage=journal, study_name="sweep", direction="maximize", load_if_exists=True
    )
    # Seeded by the count of trials, or a resumed sweep would draw the same values again.
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=6, seed=len(study.trials))
    study.pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3)
    return study


def spent_s(study: optuna.Study) -> float:
    """Return the time that all trials have taken."""
    return sum(trial.user_attrs.get("seconds", 0) for trial in study.trials)


def fail_unfinished(study: optuna.Study) -> list[FrozenTrial]:
    """Close the trials whose process has gone, and return them."""
    unfinished = study.get_trials(states=[TrialState.RUNNING])
    for trial in unfinished:
        study.tell(trial.number, state=TrialState.FAIL)
    return unfinished
