"""A planned statement, in the forms that force its plan and leave the settings as they were.

Every setting is local to a transaction, so none can outlast an error or reach a pooler's next
client.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lit_rl.tasks.joinorder.serving import drivers
from lit_rl.tasks.joinorder.serving.store import PlanStore
from lit_rl.tasks.joinorder.sql.forcing import LOAD_HINTS, Forced
from lit_rl.tasks.joinorder.sql.parameters import Parameters

# It does nothing. A driver that reads only the first result, or puts DECLARE before it, raises.
_NO_CURSOR = "SET /* needs a plain cursor */ LOCAL jit FROM CURRENT;\n"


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

    @property
    def sql(self) -> str:
        """SQL whose last statement gives the rows: `cursor.execute(plan.sql, plan.params)`.

        That statement restores the settings itself, once it is planned. PostgreSQL gives no
        parallel workers to a statement that does so; `execute` keeps them. A named cursor takes
        one statement only, and raises. If a condition could fail on rows that PostgreSQL's own
        order never shows it, or a stored plan needs positional parameters in another order, this is
        the original.
        """
        if self.reason is not None or self._may_raise or self._moves_parameters:
            return self._original
        return f"{self._forced.hint}{_NO_CURSOR}{drivers.self_restoring(self._forced)}"

    def execute(self, connection: Any) -> list[Any]:
        """Run it and return its rows, under autocommit or in the caller's transaction.

        If the learned plan fails where another might not, the original statement is run.
        """
        if self._store is not None:
            return self._store.execute(connection, self._original, self.params)
        connection = drivers.unwrapped(connection)
        with connection.cursor() as cursor:
            if self.reason is None and drivers.can_plan(connection):
                with suppress(drivers.PlanFailed):
                    drivers.run(
                        connection,
                        lambda text: cursor.execute(text, self.params),
                        self._forced,
                        may_raise=True,
                        is_parallel=True,
                    )
                    return cursor.fetchall()
            cursor.execute(self._original, self.params)
            return cursor.fetchall()

    def _script(self, for_psql: bool = True) -> str:
        """Write it for a client that sends and shows one statement at a time."""
        forced = self._forced
        if self.reason is not None or self._may_raise:
            return f"{self._original};"
        if not for_psql:
            return f"BEGIN;\n{forced.prologue()}\n{forced.hint}{forced.text};\nCOMMIT;"
        # DO prints no row of its own.
        change, restore = (
            f"DO $$BEGIN PERFORM{calls(forced.settings)};\nEND$$"
            for calls in (drivers.changing, drivers.restoring)
        )
        # psql sends both sides of `\;` as one message, which is a transaction unless one is open.
        # BEGIN and COMMIT would end the user's own.
        loading = f"{LOAD_HINTS} \\;\n" if forced.hint else ""
        return f"{forced.hint}{loading}{change} \\;\n{forced.text};\n{restore};"
