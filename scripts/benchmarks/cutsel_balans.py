"""A peer under a deadline: Balans (Cai, Kadioglu and Dilkina, 2025). Needs `lit_rl[peers]`.

It has its default config on SCIP, with the limits scaled from its 60 s. Only its last solution
is timed, so its primal integral means nothing.
"""

import io
import time
from contextlib import redirect_stdout, suppress

from alns.stop import MaxRuntime
from balans.solver import Balans

from lit_rl.task import Case, Row
from lit_rl.tasks.cutsel.training.solving import in_time

LIMITS_S = {
    "timelimit_first_solution": 10,
    "timelimit_crossover_random_feasible": 6,
    "timelimit_alns_iteration": 12,
    "timelimit_local_branching_iteration": 15,
}


def score(case: Case, deadline_s: float) -> Row:
    """Solve a case. Its result counts even if it came late."""
    limits = {name: seconds * deadline_s / 60 for name, seconds in LIMITS_S.items()}
    solver, started, costs = Balans(stop=MaxRuntime(deadline_s), **limits), time.monotonic(), []
    # It raises an error if it finds no first solution.
    with redirect_stdout(io.StringIO()), suppress(Exception):
        objective = solver.solve(str(case.source.file())).best_state.objective()
        costs.append(-objective if solver.instance.mip.is_obj_sense_changed else objective)
    row = {"status": "timelimit", "finished": False, "time": time.monotonic() - started}
    return row | in_time([(deadline_s, cost) for cost in costs], deadline_s)
