"""Rewarding a plan by asking the database, once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psycopg2
from psycopg2.errors import LockNotAvailable, QueryCanceled

from lit_rl.streams import Field, Reckoning
from lit_rl.tasks.joinorder.db.explain import Merge, explain
from lit_rl.tasks.joinorder.db.session import BudgetSpent, ConnectionLost, Session, cause
from lit_rl.tasks.joinorder.forest import Forest
from lit_rl.tasks.joinorder.problem import Problem
from lit_rl.tasks.joinorder.rewards import Scale
from lit_rl.tasks.joinorder.sql.forcing import force, members
from lit_rl.tasks.joinorder.sql.query import Query, Way

_WORST_ESTIMATE = 30.0  # times PostgreSQL's own: a bound, as the time limit is for executed plans
_MOST_CACHED = 200_000


@dataclass
class Exercise:
    """A training query."""

    name: str
    weight: int
    query: Query
    problems: list[Problem]
    own_cost: float  # PostgreSQL's, as is all that follows
    own_ms: float | None
    own_plan: list[list[Merge]]


@dataclass(frozen=True)
class Course:
    """What a worker trains on."""

    exercises: list[Exercise]
    fields: dict[str, Field]
    forcing: Way
    scale: Scale
    estimate_frames: int | None  # rewards are timed after so many; None is never
    demonstrations: float


class Measurer:
    """Keeps what each plan came to, so that none is sent twice by one worker."""

    def __init__(self, session: Session, scale: Scale) -> None:
        self._session, self._scale = session, scale
        # Added costs by the relations under each join, since one tree can grow in many orders.
        self._known: dict[int, dict[tuple[int, frozenset[int]], float] | str] = {}
        self.failure = ""  # why the latest episode was thrown away

    def reckon(self, exercise: Exercise, forests: Sequence[Forest], timed: bool) -> Reckoning:
        """Return a reward for each move, unless the plan that ran was another one."""
        key = hash((exercise.name, timed, *(forest.trees() for forest in forests)))
        figures = {"timed": float(timed), "cached": float(key in self._known), "lost": 0.0}
        if (result := self._known.get(key)) is None:
            try:
                result = self._measure(exercise, forests, timed)
            except (ConnectionLost, BudgetSpent, LockNotAvailable) as error:
                self.failure = f"{exercise.name}: {' '.join(str(error).split())}"
                return Reckoning(None, figures | {"lost": 1.0})
            if len(self._known) < _MOST_CACHED:
                self._known[key] = result
        figures["cut_off"] = float(result == "cut off")
        if result == "cut off":
            work = [one for forest in forests for one in forest.work]
            limit_ms = self._scale.limit_ms(exercise.own_ms or 0)
            return Reckoning(
                self._scale.penalty(limit_ms, work).tolist(), figures | {"as_asked": 1}
            )
        figures["as_asked"] = float(not isinstance(result, str))
        if isinstance(result, str):
            self.failure = f"{exercise.name}: {result}"
            return Reckoning(None, figures)
        added = np.array([result[join] for join in _joins(forests)])
        if timed:
            shares = added / self._scale.ms
        else:
            shares = np.minimum(added, _WORST_ESTIMATE * exercise.own_cost) / self._scale.cost
        return Reckoning(self._scale.rewards(shares).tolist(), figures)

    def _measure(
        self, exercise: Exercise, forests: Sequence[Forest], timed: bool
    ) -> dict[tuple[int, frozenset[int]], float] | str:
        plan = [forest.moves for forest in forests]
        forced = force(exercise.query, plan, forests[0].way)
        limit_s = self._scale.limit_ms(exercise.own_ms or 0) / 1000 if timed else None
        try:
            try:
                with self._session.transaction(limit_s) as cursor:
                    answer = explain(cursor, forced, "each_node" if timed else "estimate")
                is_cut_off = False
            except QueryCanceled:  # so it remains to be seen whether it was the plan asked for
                with self._session.transaction() as cursor:
                    answer, is_cut_off = explain(cursor, forced, "estimate"), True
        except LockNotAvailable:
            raise
        except psycopg2.Error as error:
            return f"a plan failed: {cause(error)}"
        if (added := answer.added_costs(exercise.query, plan)) is None:
            return "PostgreSQL ran another plan than the one asked for"
        costs = [cost for block in added for cost in block]
        return "cut off" if is_cut_off else dict(zip(_joins(forests), costs, strict=True))


def _joins(forests: Sequence[Forest]) -> list[tuple[int, frozenset[int]]]:
    return [
        (number, frozenset(under))
        for number, forest in enumerate(forests)
        for under in members(forest.problem.block, forest.moves)[forest.size :]
    ]
