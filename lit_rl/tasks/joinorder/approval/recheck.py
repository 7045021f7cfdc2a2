"""Trying a store's plans again, on today's data and schema."""

from collections.abc import Sequence
from dataclasses import replace

import psycopg2

from lit_rl.tasks.joinorder.approval import trial
from lit_rl.tasks.joinorder.approval.subject import Subject
from lit_rl.tasks.joinorder.db.session import BudgetSpent, Session
from lit_rl.tasks.joinorder.serving.plans_file import ApprovedPlan, Plans
from lit_rl.tasks.joinorder.serving.stored_plan import Rewriter, reorderable
from lit_rl.tasks.joinorder.sql.query import Unchanged
from lit_rl.tasks.joinorder.training.templates import LEAST_TRIED, MOST_TRIED, by_template
from lit_rl.tasks.joinorder.training.workload import Entry


class _NoStatement(Exception):
    """Today's workload lacks the template, or each of its statements fails as it was written."""


def recheck(session: Session, content: Plans, entries: Sequence[Entry]) -> tuple[Plans, list[str]]:
    """Return the store with each plan that fails switched off, and what a verdict says of it.

    Args:
        entries: The statements to try, those that chose no plan first.
    """
    groups, plans, lines, held = by_template(entries), [], [], 0
    for plan in content.plans:
        try:
            if plan.enabled:
                plan = _tried(session, content, plan, groups.get(plan.template, [])[:MOST_TRIED])
                held += 1
        except _NoStatement:
            lines.append(f"  {plan.name}: not rechecked, as none of its statements can be run.")
        except BudgetSpent:
            lines.append(f"  {plan.name}: not rechecked, as task.budget_s ran out.")
        except (Unchanged, trial.Rejected, psycopg2.Error) as reason:
            plan = replace(plan, enabled=False)
            lines.append(f"  {plan.name}: switch it off: {' '.join(str(reason).split())}.")
        plans.append(plan)
    count = sum(plan.enabled for plan in content.plans)
    head = f"Rechecked on today's data and schema, {held} of {count} plans are still approved."
    return replace(content, plans=plans), [head, *lines]


def _tried(
    session: Session, content: Plans, plan: ApprovedPlan, entries: list[Entry]
) -> ApprovedPlan:
    if not entries:
        raise _NoStatement
    subject = Subject.of(session, plan.template, entries)
    if plan.recipe.joins:
        stored = reorderable(plan.template, content.tables)
        try:
            today = subject.query and Rewriter(plan.template, plan.recipe, subject.query).texts
        except ValueError:
            today = None
        if today != Rewriter(plan.template, plan.recipe, stored).texts:
            raise trial.Rejected("its tables have changed in a way that bears on its rewriting")
    forced = [subject.forced(plan.recipe, entry) for entry in entries]
    pairs = trial.measure(subject, forced, entries)
    if not pairs:
        raise _NoStatement
    if len(pairs) < LEAST_TRIED:  # too few for an interval, but enough to find a fault
        trial.require_no_harm(pairs)
        return plan
    measured = replace(trial.judge(pairs), settings_do_as_well=plan.measured.settings_do_as_well)
    return replace(plan, measured=measured, may_raise=subject.needs_savepoint(plan.recipe))
