"""A planned statement, in the forms that force its plan and leave the settings as they were."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from psycopg2.extensions import TRANSACTION_STATUS_IDLE
from psycopg2.extensions import cursor as PlainCursor

from lit_rl.tasks.joinorder.sql.forcing import LOAD_HINTS, Forced, set_locally
from lit_rl.tasks.joinorder.sql.parameters import Parameters

# SET LOCAL does nothing for a statement sent on its own, and a plain SET would outlive a
# transaction. The two clocks differ only after a transaction's first message.
_IS_LOCAL = "now() <> statement_timestamp()"


@dataclass(frozen=True)
class Plan:
    """What `JoinPlanner.plan` returns.

    Attributes:
        params: The parameters that were given. They fit `sql` as they fitted the original.
        reason: Why PostgreSQL's own plan is kept, or None if a learned one is forced.
    """

    _forced: Forced
    params: Parameters = None
    reason: str | None = None

    @property
    def sql(self) -> str:
        """SQL whose last statement gives the rows: `cursor.execute(plan.sql, plan.params)`.

        That statement restores the settings itself, once it is planned. PostgreSQL gives no
        parallel workers to a statement that does so; `execute` keeps them.
        """
        if self.reason is not None:
            return self._forced.text
        hint, text = self._forced.hint, self._forced.text
        restore = f"OFFSET 0 * length(concat({_restoring(self._forced.settings)}))"
        prologue = f"{hint}{LOAD_HINTS * bool(hint)}SELECT {_changing(self._forced.settings)};\n"
        return f"{prologue}{hint}SELECT * FROM (\n{text}\n) AS planned {restore};"

    def execute(self, connection: Any) -> list[Any]:
        """Run it and return its rows, under autocommit or in the caller's transaction."""
        forced = self._forced
        with connection.cursor() as cursor, connection.cursor(cursor_factory=PlainCursor) as own:
            before = {}
            if forced.settings:
                own.execute("SELECT n, current_setting(n) FROM unnest(%s) n", [[*forced.settings]])
                # Outside a transaction the next message is one of its own, and restores them.
                before = {} if is_idle(connection) else dict(own.fetchall())
            # After an error there is nothing to restore: the transaction must be rolled back.
            cursor.execute(forced.for_transaction(), self.params)
            if before:
                own.execute(set_locally(before))
            return cursor.fetchall()

    def _script(self) -> str:
        """Write it for a client that sends and shows one statement at a time, such as psql."""
        if self.reason is not None:
            return f"{self._forced.text};"
        hint, settings = self._forced.hint, self._forced.settings
        # DO prints no row of its own.
        change, restore = (
            f"DO $$BEGIN PERFORM{f(settings)};\nEND$$;" for f in (_changing, _restoring)
        )
        return f"{LOAD_HINTS * bool(hint)}{change}\n{hint}{self._forced.text};\n{restore}"


def is_idle(connection: Any) -> bool:
    """Whether no transaction is open."""
    return connection.get_transaction_status() == TRANSACTION_STATUS_IDLE


def _changing(settings: Mapping[str, str]) -> str:
    return ",".join(
        f"\n  set_config('lit_rl.{name}', current_setting('{name}'), {_IS_LOCAL}),"
        f"\n  set_config('{name}', '{value}', {_IS_LOCAL})"
        for name, value in settings.items()
    )


def _restoring(settings: Mapping[str, str]) -> str:
    calls = (f"set_config('{n}', current_setting('lit_rl.{n}'), {_IS_LOCAL})" for n in settings)
    return "\n  " + ",\n  ".join(calls)
