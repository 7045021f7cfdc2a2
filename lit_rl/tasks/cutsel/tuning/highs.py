"""The baseline that a user would pick in SCIP's place: stock HiGHS, on one thread."""

import time
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import highspy
import numpy as np
from pyscipopt import Model
from scipy.sparse import csr_array

from lit_rl.evaluation.runner import UNSUPPORTED
from lit_rl.task import Case, Row
from lit_rl.tasks.cutsel.runtime import safety
from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from lit_rl.tasks.cutsel.runtime.parameters import Parameters, changed, defaults
from lit_rl.tasks.cutsel.training.solving import failed, in_time, inspected, open_case

_STATUSES = {
    highspy.HighsModelStatus.kOptimal: "optimal",
    highspy.HighsModelStatus.kInfeasible: "infeasible",
    highspy.HighsModelStatus.kUnbounded: "unbounded",
    highspy.HighsModelStatus.kUnboundedOrInfeasible: "inforunbd",
    highspy.HighsModelStatus.kTimeLimit: "timelimit",
}
_GAPS = {"limits/gap": "mip_rel_gap", "limits/absgap": "mip_abs_gap"}


@dataclass(frozen=True)
class Highs:
    """A contender's recipe. It gets the problem as SCIP has read it, and the user's gap limits."""

    version = metadata.version("highspy")

    def can_solve(self, case: Case, parameters: Parameters) -> bool:
        """Whether the case is a plain MILP, under no limit that HiGHS would not share."""
        with inspected(open_case(case, parameters)) as model:
            return _matrix_of(model) is not None

    def score(self, case: Case, parameters: Parameters, is_deadline: bool) -> Row:
        """Return a row like SCIP's. Without a deadline, its time is CPU time too."""
        with inspected(open_case(case, parameters)) as model:
            if (matrix := _matrix_of(model)) is None:
                return failed() | {"status": UNSUPPORTED}
            sign = -1 if model.getObjectiveSense() == "maximize" else 1
            solver = _holding(matrix, sign * model.getObjoffset())
            limit_s = min(case.time_limit_s or np.inf, model.getParam("limits/time"))
            for ours, theirs in _GAPS.items():
                if model.getParam(ours):
                    solver.setOptionValue(theirs, model.getParam(ours))
        solver.setOptionValue("time_limit", float(limit_s))
        solver.setOptionValue("random_seed", case.seed)
        clock, found = time.perf_counter if is_deadline else time.process_time, []

        def note(event: Any) -> None:
            found.append((clock() - started, event.data_out.objective_function_value))

        solver.cbMipImprovingSolution.subscribe(note)
        # A process has one pool of threads, and HiGHS refuses to run if it has another size.
        solver.resetGlobalScheduler(True)
        started = clock()
        solver.run()
        seconds, info = clock() - started, solver.getInfo()
        solver.resetGlobalScheduler(True)
        if (status := _STATUSES.get(solver.getModelStatus())) is None:
            return failed()
        has_solution = info.primal_solution_status == highspy.kSolutionStatusFeasible
        if has_solution:  # an LP, or a model that presolving solves, calls nothing back
            found.append((seconds, info.objective_function_value))
        row = {
            "status": status,
            "finished": status != "timelimit",
            "objective": sign * info.objective_function_value if has_solution else None,
            "maximises": sign < 0,
            "nodes": max(info.mip_node_count, 0),
            "time": seconds,
        }
        return row | in_time(found, limit_s) if is_deadline else row


def _matrix_of(model: Model) -> Matrix | None:
    # Plugins of the user's own have parameters, and may hold constraints that no row shows.
    is_plain = len(model.getParams()) == len(defaults()) and safety.takes_solutions(model)
    limits = {name for name in changed(model.getParams()) if name.startswith("limits/")}
    is_alike = limits <= {"limits/time", "limits/memory", *_GAPS}  # nodes, say, do not compare
    return Matrix.of(model) if is_plain and is_alike else None


def _holding(matrix: Matrix, offset: float) -> highspy.Highs:
    shape = len(matrix.lhs), len(matrix.cost)
    rows = csr_array((matrix.values, (matrix.rows, matrix.columns)), shape)
    integers = np.flatnonzero(matrix.is_integer)
    (solver := highspy.Highs()).silent()
    solver.setOptionValue("threads", 1)
    solver.addVars(shape[1], matrix.lower, matrix.upper)
    solver.changeColsCost(shape[1], np.arange(shape[1]), matrix.cost)
    solver.changeColsIntegrality(len(integers), integers, np.ones(len(integers), np.uint8))
    solver.addRows(shape[0], matrix.lhs, matrix.rhs, rows.nnz, rows.indptr, rows.indices, rows.data)
    solver.changeObjectiveOffset(offset)
    return solver
