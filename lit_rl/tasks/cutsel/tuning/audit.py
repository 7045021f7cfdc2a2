"""What no ratio shows: crashes, and answers that differ."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lit_rl.evaluation.paired import has_value
from lit_rl.task import Measure, Row
from lit_rl.tasks.cutsel.training.measures import NO_OPTIMUM
from lit_rl.tasks.cutsel.training.solving import STARVED
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_PROVEN = {"optimal", "gaplimit", *NO_OPTIMUM}
_TOLERANCE = 1e-4  # relative. SCIP's tolerance on feasibility lets optima differ by less


class Fault(NamedTuple):
    """A crash, or a wrong answer."""

    text: str
    is_crash: bool = False


def faults_of(
    rows: Sequence[Row], names: Iterable[str], baseline: str, measure: Measure
) -> dict[str, Fault]:
    """Return the `fault` of each named contender that has one."""
    return {name: found for name in names if (found := fault(rows, name, baseline, measure))}


def fault(rows: Sequence[Row], name: str, baseline: str, measure: Measure) -> Fault | None:
    """Say where a contender failed or gave another answer, though the baseline came through."""
    theirs = {(row["case"], row["seed"]): row for row in rows if row["policy"] == baseline}
    own = [row for row in rows if row["policy"] == name]
    # Crashes come last, so that none hides a wrong answer.
    for row in sorted(own, key=lambda row: (not has_value(row, measure), row["case"])):
        other = theirs[row["case"], row["seed"]]
        if not has_value(other, measure):
            continue
        if not has_value(row, measure):
            return Fault(f"crashed or failed on {row['case']}", is_crash=True)
        if _contradict(row, other):
            ours, scips = _answer(row), _answer(other)
            return Fault(f"answered {ours} on {row['case']}, where SCIP answered {scips}")
    return None


def starvation(count: int) -> str:
    """Warn of so many solves that a busy machine cut short."""
    return (
        f"Warning: the machine was so busy that {count} solves ran out of wall time before "
        "they had used their CPU time. They count as time-outs: run again on idle cores."
    )


def warn_if_starved(rows: Iterable[Row]) -> None:
    """Say so at once, in a phase whose rows are not kept."""
    if count := sum(row["status"] == STARVED for row in rows):
        log.warning(starvation(count))


def _contradict(one: Row, other: Row) -> bool:
    """Whether one's answer lies beyond the bounds that the other has proved."""
    proof, rest = sorted((one, other), key=lambda row: row["status"] not in _PROVEN)
    if proof["status"] not in _PROVEN:
        return False
    if rest["status"] not in _PROVEN:
        if rest["objective"] is None or proof["objective"] is None:
            return rest["objective"] is not None and proof["status"] == "infeasible"
        sign = 1 if proof["maximises"] else -1
        return sign * (rest["objective"] - proof["objective"]) > _slack(proof)
    if one["objective"] is None or other["objective"] is None:
        return one["objective"] != other["objective"]
    return abs(one["objective"] - other["objective"]) > max(_slack(one), _slack(other))


def _slack(row: Row) -> float:
    size, gap = abs(row["objective"]), row["gap"]  # the gap is relative to the larger bound
    return math.inf if gap >= 1 else size * gap / (1 - gap) + _TOLERANCE * max(size, 1)


def _answer(row: Row) -> str:
    return NO_OPTIMUM.get(row["status"]) or f"{row['objective']:.9g}"
