"""SCIP's own statistics of a solve, and what they say of choices that were not made."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pyscipopt import Model

from lit_rl.tasks.cutsel.policy.terms import SettingsTable

Statistics = dict[str, Any]

_TABLES = ("timing", "cutsel", "root", "separator", "constraint", "heuristics", "presolver")
_REDUCTIONS = (
    *("fixed_vars", "aggregated_vars", "changed_bounds", "changed_coefficients", "changed_sides"),
    *("added_constraints", "deleted_constraints"),
)
# For each table: its column of time, those of finds, and the parameters that switch a plugin off.
_KINDS: dict[str, tuple[str, tuple[str, ...], dict[str, int]]] = {
    "separator": ("exec_time", ("cuts_applied", "domreds_found"), {"separating/{}/freq": -1}),
    "heuristics": ("time", ("best_solutions_found",), {"heuristics/{}/freq": -1}),
    "presolver": (
        "exec_time",
        _REDUCTIONS,
        {
            "presolving/{}/maxrounds": 0,
            "propagating/{}/maxprerounds": 0,
            "constraints/{}/maxprerounds": 0,
            "misc/use{}": 0,  # symmetry
        },
    ),
}


def read_statistics(model: Model) -> Statistics:
    """Return some of SCIP's tables. They cover stock runs, which a plugin would slow."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "statistics.json"
        model.writeStatisticsJson(str(path))
        text = path.read_bytes().decode(errors="replace")
    # Tables are parsed one by one: the whole is not valid JSON if the problem's name has a quote.
    tables = {}
    for name in _TABLES:
        if (start := text.rfind(f'"{name}": {{"description"')) >= 0:
            tables[name] = json.JSONDecoder().raw_decode(text, text.index("{", start))[0]
    return tables


def savings(statistics: Statistics, table: SettingsTable) -> np.ndarray:  # [groups, most choices]
    """Estimate the share of the solve that each choice would save, by the plugins it switches off.

    A plugin is charged its time. It is credited with the time of all plugins of its kind, in
    proportion to its finds. So an idle one is worth switching off, and a useful one is not.
    """
    whole_s = max(statistics.get("timing", {}).get("solving_time", 0), 1e-6)
    saved: dict[tuple[str, Any], float] = {}  # by parameter and value
    for kind, (clock, counters, switches) in _KINDS.items():
        plugins = statistics.get(kind, {}).get("plugins", {})
        finds = {name: sum(one.get(c, 0) for c in counters) for name, one in plugins.items()}
        seconds = {name: one.get(clock, 0) for name, one in plugins.items()}
        price_s = sum(seconds.values()) / max(sum(finds.values()), 1)
        for name in plugins:
            for switch, value in switches.items():
                saved[switch.format(name), value] = (
                    seconds[name] - price_s * finds[name]
                ) / whole_s
    result = np.zeros((len(table.groups), max(table.sizes, default=1)), np.float32)
    for row, choices in zip(result, table.groups.values(), strict=True):
        row[: len(choices)] = [sum(saved.get(p, 0) for p in c.items()) for c in choices.values()]
    return result
