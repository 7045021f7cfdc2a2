"""Make a run's selector.npz the policy that comes with lit_rl: ship_selector.py FILE."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from lit_rl.tasks.cutsel.policy.deployed import DeployedPolicy
from lit_rl.tasks.cutsel.policy.terms import PROBLEM_FEATURES
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    export, weights = read_export(Path(sys.argv[1]))
    policy = DeployedPolicy(export.init_args, weights)
    if policy.table is None:
        sys.exit(f"{sys.argv[1]}: this policy chooses no settings")
    # The race's winner suits our generators alone. Users get the choice for an unknown model.
    best = policy.table.parameters(policy.settings(np.zeros(len(PROBLEM_FEATURES), np.float32)))
    replace(export, best=best, supported="policy", tests={}).write(weights, SHIPPED)
    print(f"{SHIPPED}: {SHIPPED.stat().st_size:,} bytes")
