"""Asking questions on a caller's connection, and leaving it as it was."""

from collections.abc import Callable
from typing import Any

from lit_rl.tasks.joinorder.db.session import cause
from lit_rl.tasks.joinorder.serving import drivers, execution
from lit_rl.tasks.joinorder.serving.execution import Result
from lit_rl.tasks.joinorder.sql.query import Unchanged

# A lost connection, a conflict, a lack of resources, a lock and a cancellation are not for us to
# hide: the caller may have asked for one, or must act on it.
_CALLERS_ERRORS = ("08", "40", "53", "55", "57")
_RESTRICTED = "SET LOCAL transaction_read_only = on; SET LOCAL jit = off"


def inspected(connection: Any, read: Callable[[Any], Result]) -> Result:
    """Give `read` a cursor that cannot write, and whose settings and errors do not outlast it."""
    was_idle, is_undone = drivers.status(connection) == drivers.IDLE, False
    with drivers.plain_cursor(connection) as cursor:
        if not was_idle and drivers.status(connection) != drivers.IN_TRANSACTION:
            cursor.execute("SELECT")  # in a failed transaction, this raises as any statement does
        is_alone = was_idle and drivers.commits_each_statement(connection)
        try:
            try:
                cursor.execute(f"{'BEGIN' if is_alone else execution.SAVEPOINT}; {_RESTRICTED}")
                return read(cursor)
            finally:
                is_undone = execution.undo(connection, was_idle)
        except connection.Error as error:
            if connection.closed or drivers.sqlstate(error).startswith(_CALLERS_ERRORS):
                raise
            raise Unchanged(f"its tables could not be looked at: {cause(error)}") from None
        finally:
            if not is_undone:  # a signal handler may raise while it is being undone
                execution.undo(connection, was_idle)
