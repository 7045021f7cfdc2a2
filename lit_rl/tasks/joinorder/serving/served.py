"""One plan in use: which schemas it is known to suit, and how it has done."""

import time
from dataclasses import dataclass, field
from typing import Any

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.db.catalogue import Names
from lit_rl.tasks.joinorder.serving import execution, schema_check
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


@dataclass
class Served:
    """It has no lock, which a fork could inherit: a race only costs a strike or a look-up.

    Its methods raise `Unchanged` with the reason to drop the plan.
    """

    plan: ApprovedPlan
    rewriter: Rewriter
    check: schema_check.Check | None = None  # for the schemas that were looked at
    _strikes: int = 0
    _stamps: list[tuple[int, float]] = field(default_factory=list)  # each with when it was read

    def look(self, connection: Any) -> bool:
        """Judge the plan by what a connection sees, and say whether that could be told.

        The file's word is not taken, since it may be older than the schema or than the rules.
        """
        statement = parse(self.plan.template.text, with_parameters=True)
        how = bool(self.plan.recipe.joins), len(self._stamps) < _MOST_ASSERTED
        try:
            found = execution.inspect(
                connection, lambda cursor: schema_check.look_up(cursor, statement, *how)
            )
        except execution.PlanFailed as failure:
            name = type(failure.__cause__).__name__
            raise Unchanged(f"reading its tables' definitions raised {name}") from None
        except InputError as error:
            raise Unchanged(f"it {error}") from None
        if found is None:
            return False
        names, stamp = found
        self._require_fit(names)
        stamps = [*self._stamps, (stamp.value, time.monotonic())]
        if len(stamps) > _MOST_STAMPS and time.monotonic() - stamps.pop(0)[1] < _HOUR_S:
            raise Unchanged(f"it met other tables {_MOST_STAMPS} times within an hour")
        if (check := stamp.check(value for value, _ in stamps)) != self.check:
            self._stamps, self.check = stamps, check
        return True

    def note_time(self, elapsed_ms: float, was_cut_off: bool = False) -> None:
        """Count a run that ended, or that was cancelled."""
        approved_ms = self.plan.measured.slowest_ms
        is_slow = elapsed_ms > _SLOW_FACTOR * approved_ms + _SLOW_MARGIN_MS
        if is_slow or (was_cut_off and elapsed_ms > 2 * approved_ms):
            self.strike(
                f"it was slow {_MOST_STRIKES} times, last {elapsed_ms:,.0f} ms against at most "
                f"{approved_ms:,.1f} ms when it was approved"
            )
        elif self._strikes and not was_cut_off:
            self._strikes -= 1

    def prepare_anew(self, why: str) -> None:
        """Change the text, by which psycopg 3 finds what it has prepared, and count a bad run."""
        self.rewriter.mark += " "
        self.strike(why)

    def strike(self, why: str) -> None:
        """Count a bad run."""
        self._strikes += 1
        if self._strikes >= _MOST_STRIKES:
            raise Unchanged(why)

    def _require_fit(self, names: Names) -> None:
        template, recipe = self.plan.template, self.plan.recipe
        if reason := names.unrepeatable or (names.obstacle if recipe.joins else None):
            raise Unchanged(reason)
        if not recipe.joins:
            return
        try:
            today = Rewriter(template, recipe, reorderable(template, names.tables)).texts
        except (InputError, Unchanged):
            today = None
        if today != self.rewriter.texts:
            raise Unchanged("its tables have changed in a way that bears on its rewriting")
