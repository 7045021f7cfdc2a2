"""The task of learning how SCIP should solve a family of MILPs."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.hooks import Forecasting, PolicyAware
from lit_rl.errors import require
from lit_rl.evaluation.hooks import Audited, Cacheable, Exporting, Tunable
from lit_rl.evaluation.runner import Runner, cores_for
from lit_rl.task import (
    Case,
    Contender,
    Exhibit,
    Measure,
    Purpose,
    Row,
    Split,
    Task,
    require_resumable,
)
from lit_rl.tasks.cutsel.instances import sources
from lit_rl.tasks.cutsel.instances.functions import FunctionInstance
from lit_rl.tasks.cutsel.instances.reading import checked_parameters, read_settings
from lit_rl.tasks.cutsel.instances.splits import Sources, Splits, is_by_seed
from lit_rl.tasks.cutsel.options import Options
from lit_rl.tasks.cutsel.policy.in_torch import decider_of
from lit_rl.tasks.cutsel.policy.terms import SettingsTable
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.parameters import EMPHASES, defaults
from lit_rl.tasks.cutsel.solver.table import build_table, reserved, with_names, without
from lit_rl.tasks.cutsel.training import kinds
from lit_rl.tasks.cutsel.training.measures import COLUMNS, MEASURES
from lit_rl.tasks.cutsel.training.solving import (
    ROW_VERSION,
    machine,
    own_parameters,
    score_case,
    versions,
)
from lit_rl.tasks.cutsel.tuning import advice, audit, candidates
from lit_rl.tasks.cutsel.tuning.ablation import Ablated, Ablation
from lit_rl.tasks.cutsel.tuning.calibration import Calibration, calibrate
from lit_rl.tasks.cutsel.tuning.conclusion import Decision, Findings, lasting
from lit_rl.tasks.cutsel.tuning.exhibits import settings_exhibits
from lit_rl.tasks.cutsel.tuning.fixed import (
    BEST_FIXED,
    DEPLOYMENTS,
    STOCK,
    USUAL,
    Fixed,
    fixed_setting,
)
from lit_rl.tasks.cutsel.tuning.held_out import functions_in, without_repeats
from lit_rl.tasks.cutsel.tuning.prior import harmful_groups
from lit_rl.tasks.cutsel.tuning.record import record, recorded, write_export
from lit_rl.tasks.cutsel.tuning.selection import Selection, race_key, select
from lit_rl.utils.files import digest

if TYPE_CHECKING:
    from torchrl.envs import EnvBase

    from lit_rl.policies.base import Policy


class CutSelection(Options, Task, PolicyAware, Forecasting, Cacheable, Tunable, Audited, Exporting):
    """Learn how SCIP should be set, escalate and select cuts on a set of MILPs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.columns, self.time_column = COLUMNS, "time"
        self._seen: set[str] = set()  # contents that earlier training or validation has used
        self._splits: Splits = {}
        self._earlier: dict[str, Any] = {}
        self._policy_table: SettingsTable | None = None
        self._untrained: Any = None  # a `CutPolicy` that starts from the shipped one
        self._rivals: dict[str, dict[str, Any]] = {}
        self._selection, self._findings = Selection(), Findings()
        self._function_sets_parameters = False  # going by one model of each split
        self._race_key: str | None = None  # while `tune` runs
        self._calibration: Calibration | None = None

    def spaces(self) -> dict[str, Any]:
        if self._purpose == "resume" and self._earlier.get("table"):
            return self._earlier["table"]  # a later release may package another
        return asdict(build_table(self.groups, self.frozen_groups, self._users_own))

    def adapt_to(self, policy: "Policy") -> None:
        self._policy_table = getattr(policy, "table", None)
        self._untrained = policy if policy.is_pretrained and self._purpose is None else None

    def actions_can_crash(self) -> bool:
        return self._policy_table is not None

    def prepare(self) -> None:
        if self._calibration is not None:
            return
        earlier = self._earlier
        if self._purpose == "resume":
            self._rivals = earlier.get("rivals", {})
        if self._purpose != "evaluate":
            for file in self.portable_options()["rival_settings"]:
                if file not in self._rivals:
                    self._rivals[file] = candidates.read_rival(Path(file), self._users_own)
        if self._purpose == "evaluate":
            before, saved = Sources(**earlier["sources"]), earlier["split"]["test"]
            self._selection = self._loaded_selection()
            test = self._sources().test_cases_after(before, saved, self._seen, self.scoring_cores)
            used = earlier["split"]["train"] + earlier["split"]["validation"]
            self._splits = without_repeats(self, {"test": test}, used)
        else:
            splits = self._sources().split(self._seen, self.scoring_cores)
            self._splits = without_repeats(self, splits, [])
        firsts = (one for cases in self._splits.values() for one in functions_in(cases)[:1])
        self._function_sets_parameters = any(map(own_parameters, firsts))
        if self._purpose in ("resume", "evaluate"):
            self._calibration = Calibration(**without(earlier["calibration"], ["best_fixed"]))
            self._require_resumable()
            return
        limit_s, is_tuning = self.validation_time_limit_s, self._policy_table is not None
        cases = [replace(case, time_limit_s=limit_s) for case in self._splits["validation"]]
        with Runner(self) as runner:
            self._calibration = calibrate(runner, self._stock(), cases, self.measure, is_tuning)
            if self._untrained is not None and self.objective().column == "time":
                self._check_prior(runner, self._untrained)

    def cases(self, split: Split) -> list[Case]:
        calibration, cases = self._calibrated, self._splits[split]
        if split == "validation":
            return calibration.within_reach(self._whole_validation())
        limit = self.test_time_limit_s
        if split == "train":
            limit = self.train_time_limit_s or calibration.train_limit(self.validation_time_limit_s)
        return [replace(case, time_limit_s=limit) for case in cases]

    def make_env(self) -> "EnvBase":
        from lit_rl.tasks.cutsel.training.env import CutSelectionEnv  # brings in TorchRL

        parameters, table = self._scip_parameters, self._policy_table
        return CutSelectionEnv(parameters, self.rounds, self.objective(), table, self.blind_share)

    def objective(self) -> Measure:
        return MEASURES[self._calibrated.measure if self.measure == "auto" else self.measure]

    def baselines(self, names: list[str] | None = None) -> list[Contender]:
        selection = self._selection
        whose = "the training run's" if self._purpose == "evaluate" else "the"
        special = {STOCK: self._stock()} | selection.winners(whose)
        is_missing = BEST_FIXED in (names or ()) and not selection.is_raced
        require(not is_missing, f"{BEST_FIXED}: these weights have had no race")
        names = list(dict.fromkeys([STOCK, *(names or special)]))
        if "all" in names:
            names = [STOCK, *(self.fixed_settings or USUAL)]
        found = [special.get(name) or self._named(name).contender(name) for name in names]
        # The others are only known once training has ended.
        return [found[0], *(replace(one, test_only=True) for one in found[1:])]

    named_baselines = baselines

    def score(self, contender: Contender, case: Case) -> Row:
        recipe, parameters = contender.recipe, self._scip_parameters
        defaults()  # read now, and not within the first solve
        if isinstance(recipe, Fixed):
            return score_case(case, without(parameters, recipe.parameters), recipe.attach)
        if isinstance(recipe, Ablation):
            decider: Any = Ablated(decider_of(recipe.policy), recipe.parts)
        else:
            decider = decider_of(recipe)
        attach = partial(Attachment, decider=decider, rounds=self.rounds)
        return score_case(case, parameters, attach)

    def score_key(self, contender: Contender, case: Case) -> str | None:
        if isinstance(case.source, FunctionInstance) and self._race_key is None:
            return None  # the function's code may change
        is_fixed = isinstance(contender.recipe, Fixed)
        behaviour = contender.key if is_fixed else [contender.key, self.rounds]
        solve = case.source.content, case.seed, self._scip_parameters
        # A race reuses its own solves alone, since times from another day would not compare.
        return digest(ROW_VERSION, self._race_key, behaviour, solve, machine())

    def tune(self, policy: Contender) -> None:
        named = {name: self._named(name) for name in self.fixed_settings or EMPHASES}
        for file in self.portable_options()["rival_settings"]:
            named[file] = Fixed(Path(file).name, self._rivals[file])
        raced, cases = self.cases("validation"), self._whole_validation()
        key = race_key(policy, named, cases, self._calibrated)
        for made in (self._selection, self._loaded_selection()):
            if made.key == key:
                self._selection = made
                return
        self._race_key = key
        try:
            with Runner(self) as runner:
                train, given = self.cases("train"), self._scip_parameters
                found = candidates.found(runner, policy, train, given)
                entries = {f"found {number}": fixed for number, fixed in enumerate(found)} | named
                self._selection = select(runner, policy, self._stock(), entries, raced, cases)
            self._selection.key = key
        finally:
            self._race_key = None

    def is_tuned(self) -> bool:
        return self._selection.is_raced or self._loaded_selection().is_raced

    def forecast(self, workers: int, episodes_per_batch: int, budget_s: float | None) -> list[str]:
        cases = {split: self.cases(split) for split in sources.SPLITS}
        cases["validation"], calibration = self._whole_validation(), self._calibrated
        cores = cores_for(self)
        lines = advice.forecast(calibration, cases, workers, cores, episodes_per_batch, budget_s)
        return lines + advice.too_few(calibration) if self.fallback else lines

    def faults(self, rows: Sequence[Row]) -> dict[str, str]:
        self._findings = Findings.of(rows, self.objective())  # `conclude` is given no rows
        return audit.faults_of(rows, DEPLOYMENTS, STOCK, self.objective())

    def conclude(self, folder: Path, summary: dict[str, Any]) -> list[str]:
        findings, selection, fallback = self._findings, self._selection, self.fallback
        findings.add_to(selection, summary)
        decision = Decision.of(selection, summary, fallback)
        sentences = [decision.sentence(self._stock().label, selection)]
        if folder != self.run_folder and self._purpose == "evaluate":
            is_changed = decision.reason is not None or fallback != self._earlier["fallback"]
            if is_changed and not lasting(findings.tests(summary), summary):
                sentences.append(advice.NOT_THE_RUN)
        if not decision.is_forced and decision.deployment == "stock":
            sentences += advice.too_few(self._calibrated)
        files = self.portable_options()["rival_settings"]
        rivals = [Path(file).name for file in files if file in self._rivals]
        sentences += findings.sentences(summary, selection, decision.deployment, rivals)
        return sentences + [advice.BY_SEED] * is_by_seed(self._splits["test"])

    def export(self, policy: Contender, folder: Path, summary: dict[str, Any]) -> None:
        write_export(policy.recipe, self.state_dict(), folder)
        tests = self._findings.tests(summary)
        if folder != self.run_folder:
            tests = lasting(tests, summary)
        if self.run_folder is not None and tests:
            record(self.run_folder, policy.recipe, self._selection, tests)

    def exhibits(self, rows: Sequence[Row]) -> list[Exhibit]:
        return [*settings_exhibits(rows, self._selection, self.objective()), kinds.exhibit(rows)]

    def versions(self) -> dict[str, str]:
        return versions()

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings_file": self.portable_options()["settings"],
            "settings": self._settings,
            "parameters": self._parameters,
            "rivals": self._rivals,
            "table": self._policy_table and asdict(self._policy_table),
            "groups": [with_names(self.groups), self.frozen_groups],
            "selection": asdict(self._selection),
            "rounds": self.rounds,
            "fallback": self.fallback,
            "sources": asdict(self._sources()),
            "seen_before": sorted(self._seen),
            "calibration": vars(self._calibrated),
            "split": {
                split: [
                    {"case": c.name, "seed": c.seed, "content": c.source.content} for c in cases
                ]
                for split, cases in self._splits.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any], purpose: Purpose) -> None:
        self._earlier, self._purpose, self._seen = state, purpose, set(state["seen_before"])
        vars(self).pop("_settings", None)
        if purpose != "resume":
            used = state["split"]["train"] + state["split"]["validation"]
            self._seen |= {case["content"] for case in used}

    def __getstate__(self) -> dict[str, Any]:
        # Workers are sent their cases one at a time.
        return vars(self) | {
            "_settings": self._settings,
            "_splits": {},
            "_earlier": {},
            "_seen": set(),
            "_untrained": None,
        }

    @property
    def _calibrated(self) -> Calibration:
        assert self._calibration is not None, "call prepare() first"
        return self._calibration

    @property
    def _scip_parameters(self) -> dict[str, Any]:
        return self._settings | self._parameters

    @property
    def _users_own(self) -> dict[str, Any]:
        """What no choice, preset or rival may set."""
        return self._set_by_function | self._scip_parameters

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        return checked_parameters(self.parameters, "task.parameters")

    @cached_property
    def _set_by_function(self) -> dict[str, Any]:
        """The parameters that a `module:function` sets, going by one of its models."""
        first = self._sources().first_built()
        return {} if first is None else own_parameters(first)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        file = self.portable_options()["settings"]
        if self._purpose in ("resume", "evaluate") and file == self._earlier["settings_file"]:
            return self._earlier["settings"]  # the file may have changed or gone
        return {} if file is None else read_settings(Path(file))

    def _whole_validation(self) -> list[Case]:
        own_s = self._scip_parameters.get("limits/time", math.inf)
        limit_s = min(self.validation_time_limit_s, own_s)
        return self._calibrated.capped(self._splits["validation"], limit_s)

    def _loaded_selection(self) -> Selection:
        """Return that of the state which is resumed or evaluated."""
        is_loaded = self._purpose in ("resume", "evaluate")
        return recorded(self._earlier, self.run_folder) if is_loaded else Selection()

    def _check_prior(self, runner: Runner, policy: Any) -> None:
        saved, cases = SavedPolicy.of(policy), self.cases("validation")
        groups = harmful_groups(runner, saved, policy.table, cases, self._calibrated.baseline_s)
        policy.tuner.start_from_stock(groups)

    def _named(self, name: str) -> Fixed:
        """Return a named setting. Only one that limits rounds may override the task's settings."""
        fixed, taken = fixed_setting(name), set(self._set_by_function)
        if name in EMPHASES:
            taken = reserved(self.groups, self.frozen_groups, self._users_own)
        return replace(fixed, parameters=without(fixed.parameters, taken))

    def _stock(self) -> Contender:
        is_given = self._scip_parameters or self._function_sets_parameters
        return Fixed("SCIP with the given settings" if is_given else "stock SCIP").contender(STOCK)

    def _require_resumable(self) -> None:
        if self._purpose != "resume":
            return
        now = self.state_dict() | {"measure": self.objective().column}
        groups, frozen = self._earlier.get("groups", now["groups"])
        earlier = {"measure": self._calibrated.measure, "groups": [with_names(groups), frozen]}
        keys = "split", "settings", "parameters", "rounds", "measure", "groups"
        require_resumable(now, self._earlier | earlier, *keys)
