"""Approved plans in a user's application. It imports neither torch nor Numba."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from lit_rl.errors import InputError, require, require_extra
from lit_rl.tasks.joinorder.serving import drivers, execution, plans_file
from lit_rl.tasks.joinorder.serving.plans_file import ApprovedPlan, Plans
from lit_rl.tasks.joinorder.serving.served import Served
from lit_rl.tasks.joinorder.serving.stored_plan import (
    Rewriter,
    reorderable,
    shares_untyped_parameter,
)
from lit_rl.tasks.joinorder.sql.abridging import abridged
from lit_rl.tasks.joinorder.sql.forcing import Forced
from lit_rl.tasks.joinorder.sql.parameters import Parameters
from lit_rl.tasks.joinorder.sql.query import Unchanged, UnknownTable
from lit_rl.tasks.joinorder.sql.template import Call, take_apart

# Not `get_logger`, which would keep warnings from handlers that the application sets up later.
log = logging.getLogger(__name__)
_LONGEST_CACHED = 10_000  # characters
_taken_apart = lru_cache(1024)(take_apart)


class PlanStore:
    """Runs statements with the plans that a run approved. Threads and forks may share it."""

    def __init__(self, content: Plans, origin: object = plans_file.FILE_NAME) -> None:
        self._served: dict[str, Served] = {}
        self._reasons = {one["id"]: one["reason"] for one in content.left}
        self._most_words = max((len(plan.template.words) for plan in content.plans), default=0)
        for plan in content.plans:
            if not plan.enabled:
                self._reasons[plan.template.id] = "its plan is switched off"
                continue
            try:
                require(plan.template.id not in self._served, "an earlier plan has its template")
                query = reorderable(plan.template, content.tables) if plan.recipe.joins else None
                rewriter = Rewriter(plan.template, plan.recipe, query)
                self._served[plan.template.id] = Served(plan, rewriter, partial(self._drop, plan))
            except (InputError, UnknownTable) as error:
                raise InputError(f"{origin}: the plan {plan.name!r}: {error}") from None
            except Unchanged as reason:  # an earlier release may have approved it
                self._drop(plan, reason)

    @classmethod
    def load(cls, run: str | os.PathLike[str]) -> "PlanStore":
        """Load the plans of a run folder or a checkpoint, or a `plans.json` by its own path."""
        path = plans_file.locate(run)
        return cls(Plans.read(path), path)

    def execute(self, connection: Any, sql: Any, params: Parameters = None) -> list[Any]:
        """Run any statement on a connection of psycopg2 or psycopg 3, as its cursor would.

        Returns:
            Its rows, or an empty list if it is not a statement that gives any.
        """
        connection = drivers.unwrapped(connection)
        with connection.cursor() as cursor:
            self._run(cursor, cursor.execute, sql, params)
            if drivers.is_pipelined(connection):
                with connection.pipeline() as pipeline:
                    pipeline.sync()  # until then, no statement has a description
            return [] if cursor.description is None else cursor.fetchall()

    def attach(self, engine: Any) -> None:
        """Serve the plans to a SQLAlchemy engine that uses psycopg2 or psycopg 3."""
        require_extra("attach", "sqlalchemy", "sqlalchemy")
        from sqlalchemy import event

        dialect = getattr(engine, "dialect", None)
        require(
            getattr(dialect, "driver", "") in ("psycopg2", "psycopg")
            and not engine.dialect.is_async,
            "attach takes a synchronous SQLAlchemy engine that uses psycopg2 or psycopg",
        )
        for name, listener in (
            ("do_execute", self._do_execute),
            ("do_execute_no_params", self._do_execute_no_params),
        ):
            if not event.contains(engine, name, listener):
                event.listen(engine, name, listener)

    def django(
        self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
    ) -> Any:
        """Serve the plans to Django: `with connection.execute_wrapper(store.django)`."""
        database = context["connection"]
        if many or database.vendor != "postgresql" or database.needs_rollback:
            return execute(sql, params, many, context)
        with database.wrap_database_errors:  # a pipeline raises outside of `execute`
            return self._run(
                context["cursor"].cursor, lambda *call: execute(*call, many, context), sql, params
            )

    def _do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any) -> bool:
        if self._find(statement, parameters is not None) is None:
            return False  # the dialect's own turn
        self._run(cursor, cursor.execute, statement, parameters)
        return True

    def _do_execute_no_params(self, cursor: Any, statement: str, context: Any) -> bool:
        return self._do_execute(cursor, statement, None, context)

    def _find(self, sql: str, escapes: bool) -> tuple[Served, Call] | None:
        if not self._served:
            return None
        # It is far longer than any template, so most of it is values or it has no plan.
        if len(sql) > 1000 + 20 * self._most_words:
            short = abridged(sql, self._most_words)
            call = _call(short, escapes) if short else None
            if not (call and call.template.id in self._served):
                return None
        call = _call(sql, escapes)
        served = call and self._served.get(call.template.id)
        return (served, call) if call and served else None

    def _why_not(self, sql: str, escapes: bool) -> str | None:
        """Say why PostgreSQL keeps a template that was raced."""
        call = _call(sql, escapes) if self._reasons else None
        return self._reasons.get(call.template.id) if call else None

    def _rewritten(
        self, cursor: Any, sql: Any, params: Parameters
    ) -> tuple[Served, Forced, Parameters] | None:
        """Return what to send in place of a statement, if anything."""
        if not isinstance(sql, str):
            with suppress(UnicodeError, AttributeError):  # the driver will say what is wrong
                return self._rewritten(cursor, drivers.as_text(sql, cursor.connection), params)
            return None
        # psycopg 3's RawCursor takes `$1`.
        escapes = params is not None and not type(cursor).__name__.startswith("Raw")
        # A named cursor declares its one statement, and is fetched long after.
        if (found := self._find(sql, escapes)) is None or getattr(cursor, "name", None):
            return None
        served, call = found
        may_retype = served.plan.recipe.joins and drivers.binds_on_server(cursor)
        if may_retype and shares_untyped_parameter(call.values, params):
            return None
        pastes = drivers.is_psycopg2(cursor.connection)
        rewritten = served.rewriter.rewrite(call, params, escapes, pastes)
        return rewritten and (served, *rewritten)

    def _run(self, cursor: Any, execute: execution.Execute, sql: Any, params: Parameters) -> Any:
        connection = cursor.connection
        found = self._rewritten(cursor, sql, params)
        if found is None or not drivers.can_plan(connection):
            return execute(sql, params)
        served, forced, values = found
        if served.check is None and not served.confirm(connection):
            return execute(sql, params)
        planned = execution.Planned(forced, values, served.check, served.plan.parallel)
        started = time.perf_counter()
        try:
            result = execution.run(connection, execute, planned)
        except execution.PlanFailed as failure:
            name = type(failure.__cause__).__name__  # the message may quote the user's data
            code = drivers.sqlstate(failure.__cause__ or failure)
        except Exception as error:
            served.note(started, error)
            raise
        else:
            served.note(started)
            return result
        result = execute(sql, params)  # if this raises too, the plan was not to blame
        if served.confirm(connection) and served.check == planned.check:  # nor a new schema
            served.blame(code, f"it raised {name}, and the statement as written did not")
        return result

    def _drop(self, plan: ApprovedPlan, why: object) -> None:
        is_news = plan.template.id not in self._reasons
        self._reasons[plan.template.id] = f"its plan was dropped, since {why}"
        if self._served.pop(plan.template.id, None) is not None or is_news:
            log.warning(f"lit_rl dropped the plan {plan.name!r}, since {why}.")


def _call(sql: str, escapes: bool) -> Call | None:
    return (_taken_apart if len(sql) <= _LONGEST_CACHED else take_apart)(sql, escapes)
