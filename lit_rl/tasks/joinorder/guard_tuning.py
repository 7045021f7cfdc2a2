"""Trying the trained policy's plans, for its guard to learn from."""

from contextlib import suppress

import psycopg2

from lit_rl.tasks.joinorder import scoring
from lit_rl.tasks.joinorder.db.session import BudgetSpent
from lit_rl.tasks.joinorder.guard import Guard, Trial
from lit_rl.tasks.joinorder.planner import JoinPlanner
from lit_rl.tasks.joinorder.scoring import Timing
from lit_rl.tasks.joinorder.study import Study
from lit_rl.tasks.joinorder.survey import GUARD_ENDS, share_spent
from lit_rl.tasks.joinorder.workload import Entry

_MOST_TRAINING = 200


def tune_guard(study: Study, planner: JoinPlanner, executes: bool) -> Guard | None:
    """Return a guard, or None if no validation query could be tried."""
    decide, column = scoring.by_planner(planner), "time_ms" if executes else "cost"

    def trials(entries: list[Entry]) -> list[Trial]:
        found = []
        for entry in entries:
            if share_spent(study.database.session) >= GUARD_ENDS:
                break
            own = study.survey.own.get(entry.key, {})
            timing = Timing(executes, 0, study.limit_s(entry))
            with suppress(psycopg2.Error, BudgetSpent):
                row, decision, _ = scoring.run(study.database.session, decide, entry.sql, timing)
                if decision.signs and own.get(column) and row.get(column):
                    # The time to decide is spent whichever plan is kept.
                    spent = (row["parsing_ms"] + row["inference_ms"]) * executes
                    found.append(
                        Trial(decision.signs, own[column], row[column] - spent, entry.weight)
                    )
        return found

    validation = trials(study.splits["validation"])
    if not validation:
        return None
    return Guard.tuned(trials(study.splits["train"][:_MOST_TRAINING]), validation)
