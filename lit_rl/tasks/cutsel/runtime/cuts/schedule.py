"""The plans for the root's rounds that a policy chooses among."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

ALL_ROUNDS = 10**6
# The heads of a schedule, in order: separation off?, ranker, share, rounds, and stop afterwards?
# Starting odds favour what is cheap to try: SCIP's own ranking, and short plans that end in a stop.
_ODDS = ((3, 1), (3, 2, 1), (1, 1, 1, 1, 1), (2, 2, 2, 2, 2, 2, 1, 1), (1, 3))
SCHEDULE_LOGITS = np.array(
    [[*np.log(head), *[-1e9] * (max(map(len, _ODDS)) - len(head))] for head in _ODDS], np.float32
)
_SHARES = (0.02, 0.05, 0.1, 0.2, 0.5)
_ROUNDS = (1, 2, 3, 5, 8, 15, 30, ALL_ROUNDS)


class Asked(IntEnum):
    """What the solver is waiting for."""

    NOTHING = 0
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
class Schedule:
    """One decision that covers several root rounds.

    With no rounds, `stop` switches separation off at once; without it, the next round asks again.
    """

    rounds: int = 0
    stop: bool = False  # after those rounds, or when the root ends, separate no more
    ranker: Ranker = Ranker.SCIP
    share: float = 1.0  # of the candidates to keep; SCIP's own selector ignores it

    def answer(self, question: object = None) -> dict[str, list[float]]:
        """Return it as a decider does. So the method is the decider of a fixed rule."""
        return {"plan": [self.rounds, self.stop, self.ranker, self.share]}


def cuts_to_keep(share: float, candidates: int, max_selected: int) -> int:
    """Turn a share into a number of cuts: at least one, and no more than SCIP has room for."""
    return min(max(1, round(share * candidates)), candidates, max_selected)


def schedule_of(choice: Sequence[int], at_start: bool) -> Schedule:
    """Return the plan that the heads of a schedule stand for."""
    off, ranker, share, rounds, stop = choice
    if at_start:
        return Schedule(stop=bool(off))
    return Schedule(_ROUNDS[rounds], bool(stop), Ranker(ranker), _SHARES[share])
