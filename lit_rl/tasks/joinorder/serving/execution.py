"""Running a plan on the caller's connection, and undoing it whatever goes wrong."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from lit_rl.tasks.joinorder.serving import drivers, pipeline
from lit_rl.tasks.joinorder.serving.local_settings import (
    changing,
    restoring,
    saving,
    self_restoring,
)
from lit_rl.tasks.joinorder.serving.schema_check import Check
from lit_rl.tasks.joinorder.sql.forcing import LOAD_HINTS, Forced, set_locally
from lit_rl.tasks.joinorder.sql.parameters import Parameters

# The only SQLSTATEs after which a statement is run again. Any other, such as a full disk, a lock or
# a time-out, may come again or be what the caller asked for.
_PLANS_ERRORS = (
    *("21", "22", "23", "2F", "38", "39", "P0"),  # from a row that another order would not reach
    *("0A", "42", "54", "XX000"),  # the rewritten text was refused, or could not be planned
    *("26", "58P01"),  # its prepared statement, or pg_hint_plan, is missing
)
SAVEPOINT, _ROLLBACK, _RELEASE = "SAVEPOINT lit_rl", "ROLLBACK TO lit_rl", "RELEASE lit_rl"
Execute = Callable[[Any, Any], Any]  # takes a statement and its parameters
Result = TypeVar("Result")


class PlanFailed(Exception):
    """Our SQL raised `__cause__`. It was undone, so the original can be run."""


class Planned(NamedTuple):
    """One call of a statement under its plan."""

    forced: Forced
    params: Parameters
    check: Check | None
    is_parallel: bool = True  # whether it may have parallel workers


def run(connection: Any, execute: Execute, planned: Planned) -> Any:
    """Execute a statement with its settings, restore those, and return what `execute` does.

    That takes one round trip. psycopg2 takes a second within a transaction, and for a plan with
    parallel workers that begins one.
    """
    on_driver = _on_psycopg2 if drivers.is_psycopg2(connection) else _on_psycopg3
    return _undoable(connection, partial(on_driver, connection, execute, planned))


def inspect(connection: Any, read: Callable[[Any], Result]) -> Result:
    """Give `read` a cursor, and leave the transaction as it was. It may raise `PlanFailed`."""

    def attempt(was_idle: bool) -> Result:
        with drivers.plain_cursor(connection) as cursor:
            if not was_idle:
                cursor.execute(SAVEPOINT)
            result = read(cursor)
            if was_idle:
                connection.rollback()
            else:
                cursor.execute(_RELEASE)
            return result

    return _undoable(connection, attempt)


def _on_psycopg2(connection: Any, execute: Execute, planned: Planned, was_idle: bool) -> Any:
    """It gives only a message's last result, so nothing can follow the query in its message."""
    forced, params, check, is_parallel = planned
    is_alone = was_idle and drivers.commits_each_statement(connection)
    locking = check.locking if check and not was_idle else None
    calls = "" if is_alone or locking else saving(forced.settings)
    before = _opening(forced, check, calls, locking, has_savepoint=not was_idle)
    head = ";\n".join([*before, set_locally(forced.settings)])
    head = forced.hint + (head if params is None else head.replace("%", "%%"))
    if was_idle and not (is_alone or is_parallel):
        return execute(head + self_restoring(forced, is_saved=True), params)
    result = execute(f"{head}\n{forced.text}", params)
    if not is_alone:
        _execute(connection, ";".join(_ending(forced, locking, has_savepoint=not was_idle)))
    return result


def _on_psycopg3(connection: Any, execute: Execute, planned: Planned, was_idle: bool) -> Any:
    forced, params, check, _ = planned
    in_transaction = not (was_idle and drivers.commits_each_statement(connection))
    locking = check.locking if check and in_transaction else None
    calls = changing(forced.settings, saves=in_transaction and not locking)
    before = _opening(forced, check, calls, locking, has_savepoint=in_transaction)
    after = _ending(forced, locking, has_savepoint=True) if in_transaction else []
    send = partial(execute, forced.hint + forced.text, params)
    return pipeline.run(connection, before, send, after)


def _opening(
    forced: Forced, check: Check | None, calls: str, locking: str | None, has_savepoint: bool
) -> list[str]:
    statements = (
        locking,
        SAVEPOINT if has_savepoint else None,
        LOAD_HINTS if forced.hint else None,
        check.sql(calls) if check else calls and f"SELECT{calls}",
    )
    return list(filter(None, statements))


def _ending(forced: Forced, locking: str | None, has_savepoint: bool) -> list[str]:
    """ROLLBACK TO is the quickest way back, but lets go of the locks that were taken since."""
    restore = _ROLLBACK if locking else f"SELECT{restoring(forced.settings, is_saved=True)}"
    return [restore, _RELEASE] if has_savepoint else [restore]


def _undoable(connection: Any, attempt: Callable[[bool], Result]) -> Result:
    was_idle = drivers.status(connection) == drivers.IDLE
    try:
        try:
            return attempt(was_idle)
        except Exception as error:
            code = drivers.sqlstate(error)
            if code.startswith(_PLANS_ERRORS):
                if undo(connection, was_idle):
                    raise PlanFailed from error
            elif code:  # the transaction stays aborted, as the original would have left it
                _settle(connection)
            raise
    # A signal handler raises at any point, even within the handling above.
    except BaseException as error:
        if not (isinstance(error, PlanFailed) or drivers.sqlstate(error)):
            undo(connection, was_idle)
        raise


def undo(connection: Any, was_idle: bool) -> bool:
    """Go back to before the attempt, however far it came, and say whether that worked."""
    _settle(connection)
    with suppress(connection.Error):
        if was_idle:
            connection.rollback()  # the transaction began with the attempt, so nothing is lost
            if drivers.status(connection) != drivers.IDLE:  # psycopg2 ends only what it began
                _execute(connection, "ROLLBACK")
        elif drivers.status(connection) == drivers.FAILED:
            _execute(connection, f"{_ROLLBACK}; {_RELEASE}")
        else:
            # Only trying tells whether the savepoint is there, and that must abort nothing.
            try:
                _execute(connection, f"SAVEPOINT lit_rl_trial; {_ROLLBACK}; {_RELEASE}")
            except connection.Error:
                _execute(connection, "ROLLBACK TO lit_rl_trial; RELEASE lit_rl_trial")
        return True
    return False


def _settle(connection: Any) -> None:
    if not drivers.is_psycopg2(connection):
        with suppress(connection.Error):  # it is lost, which its next use will say
            pipeline.settle(connection)


def _execute(connection: Any, sql: str) -> None:
    with drivers.plain_cursor(connection) as cursor:
        cursor.execute(sql)
