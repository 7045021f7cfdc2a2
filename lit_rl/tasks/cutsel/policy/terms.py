"""The terms in which a solver and a cut policy talk. Free of torch, which baselines never load."""

from dataclasses import dataclass
from enum import IntEnum

CUT_FEATURES = (
    "objective_parallelism",
    "efficacy",
    "support",
    "integral_support",
    "normalised_violation",
    "coefficient_mean",
    "coefficient_max",
    "coefficient_min",
    "coefficient_deviation",
    "objective_mean",
    "objective_max",
    "objective_min",
    "objective_deviation",
)
CONTEXT_FEATURES = (
    # The shape of the problem's first LP.
    "size",
    "rows_per_column",
    "row_length",
    "binary_share",
    "continuous_share",
    "equality_share",
    "covering_share",
    "fractional_share",
    # The progress of the solve.
    "round",
    "candidates",
    "gap",
    "gap_closed",
    "gap_closed_last_round",
    "restarted",
)
ALL_ROUNDS = 10**6


class Question(IntEnum):
    """What the solver is waiting for."""

    NOTHING = 0  # the solve is over
    START = 1  # a plan, before any separator has run
    PLAN = 2  # a plan, in a round that no earlier plan covers
    PICK = 3  # an ordered subset of this round's candidates


class Ranker(IntEnum):
    """Who orders the candidates of a round."""

    SCIP = 0
    EFFICACY = 1
    POINTER = 2
    VIOLATION = 3
    RANDOM = 4


@dataclass(frozen=True)
class Plan:
    """One decision that covers several root rounds.

    With no rounds, `stop` switches separation off at once; without it, the next round asks again.
    """

    rounds: int = 0
    stop: bool = False  # after those rounds, or when the root ends, separate no more
    ranker: Ranker = Ranker.SCIP
    share: float = 1.0  # of the candidates to keep; SCIP's own selector ignores it


def cuts_to_keep(share: float, candidates: int, room: int) -> int:
    """Turn a share into a number of cuts: at least one, and no more than SCIP has room for."""
    return min(max(1, round(share * candidates)), candidates, room)
