"""Put a run's selector.npz into the policy that comes with lit_rl: ship_selector.py FILE.

A run with no search replaces all of it. A later run with a search adds just that.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from lit_rl.tasks.cutsel.runtime.escalation import ACTIONS
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, Export, read_export
from lit_rl.tasks.cutsel.runtime.layers import Arrays, beneath
from lit_rl.tasks.cutsel.runtime.problem import PROBLEM_FEATURES
from lit_rl.tasks.cutsel.runtime.settings import Settings


def ship_settings(export: Export, weights: Arrays) -> None:
    # The race's winner suits our generators alone. Users get the choice for an unknown model.
    settings = Settings("settings", export.components["settings"])
    blank = settings.question(np.zeros(len(PROBLEM_FEATURES), np.float32))
    choices = settings.logits(beneath(weights, "settings"), blank).argmax(-1)
    best = settings.parameters(settings.names(choices))
    # Our instances are too small to show when a restart pays, so that choice keeps its odds.
    restart = list(ACTIONS).index("restart")
    for name in ("offset", "network.2.weight", "network.2.bias"):
        weights[f"escalation.{name}"].reshape(len(ACTIONS), -1)[restart] = 0
    replace(export, best=best, supported="policy", tests={}).write(weights, SHIPPED)


def add_search(export: Export, weights: Arrays) -> None:
    shipped, arrays = read_export(SHIPPED)
    if "search" in shipped.components:  # `Heads.adopt` takes one network, on top of plain odds
        sys.exit("that run started from a shipped search: ship settings first, then train again")
    shipped.components["search"] = export.components["search"]
    shipped.components["search"].pop("for_deadline", None)  # its users' solves may well finish
    shipped.write(arrays | {k: a for k, a in weights.items() if k.startswith("search.")}, SHIPPED)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    export, weights = read_export(Path(sys.argv[1]))
    if "settings" not in export.components:
        sys.exit(f"{sys.argv[1]}: this policy chooses no settings")
    (add_search if "search" in export.components else ship_settings)(export, weights)
    print(f"{SHIPPED}: {SHIPPED.stat().st_size:,} bytes")
