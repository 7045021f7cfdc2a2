"""How one file of `solve` ended: its solution on the disk, its line, and its exit status."""

import json
import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pyscipopt import SCIP_STAGE, Model

from lit_rl.tasks.cutsel.runtime.host import Solution
from lit_rl.tasks.cutsel.runtime.problem import bounded_gap
from lit_rl.utils.files import replacing
from lit_rl.utils.logs import printable

SOLVED, FAILED, NONE_IN_TIME, NONE_EXISTS = 0, 1, 3, 4  # exit statuses
_NO_OPTIMUM = ("infeasible", "unbounded", "inforunbd")


@dataclass
class Result:
    """What `--json` prints. A figure that is unknown or infinite is None."""

    file: str
    status: str  # SCIP's, or `error`
    seconds: float
    objective: float | None = None
    bound: float | None = None
    gap: float | None = None
    solution: str | None = None  # the path that it was written to

    @classmethod
    def of(cls, model: Model, file: Path, status: str, seconds: float, has_ended: bool) -> "Result":
        """Read a model. Until its solve has ended, another thread is changing the tree's bound."""
        result = cls(printable(file), status, round(seconds, 3))
        if status in ("error", *_NO_OPTIMUM) or model.getStage() < SCIP_STAGE.TRANSFORMED:
            return result
        if has_ended and not model.isInfinity(abs(bound := model.getDualbound())):
            result.bound = bound
        if model.getNSols() and not model.isInfinity(abs(objective := model.getPrimalbound())):
            result.objective = objective
            if result.bound is not None:
                result.gap = bounded_gap(objective, result.bound, model.infinity())
        return result

    def take(self, objective: float, model: Model) -> bool:
        """Take a better solution's objective. The solve is still running, so there is no gap."""
        best = max if model.getObjectiveSense() == "maximize" else min
        if self.objective is not None and best(self.objective, objective) == self.objective:
            return False
        self.objective = objective
        return True


def report(best: Model | Solution, result: Result, solution: Path, as_json: bool) -> int:
    """Write the solution if there is one, say how the solve ended, and return the exit status."""
    status, text = _conclude(best, result, solution)
    stream = sys.stderr if status == FAILED or as_json else sys.stdout
    print(f"{result.file}: {text}", file=stream, flush=True)
    if as_json:
        print(json.dumps(asdict(result)), flush=True)
    return status


def _conclude(best: Model | Solution, result: Result, solution: Path) -> tuple[int, str]:
    has_older = os.access(solution, os.F_OK)  # which, unlike `exists`, raises nothing
    older = f"; the older {printable(solution)} stays" if has_older else ""
    if result.status == "error":
        return FAILED, f"SCIP failed, for the reason that it gave above{older}"
    if result.objective is None:
        status = NONE_EXISTS if result.status in _NO_OPTIMUM else NONE_IN_TIME
        return status, f"{result.status}, no solution, {result.seconds:.2f} s{older}"
    gap = "" if result.gap is None else f", gap {result.gap:.2%}"
    outcome = f"{result.status}, objective {result.objective:.12g}{gap}, {result.seconds:.2f} s"
    try:
        result.solution = _write(best, solution)
    except OSError as error:
        with suppress(OSError):  # keep the work of a long solve, if any folder takes it
            result.solution = _write(best, Path(tempfile.mkdtemp(prefix="lit_rl-"), solution.name))
        elsewhere = f"; the solution is in {result.solution}" if result.solution else ""
        return FAILED, f"{outcome}, but {error}{elsewhere}"
    return SOLVED, f"{outcome} -> {result.solution}"


def _write(best: Model | Solution, solution: Path) -> str:
    with replacing(solution) as scratch:
        if isinstance(best, Solution):
            pairs = zip(best.names, best.values.tolist(), strict=True)
            text = "".join(f"{name} {value}\n" for name, value in pairs if value)
            text = f"objective value: {best.objective}\n{text}"
            scratch.write_text(text, "utf-8", "surrogateescape")
        else:
            best.writeBestSol(str(scratch))
        # SCIP does not notice a failed write. If the disk is full, one more byte fails too.
        with scratch.open("ab", buffering=0) as written:
            size = written.tell()
            written.write(b"\n")
            written.truncate(size)
            os.fsync(written)
    return printable(solution)
