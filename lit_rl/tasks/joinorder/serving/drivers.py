"""Running one statement under settings of its own, on psycopg2 or psycopg 3.

Every setting is local to a transaction, so none can outlast an error or reach a pooler's next
client. psycopg 3 is optional, and is only imported once one of its connections has been met.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import psycopg2.extensions

from lit_rl.errors import require
from lit_rl.tasks.joinorder.sql.forcing import LOAD_HINTS, Forced

IDLE, IN_TRANSACTION, FAILED = 0, 2, 3  # libpq's PQTRANS_IDLE, _INTRANS and _INERROR
CANCELLED = "57014"
# A lost connection, a conflict, a lock and a cancellation are not a plan's doing, and the caller
# may not want a second run.
_CALLERS_CLASSES = ("08", "25", "40", "55", "57")
_UNDO = "ROLLBACK TO lit_rl; RELEASE lit_rl"
Send = Callable[[str], Any]  # executes a text on the caller's cursor, with the parameters


class PlanFailed(Exception):
    """A planned statement raised `__cause__`. It was undone, so the original can be run."""


def unwrapped(connection: Any) -> Any:
    """Return the driver's own connection, also from within a pool's proxy, or refuse it."""
    found = connection
    if not (is_psycopg2(found) or _descends_from(found.__class__, "Connection")):
        with suppress(AttributeError, TypeError), connection.cursor() as cursor:
            found = cursor.connection
    # An asynchronous `execute` returns before the rows have come, which would pass for none.
    require(
        not found.async_ if is_psycopg2(found) else _descends_from(found.__class__, "Connection"),
        "a synchronous connection of psycopg2 or psycopg 3 is needed, not "
        f"{type(connection).__module__}.{type(connection).__name__}",
    )
    return found


def is_psycopg2(connection: Any) -> bool:
    """Tell the two drivers apart."""
    return isinstance(connection, psycopg2.extensions.connection)


def binds_on_server(cursor: Any) -> bool:
    """Whether a cursor sends its parameters apart from the statement."""
    return not is_psycopg2(cursor.connection) and not _descends_from(
        cursor.__class__, "ClientCursorMixin"
    )


@lru_cache(64)
def _descends_from(kind: type, name: str) -> bool:
    """Look for a class of psycopg 3 without importing it."""
    return any(
        one.__name__ == name and one.__module__.split(".")[0] == "psycopg" for one in kind.__mro__
    )


def status(connection: Any) -> int:
    """Return libpq's transaction status."""
    return connection.info.transaction_status


def sqlstate(error: BaseException) -> str:
    """Return the server's code for an error, also within Django's wrapper, or else nothing."""
    for one in (error, error.__cause__):
        if code := getattr(one, "pgcode", None) or getattr(one, "sqlstate", None):
            return code
    return ""


def plain_cursor(connection: Any) -> Any:
    """Open a cursor that gives tuples and binds values itself, whatever the caller's cursors do."""
    if is_psycopg2(connection):
        return connection.cursor(cursor_factory=psycopg2.extensions.cursor)
    from psycopg import ClientCursor
    from psycopg.rows import tuple_row

    return ClientCursor(connection, row_factory=tuple_row)


def as_text(sql: Any, connection: Any) -> str:
    """Take a statement in any form that the driver's `execute` does."""
    if isinstance(sql, bytes):
        if is_psycopg2(connection):
            return sql.decode(psycopg2.extensions.encodings[connection.encoding])
        return sql.decode(connection.info.encoding)
    return sql if isinstance(sql, str) else sql.as_string(connection)


def can_plan(connection: Any) -> bool:
    """Whether the connection is in a state in which `run` may be called."""
    if connection.closed or status(connection) not in (IDLE, IN_TRANSACTION):
        return False
    return not is_pipelined(connection)


def is_pipelined(connection: Any) -> bool:
    """Whether the caller has a pipeline of psycopg 3 open."""
    return not is_psycopg2(connection) and bool(connection.pgconn.pipeline_status)


def run(connection: Any, send: Send, forced: Forced, may_raise: bool, is_parallel: bool) -> Any:
    """Execute a statement with its settings, restore those, and return what `send` does.

    That takes one round trip. psycopg2 takes a second within a transaction, if the plan may raise
    where the original would not, or has parallel workers.
    """
    was_idle, has_savepoint = status(connection) == IDLE, False
    try:
        if not is_psycopg2(connection):
            has_savepoint = not (was_idle and connection.autocommit)
            return _in_pipeline(connection, send, forced, has_savepoint)
        has_savepoint = not was_idle and (may_raise or is_parallel)
        is_alone = was_idle and connection.autocommit
        if not (is_alone or has_savepoint or is_parallel):
            return send(forced.hint + self_restoring(forced))
        return _then_restored(connection, send, forced, has_savepoint)
    except Exception as error:
        if connection.closed or sqlstate(error).startswith(_CALLERS_CLASSES):
            raise
        if status(connection) == FAILED and not (was_idle or has_savepoint):
            raise
        if was_idle:
            connection.rollback()  # the transaction began with this statement, so nothing is lost
        elif has_savepoint and (status(connection) == FAILED or not is_psycopg2(connection)):
            _execute(connection, _UNDO)
        raise PlanFailed from error


def self_restoring(forced: Forced) -> str:
    """Write statements of which the last gives the rows, and restores the settings once planned.

    PostgreSQL gives no parallel workers to a statement that does so.
    """
    return (
        f"{forced.loading()}SELECT WHERE concat({changing(forced.settings)}) IS NULL;\n"
        f"SELECT * FROM (\n{forced.text}\n) AS planned "
        f"OFFSET 0 * length(concat({restoring(forced.settings)}));"
    )


def changing(settings: Mapping[str, str]) -> str:
    """Write calls that save each setting and change it."""
    return ",".join(
        f"\n  set_config('lit_rl.{name}', current_setting('{name}'), true),"
        f"\n  set_config('{name}', '{value}', true)"
        for name, value in settings.items()
    )


def restoring(settings: Mapping[str, str]) -> str:
    """A saved value is gone, or was never there, if its transaction has ended."""
    return ",".join(
        f"\n  set_config('{name}', coalesce(nullif(current_setting('lit_rl.{name}', true), ''),"
        f" current_setting('{name}')), true)"
        for name in settings
    )


def _then_restored(connection: Any, send: Send, forced: Forced, has_savepoint: bool) -> Any:
    """psycopg2 gives only a message's last result, so nothing can follow the query in it."""
    savepoint, release = ("SAVEPOINT lit_rl;", "; RELEASE lit_rl") if has_savepoint else ("", "")
    change = f"{savepoint}{forced.loading()}SELECT{changing(forced.settings)};\n"
    result = send(f"{forced.hint}{change}{forced.text}")
    if status(connection) == IN_TRANSACTION:  # in a `with` block, even under autocommit
        _execute(connection, f"SELECT{restoring(forced.settings)}{release}")
    return result


def _in_pipeline(connection: Any, send: Send, forced: Forced, in_transaction: bool) -> Any:
    """Under autocommit, a pipeline's statements are one transaction."""
    before, after = [f"SELECT{changing(forced.settings)}"], []
    if forced.hint:
        before.insert(0, LOAD_HINTS)
    if in_transaction:
        before.insert(0, "SAVEPOINT lit_rl")
        # Not by ROLLBACK TO, after which psycopg 3 drops all of the caller's prepared statements.
        after = [f"SELECT{restoring(forced.settings)}", "RELEASE lit_rl"]
    failure = None
    with plain_cursor(connection) as own:  # which prepares nothing, as some poolers require
        try:
            with connection.pipeline():
                try:
                    for statement in before:
                        own.execute(statement)
                    result = send(forced.hint + forced.text)
                    for statement in after:
                        own.execute(statement)
                except Exception as error:  # or psycopg 3 would log the aborted rest as a warning
                    failure = error
        except Exception as error:
            failure = failure or error
    if failure is not None:
        raise failure
    return result


def _execute(connection: Any, sql: str) -> None:
    with plain_cursor(connection) as cursor:
        cursor.execute(sql)
