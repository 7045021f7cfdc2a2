"""Solves before training, which give it a better start than it could reach in a few batches."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, cast

import numpy as np

from lit_rl.checkpoint import SavedPolicy
from lit_rl.evaluation.paired import has_value
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Case, Measure, Row, Task, Training
from lit_rl.tasks.cutsel.runtime.component import specs_of
from lit_rl.tasks.cutsel.runtime.parameters import Parameters
from lit_rl.tasks.cutsel.training.measures import final_reward
from lit_rl.tasks.cutsel.tuning.ablation import Ablation
from lit_rl.tasks.cutsel.tuning.advice import FEW_BATCHES
from lit_rl.tasks.cutsel.tuning.cases import Cases
from lit_rl.utils.logs import get_logger

if TYPE_CHECKING:
    from lit_rl.tasks.cutsel.training.policy import CutPolicy

log = get_logger(__name__)
_SHARE = 0.3  # of training's time, for each of the two steps
_MOST_DAYS, _MOST_TRIALS = 25, 4
# The groups of settings that work together, by their parameters. One alone may change nothing.
BLOCKS = {
    "cuts": ("separating/", "cutselection/"),
    "heuristics": ("heuristics/",),
    "presolving": ("presolving/",),
    "branching": ("branching/", "nodeselection/", "conflict/"),
}
_SHIPPED = "shipped"
_LEAST_GAIN = 0.2  # in the logarithm of the measure: less is within the noise of a few cases


def open_training(task: Task, training: Training, cases: Cases, is_warm_start: bool) -> None:
    """Take the steps that this run needs. Only a budget tells that there will be few batches."""
    policy, train, budget = cast("CutPolicy", training.policy), cases.of("train"), cases.budget
    training_s = budget.training_left_s() if budget else training.time_s or np.inf
    is_scarce = False
    if budget and not budget.is_deadline and policy.is_pretrained and not is_warm_start:
        batch_s = budget.batch_turns * fmean(cases.calibration.baseline_s.values())
        has_settings = "settings" in specs_of(policy.init_args)
        is_scarce = has_settings and training_s < FEW_BATCHES * batch_s
    with Runner(task) as runner:
        rows = _fill_memory(runner, policy, train, _SHARE * training_s) if cases.journal else []
        if is_scarce:
            _choose_start(runner, policy, slowest_first(train, rows), _SHARE * training_s)


def slowest_first(cases: list[Case], rows: Sequence[Row]) -> list[Case]:
    """Those make the total, and a quick case hides what a setting does."""
    seconds = {row["case"]: row.get("time", 0.0) for row in rows}
    # A series' first days are slow only since they have little to remember.
    return sorted(cases[len(cases) // 4 :], key=lambda case: -seconds.get(case.name, 0.0))


def _fill_memory(
    runner: Runner, policy: "CutPolicy", cases: list[Case], most_s: float
) -> list[Row]:
    """Solve days in order, or training would begin with nothing to remember, and leave holes."""
    count = min(_room(runner, cases, most_s), _MOST_DAYS)
    log.info(f"Filling the memory with {min(count, len(cases))} training days.")
    side = Ablation(SavedPolicy.of(policy)).contender(_SHIPPED)
    return list(runner.rows([side], _spread(cases, count)))


def _choose_start(runner: Runner, policy: "CutPolicy", cases: list[Case], most_s: float) -> None:
    """The shipped settings suit quick solves. Let one block of them start as SCIP's, if it wins."""
    saved, blocks = (
        SavedPolicy.of(policy),
        blocks_of(specs_of(policy.init_args)["settings"]["groups"]),
    )
    sides = [Ablation(saved).contender(_SHIPPED)]
    for name, groups in blocks.items():
        sides.append(Ablation(saved, tuple(f"settings: {one}" for one in groups)).contender(name))
    if not (count := min(_room(runner, cases, most_s) // len(sides), _MOST_TRIALS)):
        return
    log.info(f"Trying {len(sides)} starting points on {count} training cases.")
    rows = list(runner.rows(sides, cases[:count]))
    if (winner := winner_of(rows, runner.task.objective())) != _SHIPPED:
        log.info(
            f"Training starts from SCIP's own {winner}, and the shipped policy's other settings."
        )
        policy.start_as_stock(blocks[winner])


def blocks_of(groups: dict[str, dict[str, Parameters]]) -> dict[str, list[str]]:
    """Put each group into the first block that holds one of its parameters."""
    blocks = defaultdict(list)
    for group, choices in groups.items():
        names = [name for parameters in choices.values() for name in parameters]
        for block, prefixes in BLOCKS.items():
            if any(name.startswith(prefixes) for name in names):
                blocks[block].append(group)
                break
    return dict(blocks)


def winner_of(rows: Sequence[Row], measure: Measure) -> str:
    """Go by training's reward. Among solves that were cut short, the smaller gap is ahead."""
    rewards = defaultdict(list)
    for row in rows:
        reward = final_reward(row, measure) if has_value(row, measure) else -np.inf
        rewards[row["policy"]].append(reward - row.get("gap", 0) ** 0.25 * (not row["finished"]))
    means = {name: fmean(own) + _LEAST_GAIN * (name == _SHIPPED) for name, own in rewards.items()}
    return max([_SHIPPED, *means], key=means.__getitem__)


def _room(runner: Runner, cases: list[Case], seconds: float) -> int:
    """Count the solves that are sure to fit."""
    return int(np.clip(seconds * runner.pool.size / (cases[0].time_limit_s or 1), 0, 1e6))


def _spread(cases: list[Case], count: int) -> list[Case]:
    """Take so many evenly, with the last among them."""
    places = np.linspace(len(cases) - 1, 0, min(count, len(cases)), dtype=int)
    return [cases[place] for place in places[::-1]]
