"""A planned statement, in the forms that force its plan and leave the settings as they were.

Every setting is local to a transaction, so none can outlast an error or reach a pooler's next
client.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg2
from psycopg2.extensions import TRANSACTION_STATUS_IDLE
from psycopg2.extensions import cursor as PlainCursor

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

    @property
    def sql(self) -> str:
        """SQL whose last statement gives the rows: `cursor.execute(plan.sql, plan.params)`.

        That statement restores the settings itself, once it is planned. PostgreSQL gives no
        parallel workers to a statement that does so; `execute` keeps them. A named cursor takes
        one statement only, and raises. If a condition could fail on rows that PostgreSQL's own
        order never shows it, this is the original.
        """
        if self.reason is not None or self._may_raise:
            return self._original
        forced = self._forced
        return (
            f"{forced.hint}{_NO_CURSOR}{forced.loading()}"
            f"SELECT WHERE concat({_changing(forced.settings)}) IS NULL;\n"
            f"SELECT * FROM (\n{forced.text}\n) AS planned "
            f"OFFSET 0 * length(concat({_restoring(forced.settings)}));"
        )

    def execute(self, connection: Any) -> list[Any]:
        """Run it and return its rows, under autocommit or in the caller's transaction.

        If the learned plan fails where another might not, the original statement is run.
        """
        with connection.cursor() as cursor:
            if self.reason is None:
                try:
                    with _undone(connection):
                        cursor.execute(self._forced.for_transaction(), self.params)
                    return cursor.fetchall()
                except psycopg2.Error as error:
                    # A time-out, a cancel or a conflict is for the caller to handle.
                    if connection.closed or isinstance(error, psycopg2.OperationalError):
                        raise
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
            for calls in (_changing, _restoring)
        )
        # psql sends both sides of `\;` as one message, which is a transaction unless one is open.
        # BEGIN and COMMIT would end the user's own.
        loading = f"{LOAD_HINTS} \\;\n" if forced.hint else ""
        return f"{forced.hint}{loading}{change} \\;\n{forced.text};\n{restore};"


def is_idle(connection: Any) -> bool:
    """Whether no transaction is open."""
    return connection.get_transaction_status() == TRANSACTION_STATUS_IDLE


@contextmanager
def _undone(connection: Any) -> Iterator[None]:
    """Keep one message's local settings and errors out of the caller's transaction, if any."""
    with connection.cursor(cursor_factory=PlainCursor) as cursor:
        if connection.autocommit and is_idle(connection):
            cursor.execute("SELECT")  # in a `with` block, psycopg2 now begins a transaction
            if is_idle(connection):
                yield
                return
        cursor.execute("SAVEPOINT lit_rl")
        try:
            yield
        finally:
            if not connection.closed:
                cursor.execute("ROLLBACK TO lit_rl; RELEASE lit_rl")


def _changing(settings: Mapping[str, str]) -> str:
    return ",".join(
        f"\n  set_config('lit_rl.{name}', current_setting('{name}'), true),"
        f"\n  set_config('{name}', '{value}', true)"
        for name, value in settings.items()
    )


def _restoring(settings: Mapping[str, str]) -> str:
    """A saved value is gone, or was never there, if its transaction has ended."""
    return ",".join(
        f"\n  set_config('{name}', coalesce(nullif(current_setting('lit_rl.{name}', true), ''),"
        f" current_setting('{name}')), true)"
        for name in settings
    )
