"""Where a selector's gain comes from: python scripts/benchmarks/cutsel_ablation.py RUN [CASES].

Every variant keeps the run's own decisions on switching off and stopping, and replaces only who
ranks the cuts in the rounds before. RUN must have been trained on generated instances.
"""

import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.evaluation.paired import compare, format_estimate
from lit_rl.evaluation.processes import Processes
from lit_rl.task import Case, Row
from lit_rl.tasks.cutsel.policy.terms import Plan, Ranker
from lit_rl.tasks.cutsel.solver.measures import MEASURES
from lit_rl.tasks.cutsel.solver.plugin import Attachment
from lit_rl.tasks.cutsel.solver.solving import score_case

VARIANTS = {
    "learned": None,
    "stopping alone": Ranker.SCIP,
    "stopping, share by efficacy": Ranker.EFFICACY,
    "stopping, share by pointer": Ranker.POINTER,
}
PAIRS = [
    ("learned", "scip"),
    ("stopping alone", "scip"),
    ("learned", "stopping alone"),
    ("stopping, share by efficacy", "stopping alone"),
    ("stopping, share by pointer", "stopping, share by efficacy"),
]


class Overruled:
    """The trained policy, with another ranker in each of its plans."""

    def __init__(self, saved: SavedPolicy, ranker: Ranker | None) -> None:
        self.policy: Any = saved.build()
        self.ranker = ranker

    @torch.inference_mode()
    def plan(self, context: np.ndarray, at_start: bool) -> Plan:
        plan = self.policy.plan(torch.from_numpy(context), at_start, explore=False)[0]
        return plan if self.ranker is None else replace(plan, ranker=self.ranker)

    @torch.inference_mode()
    def pick(self, context: np.ndarray, cuts: np.ndarray, share: float, room: int) -> list[int]:
        return self.policy.pick(torch.from_numpy(cuts), share, room, explore=False)[0].tolist()


def score(saved: SavedPolicy, name: str, case: Case) -> Row:
    torch.set_num_threads(1)
    decider = None if name == "scip" else Overruled(saved, VARIANTS[name])
    row = score_case(case, {}, lambda model: Attachment(model, decider))
    return row | {"case": case.name, "seed": 0, "policy": name, "group": case.group}


def main(run: str, count: str = "40") -> None:
    content = checkpoint.read(run)
    saved = SavedPolicy.from_checkpoint(content, run)
    sources = content["lit_rl"]["task"]["state"]["sources"]
    families = sources.families(sources["instances"]) or sys.exit(__doc__)
    found = sources.generate(families, sources["scale"], sources["split_seed"], "test", int(count))
    cases = [Case(one.name, 0, one.family, one, time_limit_s=60) for one in found]
    with closing(Processes()) as pool:
        jobs = [
            pool.call(score, saved, name, case) for case in cases for name in ["scip", *VARIANTS]
        ]
        rows = [job.result() for job in jobs]
    for group in ["all", *families[: len(families) * (len(families) > 1)]]:
        subset = [row for row in rows if group in ("all", row["group"])]
        for policy, baseline in PAIRS:
            ratio = format_estimate(
                compare(subset, policy, baseline, MEASURES["time"]), MEASURES["time"]
            )
            print(f"{group:16} {policy} against {baseline}: {ratio}")


if __name__ == "__main__":
    main(*sys.argv[1:])
