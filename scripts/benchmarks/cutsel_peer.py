"""The peer of the SCIP task: SMAC3 over the same groups of settings. Needs `lit_rl[peers]`.

It gets the training and the validation instances, and its adaptive capping. It gets no instance
features: with them SMAC 2.4 asks each tree about each instance, which would take most of its time.
"""

import logging
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

from ConfigSpace import Categorical, Configuration, ConfigurationSpace
from smac import AlgorithmConfigurationFacade, Scenario
from smac.model.random_forest import RandomForest
from smac.runhistory import TrialValue
from smac.runhistory.encoder import RunHistoryLogEncoder

from lit_rl.task import Case
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE
from lit_rl.tasks.cutsel.runtime.parameters import Parameters, defaults
from lit_rl.tasks.cutsel.runtime.settings import Settings
from lit_rl.tasks.cutsel.training.solving import score_case
from lit_rl.tasks.cutsel.tuning.fixed import Fixed

SLACK = 1.3  # of a challenger's time over the incumbent's, as in earlier versions of SMAC
MOST_CALLS = 64  # of one configuration. At the default of 2,000, listing them outweighs the solves
PENALTY = 2  # on a solve that was cut short


class Tuned(NamedTuple):
    incumbent: Fixed
    solves_s: list[float]


def as_fixed(table: Settings, configuration: Configuration) -> Fixed:
    chosen = {group: str(configuration[group]) for group in table.groups}
    changes = (f"{group} {choice}" for group, choice in chosen.items() if choice != STOCK_CHOICE)
    return Fixed(", ".join(changes), table.parameters(chosen))


def compare_by_vector() -> None:
    """SMAC compares each challenger with all before it. By name, that would outweigh the solves."""
    Configuration.__eq__ = lambda a, b: b is not None and hash(a) == hash(b)
    Configuration.__hash__ = lambda a: hash(a.get_array().tobytes())


def tune(table: Settings, given: Parameters, cases: list[Case], cpu_s: float, seed: int) -> Tuned:
    """Search for so much of this process's CPU time."""
    deadline, by_name = time.process_time() + cpu_s, {case.name: case for case in cases}
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    compare_by_vector()
    # SMAC has no use for SCIP's statistics, so it does not pay for them.
    given = given | {name: False for name in defaults() if name.startswith("table/")}
    space = ConfigurationSpace(seed=seed)
    space.add([Categorical(g, list(c), default=STOCK_CHOICE) for g, c in table.groups.items()])
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(
            space,
            output_directory=Path(folder),
            instances=list(by_name),
            n_trials=10**9,
            seed=seed,
            adaptive_capping=True,
            adaptive_capping_slackfactor=SLACK,
            runtime_cutoff=10**9,  # SMAC takes it for a limit on the incumbent's total
        )
        smac = AlgorithmConfigurationFacade(
            scenario,
            lambda config, instance, seed, cutoff: 0,  # `ask` and `tell` never call it
            # SMAC's own forest for this facade. With its default limit of 2**20 leaves, which never
            # binds, scikit-learn would spend most of each refit on clearing memory for them.
            model=RandomForest(space, n_trees=10, max_depth=20, max_leaf_nodes=None, seed=seed),
            intensifier=AlgorithmConfigurationFacade.get_intensifier(
                scenario, max_config_calls=MOST_CALLS
            ),
            runhistory_encoder=RunHistoryLogEncoder(scenario),  # the usual choice for run times
            logging_level=False,
        )
        solves_s = []
        while time.process_time() < deadline:
            trial = smac.ask()
            case = by_name[trial.instance]
            limit_s = min(max(trial.additional_info["cutoff"], 0.01), case.time_limit_s or 1e9)
            capped = Case(case.name, trial.seed, case.group, case.source, limit_s)
            row = score_case(capped, given, as_fixed(table, trial.config).attach)
            cost = row["time"] if row["finished"] else PENALTY * limit_s
            smac.tell(trial, TrialValue(cost), save=False)
            solves_s.append(row["time"])
        return Tuned(as_fixed(table, smac.intensifier.get_incumbent()), solves_s)
