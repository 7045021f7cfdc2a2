"""One plan in use: which schemas it is known to suit, and how it has done."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.db.catalogue import Names
from lit_rl.tasks.joinorder.serving import drivers, execution, schema_check
from lit_rl.tasks.joinorder.serving.plans_file import ApprovedPlan
from lit_rl.tasks.joinorder.serving.stored_plan import Rewriter, reorderable
from lit_rl.tasks.joinorder.sql.query import Unchanged
from lit_rl.tasks.joinorder.sql.statement import parse

# A run is slow beyond so many times the slowest at approval, plus room for a network and a pool.
_SLOW_FACTOR, _SLOW_MARGIN_MS = 4, 50
_MOST_STRIKES = 3  # a slow run adds one, and a quick run takes one off
_MOST_STAMPS, _HOUR_S = 1000, 3600  # each new one costs a failed round trip and a look-up
# Assertions hold for one set of types. Where unlike schemas take turns, only stamps can know all.
_MOST_ASSERTED = 8
_CANCELLED, _OUT_OF_RESOURCES, _CHANGED_RESULT = "57014", "53", "0A000"


@dataclass
class Served:
    """It has no lock, which a fork could inherit: a race only costs a strike or a look-up."""

    plan: ApprovedPlan
    rewriter: Rewriter
    drop: Callable[[object], None]  # takes the plan out of use, given the reason
    check: schema_check.Check | None = None  # for the schemas that were looked at
    _strikes: int = 0
    _stamps: list[tuple[int, float]] = field(default_factory=list)  # each with when it was read

    def suits(self, connection: Any) -> bool:
        """As `confirm`, but quick if the schema is a known one."""
        if check := self.check:
            with suppress(execution.PlanFailed):
                execution.inspect(connection, lambda cursor: cursor.execute(check.sql()))
                return True
        return self.confirm(connection)

    def confirm(self, connection: Any) -> bool:
        """Say whether the plan suits the schema that a connection sees. If it cannot, drop it.

        The file's word is not taken, since it may be older than the schema or than the rules.
        """
        statement = parse(self.plan.template.text, with_parameters=True)
        how = bool(self.plan.recipe.joins), len(self._stamps) < _MOST_ASSERTED
        try:
            if found := execution.inspect(
                connection, lambda cursor: schema_check.look_up(cursor, statement, *how)
            ):
                self._accept(*found)
                return True
        except execution.PlanFailed as failure:
            self.drop(f"reading its tables' definitions raised {type(failure.__cause__).__name__}")
        except InputError as error:
            self.drop(f"it {error}")
        except Unchanged as reason:
            self.drop(reason)
        return False

    def note(self, started: float, error: Exception | None = None) -> None:
        """Count a run, also one whose error goes to the caller."""
        code = "" if error is None else drivers.sqlstate(error)
        if code.startswith(_OUT_OF_RESOURCES):
            self._strike(f"it kept raising {type(error).__name__}")
        elif code in ("", _CANCELLED):
            self._note_time(1000 * (time.perf_counter() - started), error is not None)

    def blame(self, code: str, why: str) -> None:
        """Drop the plan, unless it may just have been prepared before its columns changed."""
        if code == _CHANGED_RESULT:
            self.rewriter.mark += " "  # psycopg 3 finds what it has prepared by its text
            self._strike(why)
        else:
            self.drop(why)

    def _note_time(self, elapsed_ms: float, was_cut_off: bool) -> None:
        approved_ms = self.plan.measured.slowest_ms
        is_slow = elapsed_ms > _SLOW_FACTOR * approved_ms + _SLOW_MARGIN_MS
        if is_slow or (was_cut_off and elapsed_ms > 2 * approved_ms):
            self._strike(
                f"it was slow {_MOST_STRIKES} times, last {elapsed_ms:,.0f} ms against at most "
                f"{approved_ms:,.1f} ms when it was approved"
            )
        elif self._strikes and not was_cut_off:
            self._strikes -= 1

    def _strike(self, why: str) -> None:
        self._strikes += 1
        if self._strikes >= _MOST_STRIKES:
            self.drop(why)

    def _accept(self, names: Names, stamp: schema_check.Stamp) -> None:
        """Let the check pass for this schema too, or raise `Unchanged`."""
        template, recipe = self.plan.template, self.plan.recipe
        if reason := names.unrepeatable or (names.obstacle if recipe.joins else None):
            raise Unchanged(reason)
        if recipe.joins:
            try:
                today = Rewriter(template, recipe, reorderable(template, names.tables)).texts
            except (InputError, Unchanged):
                today = None
            if today != self.rewriter.texts:
                raise Unchanged("its tables have changed in a way that bears on its rewriting")
        stamps = [*self._stamps, (stamp.value, time.monotonic())]
        if len(stamps) > _MOST_STAMPS and time.monotonic() - stamps.pop(0)[1] < _HOUR_S:
            raise Unchanged(f"it met other tables {_MOST_STAMPS} times within an hour")
        if (check := stamp.check(value for value, _ in stamps)) != self.check:
            self._stamps, self.check = stamps, check
