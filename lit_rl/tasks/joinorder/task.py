"""The join ordering task."""

import pickle
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pglast

from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.hooks import Budgeted
from lit_rl.collectors.streams import Stream, StreamTask
from lit_rl.errors import require
from lit_rl.evaluation.hooks import Tunable
from lit_rl.task import Case, Contender, Exhibit, Measure, Row, Split
from lit_rl.tasks.joinorder.db.session import Access, Session
from lit_rl.tasks.joinorder.evaluation import plan_trees, scoring, verdict
from lit_rl.tasks.joinorder.evaluation.baseline_profile import TRAINING_ENDS, share_spent
from lit_rl.tasks.joinorder.evaluation.scoring import Timing
from lit_rl.tasks.joinorder.evaluation.verdict import BEST_SETTINGS, POSTGRES, RANDOM
from lit_rl.tasks.joinorder.options import Options
from lit_rl.tasks.joinorder.serving.planner import JoinPlanner, PlannerSetup
from lit_rl.tasks.joinorder.training.guard_tuning import tune_guard
from lit_rl.tasks.joinorder.training.preparation import PreparedWorkload
from lit_rl.utils.files import digest
from lit_rl.utils.logs import get_logger

if TYPE_CHECKING:
    from torchrl.envs import EnvBase

log = get_logger(__name__)
_TIME = Measure("time_ms", "summed end-to-end time", "ratio", timed=True, summed=True)
_COST = Measure("cost", "summed estimated cost", "ratio", shift=1e-9, summed=True)
_RANDOM_TIMEOUT_FACTOR = 3  # times PostgreSQL's mean: a random order may take for ever
_ELSEWHERE = (
    "join ordering on several machines needs task.dsn, and TMPDIR set to a folder that all share"
)
_latest_planner: dict[tuple[str, str], JoinPlanner] = {}


class JoinOrdering(Options, StreamTask, Budgeted, Tunable):
    """Learn join plans for a workload on PostgreSQL. Its config keys are those of `Options`."""

    columns = scoring.COLUMNS

    def __post_init__(self) -> None:
        super().__post_init__()
        self.most_scorers = self.concurrency
        self._earlier = {}
        self._prepared: PreparedWorkload | None = None  # stays in this process
        self._access: Access | None = None
        self._setup: PlannerSetup | None = None
        self._guarded = ""  # the weights that the guard was tuned for

    def stream(self) -> Stream:
        return self._opened.stream()

    def prepare(self) -> None:
        if self._setup is not None:
            return
        prepared = self._opened
        self._access, self._setup = prepared.database.access, prepared.measure()
        if self._purpose == "evaluate":
            self._guarded = self._earlier["guarded"]
        else:  # a file, since the task itself is sent with every job
            self._training_set_file.write_bytes(pickle.dumps(prepared.training_set(self._setup)))

    def cases(self, split: Split) -> list[Case]:
        prepared, cases = self._opened, []
        for entry in prepared.splits[split]:
            source: dict[str, Any] = {"sql": entry.sql, "weight": entry.weight}
            limit_s, group = self.timeout_s, ""
            if split == "test":
                source["repeats"] = self.repeats
                source["random_s"] = min(
                    limit_s, _RANDOM_TIMEOUT_FACTOR * prepared.profile.mean_ms() / 1000 + 0.1
                )
                group = "seen template" if entry.template in prepared.templates else "new template"
            elif split == "validation":
                limit_s = prepared.limit_s(entry)
            cases.append(Case(entry.name, 0, group, source, limit_s))
        return cases

    def make_env(self) -> "EnvBase":
        from lit_rl.tasks.joinorder.training.env import JoinEnv  # brings in TorchRL

        require(self._training_set_file.is_file(), _ELSEWHERE)
        return JoinEnv(
            pickle.loads(self._training_set_file.read_bytes()), cast(Access, self._access)
        )

    def objective(self) -> Measure:
        return _TIME if self.executes else _COST

    def baselines(self, names: list[str] | None = None) -> list[Contender]:
        best = self._opened.profile.best_settings
        known = {
            POSTGRES: Contender(POSTGRES, "PostgreSQL", {}, POSTGRES),
            BEST_SETTINGS: Contender(
                BEST_SETTINGS, "PostgreSQL with its best settings", best, digest(best)
            ),
            RANDOM: Contender(RANDOM, "a random order", None, RANDOM, test_only=True),
        }
        names = list(known) if not names or "all" in names else [POSTGRES, *names]
        for name in names:
            require(name in known, f"--baselines: {name!r} is not one of {', '.join(known)}")
        return [known[name] for name in dict.fromkeys(names)]

    named_baselines = baselines

    def score(self, contender: Contender, case: Case) -> Row:
        source, recipe = case.source, contender.recipe
        limit_s, is_test = case.time_limit_s or self.timeout_s, "repeats" in source
        # Validation runs each once, since training waits for it. Contenders go first in turn.
        timing = Timing(self.executes, source.get("repeats", 0), limit_s, draws=is_test)
        if isinstance(recipe, SavedPolicy):
            decide = scoring.by_planner(_planner(contender, self._setup_for(contender)))
        elif recipe is None:
            decide = scoring.in_random_order(int(digest(source["sql"]), 16))
            if self.executes:
                timing = Timing(True, 1, source["random_s"])
        else:
            decide = scoring.with_settings(recipe)
        row = scoring.score(_session(self._access), decide, source["sql"], timing)
        return row | {"weight": source["weight"]}

    def share_done(self) -> float:
        return share_spent(self._opened.database.session) / TRAINING_ENDS

    def tune(self, policy: Contender) -> None:
        log.info("Tuning the guard.")
        setup = replace(cast(PlannerSetup, self._setup), guard=None)
        guard = tune_guard(self._opened, JoinPlanner(policy.recipe, setup), self.executes)
        self._setup, self._guarded = replace(setup, guard=guard), _weights_key(policy)

    def conclude(self, folder: Path, summary: dict[str, Any]) -> list[str]:
        prepared = self._opened
        summary["skipped"] = prepared.workload.skipped
        summary["database_s"] = round(prepared.database.access.gate.spent_s(), 1)
        if any(scoring.OVER_BUDGET in one["statuses"] for one in summary["policies"].values()):
            summary["comparisons"] = []
            return [verdict.OVER_BUDGET]
        is_guarded = (
            cast(PlannerSetup, self._setup).guard is not None
            and len(summary.get("checkpoints", ())) < 2
        )
        notes = verdict.notes(folder / "results.csv", prepared.profile.best_settings, is_guarded)
        if summary["comparisons"] and summary["comparisons"][0]["outcome"] == "worse":
            notes += verdict.advice(folder / "results.csv")
        return summary["verdict"] + notes

    def exhibits(self, rows: Sequence[Row]) -> list[Exhibit]:
        return plan_trees.exhibits(rows, self.cases("test"), self.objective().column)

    def versions(self) -> dict[str, str]:
        return {"PostgreSQL": self._opened.server_version, "pglast": pglast.__version__}

    def state_dict(self) -> dict[str, Any]:
        setup = asdict(cast(PlannerSetup, self._setup))
        return setup | {"guarded": self._guarded} | self._opened.state()

    def close(self) -> None:
        if self._prepared is not None:
            self._prepared.database.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": None, "_earlier": {}}

    @property
    def _opened(self) -> PreparedWorkload:
        if self._prepared is None:
            self._prepared = PreparedWorkload(self, self._earlier, self._purpose)
        return self._prepared

    @property
    def _training_set_file(self) -> Path:
        return cast(Access, self._access).gate.folder / "training_set.pickle"

    def _setup_for(self, policy: Contender) -> PlannerSetup:
        setup = cast(PlannerSetup, self._setup)
        return setup if self._guarded == _weights_key(policy) else replace(setup, guard=None)


def _weights_key(policy: Contender) -> str:
    return replace(policy.recipe, gained=None).contender().key


def _planner(policy: Contender, setup: PlannerSetup) -> JoinPlanner:
    if (key := (policy.key, repr(setup))) not in _latest_planner:
        _latest_planner.clear()
        _latest_planner[key] = JoinPlanner(policy.recipe, setup)
    return _latest_planner[key]


@lru_cache(1)
def _session(access: Access) -> Session:
    """One connection for each scoring process, so that the server's caches stay warm."""
    return Session(access)
