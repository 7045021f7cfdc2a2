"""What is measured of a solve, and the rewards made from it."""

import math
from typing import Literal

from pyscipopt import SCIP_STAGE, Model

from lit_rl.task import Measure, Row
from lit_rl.tasks.cutsel.runtime.problem import bounded_gap
from lit_rl.tasks.cutsel.training.kinds import applied_cuts
from lit_rl.tasks.cutsel.training.statistics import Statistics

MeasureName = Literal["time", "nodes", "gap", "primal_dual_integral", "bound_gain", "lp_iterations"]
PrimalName = Literal["primal_gap", "primal_integral"]
MEASURES: dict[str, Measure] = {
    "time": Measure("time", "solving time", "ratio", timed=True, counts_work=True),
    "nodes": Measure("nodes", "node count", "ratio", shift=1, counts_work=True),
    "gap": Measure("gap", "primal-dual gap", "difference", timed=True),
    "primal_dual_integral": Measure(
        "primal_dual_integral", "primal-dual integral", "ratio", shift=0.01, timed=True
    ),
    "bound_gain": Measure("bound_gain", "root bound gain", "difference", higher_is_better=True),
    "lp_iterations": Measure("lp_iterations", "LP iterations", "ratio", shift=1, counts_work=True),
}
# Those of a deadline. They are relative to the best side, so all sides are measured together.
PRIMAL_MEASURES: dict[str, Measure] = {
    "primal_gap": Measure(
        "primal_gap", "primal gap", "ratio", shift=1e-3, timed=True, anytime=True
    ),
    "primal_integral": Measure(
        "primal_integral", "primal integral", "ratio", shift=0.01, timed=True, anytime=True
    ),
}
COLUMNS = ("objective", *MEASURES, "cuts_kept", "cuts_offered", "selector_time")
FULL_GAP = 100  # SCIP's integral is of the gap in percent
NO_OPTIMUM = {
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "inforunbd": "infeasible or unbounded",
}
# Reaching a gap or a number of solutions that the user asked for is finishing.
_CUT_SHORT = {"timelimit", "nodelimit", "totalnodelimit", "stallnodelimit", "memlimit"}
_CUT_SHORT |= {"restartlimit", "userinterrupt", "terminate", "unknown"}


def measure_solve(model: Model, statistics: Statistics) -> Row:
    """Read the measures of a solve, but for its time."""
    status = model.getStatus()
    primal, dual = model.getPrimalbound(), model.getDualbound()
    selectors = statistics.get("cutsel", {}).get("plugins", {}).values()
    kept = sum(selector["selected"] for selector in selectors)
    has_objective = status not in NO_OPTIMUM and abs(primal) < model.infinity()
    first_bound = statistics.get("root", {}).get("first_lp_value")
    return {
        "status": status,
        "finished": status not in _CUT_SHORT,
        "objective": primal if has_objective else None,
        "maximises": model.getObjectiveSense() == "maximize",
        "nodes": model.getNTotalNodes(),
        "gap": 0.0 if status in NO_OPTIMUM else bounded_gap(primal, dual, model.infinity()),
        "primal_dual_integral": model.getPrimalDualIntegral(),
        "bound_gain": bound_gain(first_bound, root_bound(model), first_bound),
        "lp_iterations": _lp_iterations(model),
        "cuts_kept": kept,
        "cuts_offered": kept + sum(selector["filtered"] for selector in selectors),
        "kinds": applied_cuts(statistics),
    }


def found_nothing(row: Row) -> bool:
    """Whether a limit ended a solve before it had a solution, or a proof that there is none."""
    return not row["finished"] and "objective" in row and row["objective"] is None


def _lp_iterations(model: Model) -> int:
    """Count simplex iterations, strong branching's too: fewer cuts often mean more of those."""
    if model.getNTotalNodes() == 0:
        return 0
    if model.getStage() < SCIP_STAGE.SOLVING:  # stopped in a restart: SCIP gives this count alone
        return model.getNLPIterations()
    return model.getNLPIterations() + model.getNStrongbranchLPIterations()


def root_bound(model: Model) -> float:
    """Return the dual bound at the end of the root, which is the optimum if it ended there."""
    bound = model.getDualboundRoot() if model.getNTotalNodes() else model.infinity()
    return bound if abs(bound) < model.infinity() else model.getDualbound()


def bound_gain(before: float | None, after: float, first: float | None) -> float:
    """Return how far the dual bound moved, as a share of the first LP's value."""
    if before is None or first is None or max(abs(before), abs(after)) >= 1e20:
        return 0.0
    return abs(after - before) / max(abs(first), 1.0)


def final_reward(row: Row, measure: Measure) -> float:
    """Return the reward of a whole solve: minus the logarithm of a cost, or minus the gap."""
    if measure.scale == "difference":
        return row[measure.column] if measure.higher_is_better else -row[measure.column]
    cost = max(row[measure.column] + measure.shift, 1e-9)
    if measure.counts_work and not row["finished"]:
        cost *= 2  # as in PAR2: the work so far understates the work it would have needed
    return -math.log(cost)


def failure_reward(measure: Measure, limit_s: float | None) -> float:
    """Reward a solve that crashed or failed as the worst that the limit allows."""
    seconds = limit_s or 3600
    worst = {"time": seconds, "primal_dual_integral": FULL_GAP * seconds, "gap": 1, "bound_gain": 0}
    row = {measure.column: worst.get(measure.column, 1e7), "finished": False}
    return final_reward(row, measure)
