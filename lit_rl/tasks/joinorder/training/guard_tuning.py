"""Trying the trained policy's plans, for its guard to learn from."""

from contextlib import suppress

import psycopg2

from lit_rl.tasks.joinorder.db.session import BudgetSpent, Session
from lit_rl.tasks.joinorder.evaluation import scoring
from lit_rl.tasks.joinorder.evaluation.scoring import Decide, Timing
from lit_rl.tasks.joinorder.evaluation.survey import GUARD_ENDS, share_spent
from lit_rl.tasks.joinorder.policy.guard import Guard, Trial
from lit_rl.tasks.joinorder.serving.planner import JoinPlanner
from lit_rl.tasks.joinorder.training.study import Study
from lit_rl.tasks.joinorder.training.workload import Entry

_MOST_TRAINING = 200


def tune_guard(study: Study, planner: JoinPlanner, executes: bool) -> Guard | None:
    """Return a guard, or None if no validation query could be tried."""
    decide = scoring.by_planner(planner)

    def trials(entries: list[Entry]) -> list[Trial]:
        found = []
        for entry in entries:
            if share_spent(study.database.session) >= GUARD_ENDS:
                break
            timing = Timing(executes, 0, study.limit_s(entry))
            with suppress(psycopg2.Error, BudgetSpent):
                if trial := try_both(study.database.session, decide, entry, timing):
                    found.append(trial)
        return found

    validation = trials(study.splits["validation"])
    if not validation:
        return None
    return Guard.tuned(trials(study.splits["train"][:_MOST_TRAINING]), validation)


def try_both(session: Session, decide: Decide, entry: Entry, timing: Timing) -> Trial | None:
    """Measure the learned plan and then PostgreSQL's, so that both meet the same load."""
    row, decision, _ = scoring.run(session, decide, entry.sql, timing)
    if not decision.signs:
        return None
    column = "time_ms" if timing.executes else "cost"
    if not (
        own := scoring.score(session, scoring.with_settings({}), entry.sql, timing).get(column)
    ):
        return None
    if not timing.executes:
        return Trial(decision.signs, own, row["cost"], entry.weight) if row.get("cost") else None
    # The time to decide is spent whichever plan is kept. A plan that raised counts as cut off.
    spent = row["parsing_ms"] + row["inference_ms"]
    learned = row["time_ms"] - spent if "time_ms" in row else 1000 * timing.limit_s
    return Trial(decision.signs, own, learned, entry.weight)
