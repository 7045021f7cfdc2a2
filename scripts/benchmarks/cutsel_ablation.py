"""Where a policy's gain comes from.

Each step adds one of the policy's components to the step before, on the run's test split.
"""

import argparse
from itertools import pairwise

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.evaluation.paired import compare, format_estimate
from lit_rl.evaluation.runner import Runner
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.runtime.component import specs_of
from lit_rl.tasks.cutsel.tuning.ablation import Ablation


def main(run: str, cases: int, scale: float) -> None:
    content = checkpoint.read(run)
    saved, header = SavedPolicy.from_checkpoint(content, run), content["lit_rl"]
    options = header["config"]["values"]["task"]["init_args"]
    task = CutSelection(**options | {"test_cases": cases, "scale": scale})
    task.load_state_dict(header["task"]["state"], "evaluate")
    task.prepare()
    names = sorted(specs_of(saved.init_args), key=lambda name: (name != "settings", name == "cuts"))
    steps = [Ablation(saved, tuple(names[n + 1 :])).contender(name) for n, name in enumerate(names)]
    sides, measure = [task.baselines()[0], *steps], task.objective()
    with Runner(task, reuse=False) as runner:
        rows = list(runner.rows(sides, task.cases("test")))
    for group in dict.fromkeys(["all", *sorted(row["group"] or "all" for row in rows)]):
        subset = [row for row in rows if group in ("all", row["group"])]
        for before, step in pairwise(sides):
            ratio = format_estimate(compare(subset, step.name, before.name, measure), measure)
            work = [
                {row["case"]: row["lp_iterations"] for row in subset if row["policy"] == one.name}
                for one in (before, step)
            ]
            differing = len(work[0].items() - work[1].items())
            print(f"{group:16} {step.name:20} {ratio}; {differing} of {len(work[0])} differ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run folder or a checkpoint")
    parser.add_argument("cases", type=int, help="how many to test")
    parser.add_argument("scale", type=float, nargs="?", default=1.0, help="of generated instances")
    try:
        main(**vars(parser.parse_args()))
    except InputError as error:
        parser.error(str(error))
