"""Trying the trained policy's plans, for its guard to learn from."""

from contextlib import suppress

import psycopg2

from lit_rl.tasks.joinorder.db.session import BudgetSpent, Session
from lit_rl.tasks.joinorder.evaluation import scoring
from lit_rl.tasks.joinorder.evaluation.baseline_profile import GUARD_ENDS, share_spent
from lit_rl.tasks.joinorder.evaluation.scoring import Decide, Timing
from lit_rl.tasks.joinorder.policy.guard import Guard, Trial
from lit_rl.tasks.joinorder.serving.planner import JoinPlanner
from lit_rl.tasks.joinorder.training.preparation import PreparedWorkload
from lit_rl.tasks.joinorder.training.workload import Entry

_MOST_TRAINING = 200


def tune_guard(prepared: PreparedWorkload, planner: JoinPlanner, executes: bool) -> Guard | None:
    """Return a guard, or None if no validation query could be tried."""
    decide = scoring.by_planner(planner)

    def trials(entries: list[Entry]) -> list[Trial]:
        found = []
        for entry in entries:
            if share_spent(prepared.database.session) >= GUARD_ENDS:
                break
            timing = Timing(executes, 0, prepared.limit_s(entry))
            with suppress(psycopg2.Error, BudgetSpent):
                if trial := try_both(prepared.database.session, decide, entry, timing):
                    found.append(trial)
        return found

    validation = trials(prepared.splits["validation"])
    if not validation:
        return None
    return Guard.tuned(trials(prepared.splits["train"][:_MOST_TRAINING]), validation)


def try_both(session: Session, decide: Decide, entry: Entry, timing: Timing) -> Trial | None:
    """Measure the learned plan and then PostgreSQL's, so that both meet the same load."""
    row, decision, _ = scoring.run(session, decide, entry.sql, timing)
    if not decision.features:
        return None
    column = "time_ms" if timing.executes else "cost"
    if not (
        postgres := scoring.score(session, scoring.with_settings({}), entry.sql, timing).get(column)
    ):
        return None
    if not timing.executes:
        if not row.get("cost"):
            return None
        return Trial(decision.features, postgres, row["cost"], entry.weight)
    # The time to decide is spent whichever plan is kept. A plan that raised counts as cut off.
    spent = row["parsing_ms"] + row["inference_ms"]
    learned = row["time_ms"] - spent if "time_ms" in row else 1000 * timing.limit_s
    return Trial(decision.features, postgres, learned, entry.weight)
