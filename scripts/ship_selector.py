"""Make a run's selector.npz the policy that comes with lit_rl: ship_selector.py FILE."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export
from lit_rl.tasks.cutsel.runtime.layers import beneath
from lit_rl.tasks.cutsel.runtime.problem import PROBLEM_FEATURES
from lit_rl.tasks.cutsel.runtime.settings import Settings

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    export, weights = read_export(Path(sys.argv[1]))
    if "settings" not in export.components:
        sys.exit(f"{sys.argv[1]}: this policy chooses no settings")
    # The race's winner suits our generators alone. Users get the choice for an unknown model.
    settings = Settings("settings", export.components["settings"])
    blank = settings.question(np.zeros(len(PROBLEM_FEATURES), np.float32))
    choices = settings.logits(beneath(weights, "settings"), blank).argmax(-1)
    best = settings.parameters(settings.names(choices))
    replace(export, best=best, supported="policy", tests={}).write(weights, SHIPPED)
    print(f"{SHIPPED}: {SHIPPED.stat().st_size:,} bytes")
