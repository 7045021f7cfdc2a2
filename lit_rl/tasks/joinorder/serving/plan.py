"""A planned statement, in the forms that force its plan and leave the settings as they were."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lit_rl.tasks.joinorder.serving import drivers, execution
from lit_rl.tasks.joinorder.serving.local_settings import changing, restoring, self_restoring
from lit_rl.tasks.joinorder.serving.schema_check import Check
from lit_rl.tasks.joinorder.serving.store import PlanStore
from lit_rl.tasks.joinorder.sql.forcing import LOAD_HINTS, Forced
from lit_rl.tasks.joinorder.sql.parameters import Parameters

# It does nothing. A driver that reads only the first result, or puts DECLARE before it, raises.
_NO_CURSOR = "SET /* needs a plain cursor */ LOCAL jit FROM CURRENT;\n"
_MAY_RAISE = "a cast, division or function in it could fail on rows that another order would read"


@dataclass(frozen=True)
class Plan:
    """What `JoinPlanner.plan` returns.

    Attributes:
        params: The parameters that were given. They fit `sql` as they fitted the original.
        reason: Why PostgreSQL's own plan is kept, or None if a learned one is forced.
    """

    _original: str
    _forced: Forced
    params: Parameters = None
    reason: str | None = None
    _may_raise: bool = False  # in another order than PostgreSQL's. Only `execute` can recover
    _store: PlanStore | None = None  # that it came from
    _moves_parameters: bool = False  # positional ones, which then no longer fit
    _check: Check | None = None  # raises once the schema is not the one that it was planned for

    @property
    def sql(self) -> str:
        """SQL whose last statement gives the rows: `cursor.execute(plan.sql, plan.params)`.

        That statement restores the settings itself, once it is planned. PostgreSQL gives no
        parallel workers to a statement that does so; `execute` keeps them. A named cursor takes
        one statement only, and raises. If a condition could fail on rows that PostgreSQL's own
        order never shows it, or a stored plan needs positional parameters in another order, this is
        the original. It is written for the schema of the moment: `execute` notices a later one.
        """
        if self._why_kept or self._moves_parameters:
            return self._original
        forced = self._forced
        change = f"{forced.loading()}SELECT WHERE concat({changing(forced.settings)}) IS NULL;\n"
        return f"{forced.hint}{_NO_CURSOR}{change}{self_restoring(forced)}"

    def execute(self, connection: Any) -> list[Any]:
        """Run it and return its rows, under autocommit or in the caller's transaction.

        If the learned plan fails where another might not, the original statement is run.
        """
        if self._store is not None:
            return self._store.execute(connection, self._original, self.params)
        connection = drivers.unwrapped(connection)
        with connection.cursor() as cursor:
            if self.reason is None and drivers.can_plan(connection):
                planned = execution.Planned(self._forced, self.params, self._check)
                with suppress(execution.PlanFailed):
                    execution.run(connection, cursor.execute, planned)
                    return cursor.fetchall()
            cursor.execute(self._original, self.params)
            return cursor.fetchall()

    @property
    def _why_kept(self) -> str | None:
        """Why SQL that cannot fall back must leave the plan to PostgreSQL."""
        return self.reason or (_MAY_RAISE if self._may_raise else None)

    def _script(self, for_psql: bool = True) -> str:
        """Write it for a client that sends and shows one statement at a time.

        It has no BEGIN and COMMIT, which would end the user's own transaction.
        """
        forced = self._forced
        if self._why_kept:
            return f"{self._original};"
        # DO prints no row of its own.
        change, restore = (
            f"DO $$BEGIN PERFORM{calls(forced.settings)};\nEND$$" for calls in (changing, restoring)
        )
        before = [LOAD_HINTS, change] if forced.hint else [change]
        if for_psql:  # it sends both sides of `\;` as one message, which is a transaction
            head = forced.hint + "".join(f"{one} \\;\n" for one in before)
        else:
            head = "".join(f"{one};\n" for one in before) + forced.hint
        return f"{head}{forced.text};\n{restore};"
