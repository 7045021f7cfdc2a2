"""Making a run's plan store: a race and a trial for each template, within the budget."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psycopg2
from tqdm import tqdm

from lit_rl.tasks.joinorder.approval import hint_keys, trial
from lit_rl.tasks.joinorder.approval.candidates import Proposer
from lit_rl.tasks.joinorder.approval.race import Race, Winner
from lit_rl.tasks.joinorder.approval.subject import Subject
from lit_rl.tasks.joinorder.db.gate import BudgetSpent
from lit_rl.tasks.joinorder.evaluation.baseline_profile import (
    RACING_ENDS,
    server_settings,
    share_spent,
)
from lit_rl.tasks.joinorder.evaluation.verdict import NO_TIME
from lit_rl.tasks.joinorder.serving import hints, plans_file
from lit_rl.tasks.joinorder.serving.plans_file import ApprovedPlan, Measured, Plans
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe
from lit_rl.tasks.joinorder.sql.query import Refused, Unchanged
from lit_rl.tasks.joinorder.training.preparation import PreparedWorkload
from lit_rl.tasks.joinorder.training.templates import Contested
from lit_rl.tasks.joinorder.training.workload import Entry
from lit_rl.utils.files import cache_folder, digest, write_json, write_text
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_PROGRESS_FORMAT = 1
_RACE_SHARE = 0.7  # of a template's time. Its trial has the rest
_EARLIEST_END = 0.7  # of the budget, however much the test will need


@dataclass
class _Progress:
    """The templates that are decided. It is in the cache, as a resumed run has a new folder."""

    path: Path
    content: Plans = field(default_factory=Plans)
    keys: dict[str, Any] = field(default_factory=dict)  # for pg_hint_plan, by template

    def load(self) -> None:
        with suppress(OSError, ValueError, LookupError, TypeError):  # then all is raced again
            saved = json.loads(self.path.read_bytes())
            if saved["format"] == _PROGRESS_FORMAT:
                self.content, self.keys = Plans.parse(saved["plans"], self.path), saved["keys"]

    def adopt(self, folder: Path) -> None:
        """Go on from the files that a stopped run had written, which its user may have edited."""
        self.content = Plans.read(folder / plans_file.FILE_NAME)
        self.content.left = [one for one in self.content.left if one["reason"] != NO_TIME]
        with suppress(OSError, ValueError, LookupError, TypeError):
            self.keys = json.loads((folder / hints.KEYS_FILE).read_bytes())["templates"]

    def save(self) -> None:
        saved = {"format": _PROGRESS_FORMAT, "plans": self.content.text(), "keys": self.keys}
        write_json(self.path, saved)

    def decided(self) -> set[str]:
        planned = (plan.template.id for plan in self.content.plans)
        return {*self.keys, *planned, *(one["id"] for one in self.content.left)}


def build(prepared: PreparedWorkload, propose: Proposer, folder: Path) -> Plans:
    """Decide each template, the costliest first, and write plans.json and the hints' keys."""
    session, progress = prepared.database.session, _Progress(_progress_file(prepared))
    progress.load()
    if prepared.is_resumed and (folder / plans_file.FILE_NAME).is_file():
        progress.adopt(folder)
    waiting = [one for one in prepared.contested() if one.template.id not in progress.decided()]
    if earlier := len(progress.decided()):
        log.info(f"{earlier} templates were decided before this run was resumed.")
    if waiting:
        log.info(f"Racing plans for {len(waiting)} templates.")
    racing_ends = min(RACING_ENDS, max(1 - prepared.test_share(repeats=1), _EARLIEST_END))
    for contested in tqdm(list(waiting), "Racing", leave=False, disable=None):
        left = racing_ends - share_spent(session)
        if left <= 0:
            break
        # Half of the time is shared evenly, and half by what the templates cost the workload.
        costs = sum(one.total_ms for one in waiting)
        share = (1 / len(waiting) + (contested.total_ms + 1) / (costs + len(waiting))) / 2
        try:
            _decide(prepared, contested, propose, share * left, progress)
        except BudgetSpent:
            break
        waiting.remove(contested)
        progress.save()
    content = progress.content
    content = replace(content, left=content.left + [_left(one, NO_TIME) for one in waiting])
    write_text(folder / plans_file.FILE_NAME, content.text())
    by = "query_id" if prepared.server_major >= 17 else "norm_query_string"
    keys = {"format": hints.KEYS_FORMAT, "by": by, "templates": progress.keys}
    write_json(folder / hints.KEYS_FILE, keys)
    return content


def forget_progress(prepared: PreparedWorkload, content: Plans) -> None:
    """Do so only once the run has saved its result, or a kill would have all raced again."""
    if all(one["reason"] != NO_TIME for one in content.left):
        _progress_file(prepared).unlink(missing_ok=True)


def race(
    prepared: PreparedWorkload,
    subject: Subject,
    values: Sequence[Entry],
    propose: Proposer,
    ends: float,
    goes_further: bool = True,
) -> Winner:
    """Race until the share `ends` of the budget is spent."""
    session = subject.session
    limit_ms = sum(
        prepared.postgres_ms(entry) or 1000 * session.access.timeout_s for entry in values
    )
    known = server_settings(session)
    orders = propose(subject.query, values) if subject.query else []
    starts = share_spent(session)

    def time_used() -> float:
        return (share_spent(session) - starts) / (ends - starts) if ends > starts else 1.0

    contest = Race(subject, values, limit_ms, known, time_used, goes_further)
    return contest.winner(orders, prepared.profile.best_settings)


def _decide(
    prepared: PreparedWorkload,
    contested: Contested,
    propose: Proposer,
    share: float,
    progress: _Progress,
) -> None:
    """Race and try one template, within a share of the budget."""
    template, (raced, tried) = contested.template, contested.values()
    session = prepared.database.session
    starts = share_spent(session)
    try:
        subject = Subject.of(session, template, contested.entries)
        winner = race(prepared, subject, raced, propose, starts + _RACE_SHARE * share)
        recipe, measured = _approved(subject, winner, tried, starts + share)
        explained = [subject.explained(recipe, entry) for entry in tried]
    except (Unchanged, Refused, trial.Rejected) as reason:
        progress.content.left.append(_left(contested, str(reason)))
        return
    except psycopg2.Error as error:  # its message may quote a value
        progress.content.left.append(_left(contested, f"it raised {type(error).__name__}"))
        return
    flags = subject.may_raise, any(one.is_parallel for one in explained)
    progress.content.plans.append(ApprovedPlan(contested.name, template, recipe, measured, *flags))
    if recipe.joins:
        progress.content.tables |= subject.tables
    progress.keys[template.id] = hint_keys.describe(
        subject, recipe, explained[0], contested.entries
    )


def _approved(
    subject: Subject, winner: Winner, values: list[Entry], ends: float
) -> tuple[Recipe, Measured]:
    """Try the winner, and failing that the best settings. Raise `Rejected` if neither gains."""
    budget_s = subject.session.access.gate.budget_s or 0

    def tried(recipe: Recipe, settings_do_as_well: bool) -> tuple[Recipe, Measured]:
        forced = [subject.forced(recipe, entry) for entry in values]
        spare_s = (ends - share_spent(subject.session)) * budget_s
        measured = trial.judge(trial.measure(subject, forced, values, spare_s))
        distinct = min(measured.values, len({entry.key for entry in values}))
        return recipe, replace(measured, values=distinct, settings_do_as_well=settings_do_as_well)

    if winner.recipe == Recipe():
        raise trial.Rejected("no candidate beat PostgreSQL's own plan")
    try:
        return tried(winner.recipe, winner.settings_do_as_well)
    except trial.Rejected:
        if winner.fallback not in (Recipe(), winner.recipe):
            with suppress(trial.Rejected):
                return tried(winner.fallback, True)
        raise


def _left(contested: Contested, reason: str) -> dict[str, str]:
    return {"name": contested.name, "id": contested.template.id, "reason": reason}


def _progress_file(prepared: PreparedWorkload) -> Path:
    return cache_folder() / "races" / f"{digest(prepared.lineage)}.json"
