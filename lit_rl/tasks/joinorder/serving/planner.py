"""A trained policy in a user's own program."""

import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

import psycopg2
from psycopg2.extensions import cursor as PlainCursor
from psycopg2.extensions import encodings

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import require
from lit_rl.tasks.joinorder.db import catalogue
from lit_rl.tasks.joinorder.db.session import cause
from lit_rl.tasks.joinorder.planning.forest import Forest
from lit_rl.tasks.joinorder.planning.problem import KnownTable, Problem, Schema, shape_of
from lit_rl.tasks.joinorder.planning.search import search
from lit_rl.tasks.joinorder.policy.guard import Guard, guard_features
from lit_rl.tasks.joinorder.policy.incremental import Scorer
from lit_rl.tasks.joinorder.policy.network import JoinPolicy
from lit_rl.tasks.joinorder.serving.plan import Plan, is_idle
from lit_rl.tasks.joinorder.sql.forcing import LOAD_HINTS, Forced, force
from lit_rl.tasks.joinorder.sql.parameters import Numbered, Parameters
from lit_rl.tasks.joinorder.sql.query import (
    Block,
    ForcingMode,
    Moves,
    Query,
    Refused,
    Relation,
    Unchanged,
    UnknownTable,
)
from lit_rl.tasks.joinorder.sql.statement import Statement, parse
from lit_rl.tasks.joinorder.training.rewards import RewardScale
from lit_rl.utils.outcome import warn_if_worse
from lit_rl.utils.trust import Trust

TASK_CLASS = "lit_rl.tasks.joinorder.task.JoinOrdering"
NO_GAIN = "no gain is predicted"


@dataclass(frozen=True)
class PlannerSetup:
    """What a planner needs beside the network's weights."""

    schema: Schema
    forcing: ForcingMode
    scale: RewardScale
    beam: int
    guard: Guard | None

    @classmethod
    def of(cls, state: dict[str, Any]) -> "PlannerSetup":
        """Read a task's saved state."""
        schema = {name: KnownTable(**table) for name, table in state["schema"].items()}
        guard = state["guard"] and Guard(**state["guard"])
        return cls(schema, state["forcing"], RewardScale(**state["scale"]), state["beam"], guard)


@dataclass
class Decision:
    """A plan, with how it came about."""

    plan: Plan
    inference_ms: float = 0.0  # from asking for the relations' sizes to the guard's decision
    query: Query | None = None
    moves: list[Moves] = field(default_factory=list)
    features: list[float] = field(default_factory=list)  # the guard's


class JoinPlanner:
    """Plans queries on a psycopg2 connection. Get one from `load`; threads may share it.

    Attributes:
        guarded: Whether PostgreSQL's own plan is kept unless a gain is predicted.
    """

    def __init__(self, saved: SavedPolicy, setup: PlannerSetup) -> None:
        self._scorer, self._setup = Scorer(cast(JoinPolicy, saved.build())), setup
        self.guarded = setup.guard is not None
        # Compiled code is loaded with its first call, which should not be a user's first query.
        block = Block("", [Relation(alias, None) for alias in "abc"], [], [])
        search(self._scorer, Forest(Problem(block, [catalogue.Size(1, 1)] * 3, {}), "order"), 1)

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        *,
        beam: int | None = None,
        guard: bool = True,
        trust: Sequence[str] = (),
    ) -> "JoinPlanner":
        """Load a run folder's best checkpoint, or a checkpoint file. One that tested worse warns.

        Args:
            run: The folder or file.
            beam: Partial plans that the search keeps; 1 is greedy. The default is the run's.
            guard: Whether to use the guard. Only a finished run's `best.ckpt` has one.
            trust: Modules of your own that it may import.
        """
        require(beam is None or beam > 0, f"beam must be above 0, not {beam}")
        content = checkpoint.read(run, TASK_CLASS)
        setup = PlannerSetup.of(content["lit_rl"]["task"]["state"])
        setup = replace(setup, beam=beam or setup.beam, guard=setup.guard if guard else None)
        saved = SavedPolicy.from_checkpoint(content, run, Trust.of(trust))
        warn_if_worse(content["lit_rl"]["test"], run)
        return cls(saved, setup)

    def plan(self, connection: Any, sql: str, params: Parameters = None) -> Plan:
        """Plan one SELECT, given as for `cursor.execute`. It is not run.

        The connection and its transaction are left as they were. A `ValueError` is raised for a
        statement that writes, does not parse or lacks its parameters' values.
        """
        return self._decide(connection, sql, params).plan

    def _decide(self, connection: Any, sql: Any, params: Parameters) -> Decision:
        if isinstance(sql, bytes):
            sql = sql.decode(encodings[connection.encoding])
        text = sql if isinstance(sql, str) else sql.as_string(connection)  # from `psycopg2.sql`
        original = Plan(text, Forced(text), params)
        try:
            numbered = Numbered.of(text, params)
            with _inspecting(connection) as cursor:
                statement = _parsed(cursor, text, params, numbered)
                query = self._analysed(cursor, statement, numbered)
                started = time.perf_counter()
                sizes = catalogue.sizes(cursor, query, numbered)
            return self._choose(query, sizes, numbered, original, started)
        except Refused as error:
            raise Refused(f"the statement {error}") from None
        except UnknownTable as reason:
            warnings.warn(f"lit_rl keeps PostgreSQL's own plan: {reason}", stacklevel=3)
            return Decision(replace(original, reason=str(reason)))
        except Unchanged as reason:
            return Decision(replace(original, reason=str(reason)))

    def _analysed(self, cursor: Any, statement: Statement, numbered: Numbered) -> Query:
        if cursor.connection.get_parameter_status("standard_conforming_strings") != "on":
            raise Unchanged("standard_conforming_strings is off, so its strings may be misread")
        names = catalogue.look_up(cursor, statement)
        for table in names.tables.values():
            if (known := self._setup.schema.get(table.full_name)) is None:
                raise UnknownTable(f"the policy was not trained on {table.full_name}")
            if known.shape != shape_of(table):
                raise UnknownTable(
                    f"{table.full_name} has other columns or indexes than in training"
                )
        query = names.analyse(statement, numbered.text, numbered.is_positional)
        if query.forcing_mode(self._setup.forcing) == "hints":
            try:
                cursor.execute(LOAD_HINTS)
            except psycopg2.Error as error:
                raise UnknownTable(f"pg_hint_plan cannot be loaded: {cause(error)}") from None
        return query

    def _choose(
        self,
        query: Query,
        sizes: list[list[catalogue.Size]],
        numbered: Numbered,
        original: Plan,
        started: float,
    ) -> Decision:
        setup, mode = self._setup, query.forcing_mode(self._setup.forcing)
        problems = [Problem(b, s, setup.schema) for b, s in zip(query.blocks, sizes, strict=True)]
        with self._scorer.on_one_thread():
            found = [
                search(self._scorer, Forest(problem, mode), setup.beam) for problem in problems
            ]
        features, moves = guard_features(found, setup.scale), [one.forest.moves for one in found]
        inference_ms = 1000 * (time.perf_counter() - started)
        if setup.guard is not None and not setup.guard.allows(features):
            return Decision(replace(original, reason=NO_GAIN), inference_ms)
        forced = force(query, moves, mode)
        forced = replace(forced, text=numbered.restore(forced.text))
        plan = replace(original, _forced=forced, _may_raise=query.may_raise)
        return Decision(plan, inference_ms, query, moves, features)


def _parsed(cursor: Any, sql: str, params: Parameters, numbered: Numbered) -> Statement:
    if not numbered.values:
        return parse(numbered.text)
    with suppress(Refused):
        statement = parse(numbered.text, with_parameters=True)
        if numbered.holds_plain_values(cursor):
            return statement
    # It may still be fine with its values, as `interval %s` is. If not, this says why.
    parse(cursor.mogrify(sql, params).decode(encodings[cursor.connection.encoding]))
    raise Unchanged("one of its parameters stands where no plain value can")


@contextmanager
def _inspecting(connection: Any) -> Iterator[Any]:
    """Yield a cursor whose settings and errors do not outlast the block."""
    was_idle = is_idle(connection)
    with connection.cursor(cursor_factory=PlainCursor) as cursor:
        # psycopg2 may now begin a transaction: in a `with` block, even under autocommit.
        if was_idle:
            cursor.execute("SELECT")
        is_ours = is_idle(connection)
        begin = "BEGIN" if is_ours else "SAVEPOINT lit_rl"
        cursor.execute(f"{begin}; SET LOCAL transaction_read_only = on; SET LOCAL jit = off")
        try:
            yield cursor
        except psycopg2.Error as error:
            if connection.closed:
                raise
            raise Unchanged(f"its tables could not be looked at: {cause(error)}") from None
        finally:
            if was_idle and not is_ours and not connection.closed:
                connection.rollback()  # psycopg2 must end what it began, or it loses track
            elif not connection.closed:
                cursor.execute("ROLLBACK" if is_ours else "ROLLBACK TO lit_rl; RELEASE lit_rl")
