"""Checking the shipped policy on a user's instances, before training starts from it.

Its choices can be badly wrong together, such as every heuristic off under a gap limit. Training
changes one choice at a time, and would take more solves to get out of that than a user has.
"""

from itertools import chain, combinations
from statistics import geometric_mean

from lit_rl.checkpoint import SavedPolicy
from lit_rl.evaluation.race import race
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Case
from lit_rl.tasks.cutsel.policy.terms import MOVES, SettingsTable
from lit_rl.tasks.cutsel.training.measures import MEASURES
from lit_rl.tasks.cutsel.tuning.ablation import Ablation
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_CASES = 8
_GOOD_ENOUGH = 0.25  # of the baseline's time
_CAP = 2.5  # times the leader's time, after which another's solve is cut short


def harmful_groups(
    runner: Runner,
    policy: SavedPolicy,
    table: SettingsTable,
    cases: list[Case],
    baseline_s: dict[str, float],
) -> tuple[str, ...]:
    """Race the policy with its branching, heuristics and cuts each kept or left to SCIP.

    Return the groups that the winner leaves to SCIP.
    """
    # From the quicker three quarters: the hardest cases would take most of the time.
    cases = sorted(cases, key=lambda case: baseline_s[case.name])[: (3 * len(cases) + 3) // 4]
    cases, time = cases[:: max(len(cases) // _CASES, 1)][:_CASES], MEASURES["time"]
    rows = list(runner.rows([policy.contender()], cases, time))
    ratios = [row["time"] / baseline_s[row["case"]] for row in rows if row["finished"]]
    if len(ratios) == len(rows) and geometric_mean(ratios) <= _GOOD_ENOUGH:
        return ()
    log.info(f"Checking the shipped policy's choices on {len(cases)} validation cases.")
    parts = [_groups_under(table, prefixes) for prefixes in MOVES.values()]
    subsets = (some for count in range(len(parts) + 1) for some in combinations(parts, count))
    choices = dict.fromkeys(tuple(sorted(set(chain(*some)))) for some in subsets)
    entries = [Ablation(policy, groups).contender(" ".join(groups)) for groups in choices]
    groups = race(runner, entries, cases, time, _CAP).recipe.parts
    if groups:
        log.info(f"Training starts from SCIP's own defaults for {', '.join(groups)}.")
    return groups


def _groups_under(table: SettingsTable, prefixes: tuple[str, ...]) -> list[str]:
    return [
        group
        for group, choices in table.groups.items()
        if any(name.startswith(prefixes) for name in chain(*choices.values()))
    ]
