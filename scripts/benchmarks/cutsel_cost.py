"""What one round costs the selector, on real candidate cuts inside a real solve."""

import time
from statistics import median
from typing import Any

import numpy as np
from pyscipopt import SCIP_RESULT
from pyscipopt.scip import Cutsel
from threadpoolctl import threadpool_limits

from lit_rl.checkpoint import SavedPolicy
from lit_rl.policies.cuts import CutPolicy
from lit_rl.tasks.cutsel.instances.generators import FAMILIES, MIX
from lit_rl.tasks.cutsel.runtime.cuts import features
from lit_rl.tasks.cutsel.training.in_torch import parts_of

CANDIDATES = 1000
WIDTHS = {"default": 32, "paper's size": 128}
POLICIES = {n: parts_of(SavedPolicy.of(CutPolicy(width=w)))[0].decider for n, w in WIDTHS.items()}


def seconds(work: Any) -> float:
    times = []
    for _ in range(9):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def features_one_by_one(model: Any, cuts: list[Any]) -> None:
    """The plain way, for comparison: NumPy calls for each cut."""
    for cut in cuts:
        values = np.array(cut.getVals())
        model.getRowObjParallelism(cut), model.getCutEfficacy(cut), model.getRowNumIntCols(cut)
        values.mean(), values.max(), values.min(), values.std()


class Stopwatch(Cutsel):
    """Times the third round, with its candidates repeated until there are 1,000."""

    rounds = 0

    def cutselselect(self, offered: list[Any], *args: Any) -> dict[str, Any]:
        self.rounds += 1
        if self.rounds == 3:
            self.measure((offered * CANDIDATES)[:CANDIDATES])
            self.model.interruptSolve()
        return {"result": SCIP_RESULT.DIDNOTFIND}

    def measure(self, cuts: list[Any]) -> None:
        model, objective = self.model, features.objective_statistics(self.model)

        def whole_round(policy: Any) -> None:
            policy.pick(features.cut_features(model, cuts, objective), 0.2, CANDIDATES)

        batched = seconds(lambda: features.cut_features(model, cuts, objective))
        plain = seconds(lambda: features_one_by_one(model, cuts))
        rounds = {
            name: seconds(lambda p=policy: whole_round(p)) for name, policy in POLICIES.items()
        }
        length = np.mean([cut.getNNonz() for cut in cuts])
        print(
            f"{model.getProbName():16} {length:4.0f} nonzeros a cut; "
            f"features {1e6 * batched / CANDIDATES:.1f} µs a cut "
            f"({1e6 * plain / CANDIDATES:.1f} one by one); a round that keeps 200: "
            + ", ".join(f"{1e3 * value:.1f} ms at the {name}" for name, value in rounds.items())
        )


if __name__ == "__main__":
    threadpool_limits(1)
    for family in MIX:
        problem = FAMILIES[family](np.random.default_rng(2), 1.0)
        problem.hideOutput()
        problem.includeCutsel(Stopwatch(), "stopwatch", "times a round", 10**6)
        problem.optimize()
