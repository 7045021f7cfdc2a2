"""Checking the shipped policy on a user's instances, before training starts from it.

Its choices can be badly wrong together, such as every heuristic off under a gap limit. Training
changes one choice at a time, and would take more solves to get out of that than a user has.
"""

from itertools import chain, combinations
from statistics import geometric_mean
from typing import Any

from lit_rl.checkpoint import SavedPolicy
from lit_rl.evaluation.race import race
from lit_rl.evaluation.runner import Runner
from lit_rl.task import Case
from lit_rl.tasks.cutsel.runtime.escalation import ACTIONS
from lit_rl.tasks.cutsel.training.measures import MEASURES
from lit_rl.tasks.cutsel.tuning.ablation import Ablation
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_CASES = 8
_GOOD_ENOUGH = 0.25  # of the baseline's time
_CAP = 2.5  # times the leader's time, after which another's solve is cut short


def check_prior(runner: Runner, live: Any, cases: list[Case], baseline_s: dict[str, float]) -> None:
    """Race the policy with its branching, heuristics and cuts each kept or left to SCIP."""
    policy = SavedPolicy.of(live)
    if "settings" not in live.networks:
        return
    table = policy.init_args["spaces"]["settings"]["groups"]
    # From the quicker three quarters: the hardest cases would take most of the time.
    cases = sorted(cases, key=lambda case: baseline_s[case.name])[: (3 * len(cases) + 3) // 4]
    cases, time = cases[:: max(len(cases) // _CASES, 1)][:_CASES], MEASURES["time"]
    rows = list(runner.rows([policy.contender()], cases, time))
    ratios = [row["time"] / baseline_s[row["case"]] for row in rows if row["finished"]]
    if len(ratios) == len(rows) and geometric_mean(ratios) <= _GOOD_ENOUGH:
        return
    log.info(f"Checking the shipped policy's choices on {len(cases)} validation cases.")
    parts = [_groups_under(table, prefixes) for prefixes in ACTIONS.values()]
    subsets = (some for count in range(len(parts) + 1) for some in combinations(parts, count))
    choices = dict.fromkeys(tuple(sorted(set(chain(*some)))) for some in subsets)
    entries = [
        Ablation(policy, tuple(f"settings: {g}" for g in groups)).contender(" ".join(groups))
        for groups in choices
    ]
    groups = race(runner, entries, cases, time, _CAP).name.split()
    if groups:
        log.info(f"Training starts from SCIP's own defaults for {', '.join(groups)}.")
    for row, (name, options) in enumerate(table.items()):
        if name in groups:
            live.settings.set_prior(row, [4, *[1] * (len(options) - 1)])


def _groups_under(table: dict[str, Any], prefixes: tuple[str, ...]) -> list[str]:
    return [
        group
        for group, choices in table.items()
        if any(name.startswith(prefixes) for name in chain(*choices.values()))
    ]
