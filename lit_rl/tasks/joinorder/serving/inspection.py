"""Asking questions on a caller's connection, and leaving it as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lit_rl.tasks.joinorder.db.session import cause
from lit_rl.tasks.joinorder.serving import drivers, pipeline
from lit_rl.tasks.joinorder.sql.query import Unchanged

# A lost connection, a conflict, a lack of resources, a lock and a cancellation are not for us to
# hide: the caller may have asked for one, or must act on it.
_CALLERS_ERRORS = ("08", "40", "53", "55", "57")
_RESTRICTED = "SET LOCAL transaction_read_only = on; SET LOCAL jit = off"


@contextmanager
def inspecting(connection: Any) -> Iterator[Any]:
    """Yield a cursor whose settings and errors do not outlast the block."""
    was_idle = drivers.status(connection) == drivers.IDLE
    with drivers.plain_cursor(connection) as cursor:
        # The driver may now begin a transaction: psycopg2 in a `with` block, even under autocommit.
        # In one that has failed, this raises as any statement does.
        if drivers.status(connection) != drivers.IN_TRANSACTION:
            cursor.execute("SELECT")
        is_ours = drivers.status(connection) == drivers.IDLE
        try:  # from here, since a signal's handler raises as soon as the driver returns
            cursor.execute(f"{'BEGIN' if is_ours else 'SAVEPOINT lit_rl'}; {_RESTRICTED}")
            yield cursor
        except connection.Error as error:
            if connection.closed or drivers.sqlstate(error).startswith(_CALLERS_ERRORS):
                raise
            raise Unchanged(f"its tables could not be looked at: {cause(error)}") from None
        finally:
            if not (connection.closed or drivers.is_psycopg2(connection)):
                pipeline.settle(connection)
            if was_idle and not is_ours and not connection.closed:
                connection.rollback()  # the driver must end what it began, or it loses track
            elif not connection.closed:
                cursor.execute("ROLLBACK" if is_ours else "ROLLBACK TO lit_rl; RELEASE lit_rl")
