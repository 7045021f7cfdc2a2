"""The single settings that race to be `best_fixed`."""

from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np

from lit_rl.evaluation.runner import Runner
from lit_rl.task import Case, Contender
from lit_rl.tasks.cutsel.instances.reading import read_settings
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE, specs_of
from lit_rl.tasks.cutsel.runtime.layers import beneath, log_softmax
from lit_rl.tasks.cutsel.runtime.parameters import (
    Parameters,
    changed,
    named_by_user,
    require_harmless,
)
from lit_rl.tasks.cutsel.runtime.problem import problem_features
from lit_rl.tasks.cutsel.runtime.settings import Settings
from lit_rl.tasks.cutsel.training.solving import inspected, open_case
from lit_rl.tasks.cutsel.tuning.fixed import Fixed
from lit_rl.tasks.cutsel.tuning.table import without

_FAVOURITES = 4
_DESCRIBED_CASES = 24


def read_rival(path: Path, given: Parameters) -> Parameters:
    """Return what a user's file changes, beyond the parameters that hold for all sides."""
    parameters = without(changed(read_settings(path)), named_by_user(given))
    parameters = {n: v for n, v in parameters.items() if not n.startswith(("display/", "table/"))}
    require_harmless(parameters, path)
    return parameters


def found(runner: Runner, policy: Contender, cases: list[Case], given: Parameters) -> list[Fixed]:
    """Return the settings that a policy has found on its training cases, the likeliest first."""
    if (spec := specs_of(policy.recipe.init_args).get("settings")) is None:
        return []
    table, weights = Settings("settings", spec), beneath(policy.recipe.arrays, "settings")
    futures = [runner.pool.call(_describe, case, given) for case in cases[:_DESCRIBED_CASES]]
    logits = [table.logits(weights, table.question(future.result())) for future in futures]
    return _near(table, np.exp(log_softmax(np.array(logits))))


def _describe(case: Case, parameters: Parameters) -> np.ndarray:
    with inspected(open_case(case, parameters)) as model:
        return problem_features(model)


def _near(table: Settings, chances: np.ndarray) -> list[Fixed]:  # [cases, G, W]
    """Return the policy's consensus on these cases, its favourites, and the `exceptions`."""
    consensus = chances.mean(0).argmax(-1)
    favourites = Counter(map(tuple, chances.argmax(-1).tolist())).most_common(_FAVOURITES)
    settings = [consensus, *(np.array(choices, int) for choices, _ in favourites)]
    for pair in exceptions(table):
        settings.append(np.array([pair.get(row, choice) for row, choice in enumerate(consensus)]))
    return [_as_fixed(table, choices.tolist()) for choices in settings]


def exceptions(table: Settings) -> list[dict[int, int]]:
    """Pair each choice that switches plugins off with each later one that turns some back on.

    "Only these plugins" takes both at once, and training moves by one choice at a time.
    """
    choices = [
        (row, column, parameters)
        for row, group in enumerate(table.groups.values())
        for column, parameters in enumerate(group.values())
    ]
    return [
        {row: column, later_row: later_column}
        for (row, column, first), (later_row, later_column, later) in combinations(choices, 2)
        if row != later_row
        and any(n.endswith("freq") and first.get(n) == -1 and v > 0 for n, v in later.items())
    ]


def _as_fixed(table: Settings, choices: list[int]) -> Fixed:
    names = table.names(choices).items()
    changes = [f"{group} {choice}" for group, choice in names if choice != STOCK_CHOICE]
    return Fixed(", ".join(changes), table.parameters(table.names(choices)))
