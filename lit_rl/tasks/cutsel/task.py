"""The task of learning how SCIP should solve a family of MILPs."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_rl.checkpoint import SavedPolicy
from lit_rl.collectors.hooks import Forecasting, PolicyAware
from lit_rl.evaluation.hooks import Audited, Cacheable, Exporting, Tunable
from lit_rl.evaluation.runner import Runner
from lit_rl.task import (
    LEARNED,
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
from lit_rl.tasks.cutsel.instances.reading import checked_parameters, format_settings, read_settings
from lit_rl.tasks.cutsel.instances.splits import Sources, Splits, is_by_seed
from lit_rl.tasks.cutsel.options import Options
from lit_rl.tasks.cutsel.policy.export import FILE_NAME
from lit_rl.tasks.cutsel.policy.in_torch import decider_of, export_of, runs_in_numpy
from lit_rl.tasks.cutsel.policy.terms import SettingsTable
from lit_rl.tasks.cutsel.solver import kinds
from lit_rl.tasks.cutsel.solver.fixed import (
    BEST_FIXED,
    BEST_RULE,
    STOCK,
    USUAL,
    Fixed,
    fixed_setting,
)
from lit_rl.tasks.cutsel.solver.measures import COLUMNS, MEASURES
from lit_rl.tasks.cutsel.solver.parameters import EMPHASES, changed, defaults, named_by_user
from lit_rl.tasks.cutsel.solver.plugin import Attachment
from lit_rl.tasks.cutsel.solver.solving import machine, score_case, versions
from lit_rl.tasks.cutsel.solver.table import build_table, reserved, without
from lit_rl.tasks.cutsel.verdict import advice, audit, candidates
from lit_rl.tasks.cutsel.verdict.ablation import Ablated, Ablation
from lit_rl.tasks.cutsel.verdict.calibration import Calibration, calibrate
from lit_rl.tasks.cutsel.verdict.exhibits import settings_exhibits
from lit_rl.tasks.cutsel.verdict.prior import harmful_groups
from lit_rl.tasks.cutsel.verdict.selection import Selection, select
from lit_rl.utils.files import digest, write_text
from lit_rl.utils.outcome import outcome_of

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
        self._selection = Selection()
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
            self._selection = Selection.of(earlier)
            self._splits = {"test": self._sources().test_cases_after(before, saved, self._seen)}
        else:
            self._splits = self._sources().split(self._seen)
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
        from lit_rl.tasks.cutsel.env import CutSelectionEnv  # brings in TorchRL

        parameters, table = self._scip_parameters, self._policy_table
        return CutSelectionEnv(parameters, self.rounds, self.objective(), table, self.blind_share)

    def objective(self) -> Measure:
        return MEASURES[self._calibrated.measure if self.measure == "auto" else self.measure]

    def baselines(self, names: list[str] | None = None) -> list[Contender]:
        selection = self._selection
        whose = "the training run's" if self._purpose == "evaluate" else "the"
        best = Fixed(f"{whose} best fixed setting", selection.parameters)
        special = {STOCK: self._stock(), BEST_FIXED: best.contender(BEST_FIXED)}
        if selection.rule is not None:
            rule = fixed_setting(selection.rule)
            special[BEST_RULE] = rule.contender(BEST_RULE, f"{whose} best rule ({rule.label})")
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
        if isinstance(case.source, FunctionInstance):
            return None  # the function's code may change
        is_fixed = isinstance(contender.recipe, Fixed)
        behaviour = contender.key if is_fixed else [contender.key, self.rounds]
        return digest(behaviour, case.source.content, case.seed, self._scip_parameters, machine())

    def tune(self, policy: Contender) -> None:
        # Times from the cache would not compare with those of the race.
        with Runner(self, reuse=not self.objective().timed) as runner:
            found = candidates.found(runner, policy, self.cases("train"), self._scip_parameters)
            entries = {f"found {number}": fixed for number, fixed in enumerate(found)}
            entries |= {name: self._named(name) for name in self.fixed_settings or EMPHASES}
            for file in self.portable_options()["rival_settings"]:
                entries[file] = Fixed(Path(file).name, self._rivals[file])
            raced, cases = self.cases("validation"), self._whole_validation()
            self._selection = select(runner, policy, self._stock(), entries, raced, cases)

    def forecast(self, workers: int, episodes_per_batch: int, budget_s: float | None) -> list[str]:
        cases = {split: self.cases(split) for split in sources.SPLITS}
        cases["validation"] = self._whole_validation()
        lines = advice.forecast(self._calibrated, cases, workers, episodes_per_batch, budget_s)
        return lines + advice.too_few(self._calibrated) if self.fallback else lines

    def faults(self, rows: Sequence[Row]) -> dict[str, str]:
        found = audit.faults_of(rows, (LEARNED, BEST_FIXED), STOCK, self.objective())
        is_built = isinstance(self._splits["test"][0].source, FunctionInstance)
        if is_built and (count := audit.repeats(rows, STOCK)):
            found[STOCK] = f"repeated {count} of its models, so training may have seen them too"
        return found

    def conclude(self, folder: Path, summary: dict[str, Any]) -> list[str]:
        deployment = self._selection.deployment(gained := summary.get("gained"))
        is_forced = not self.fallback or gained is None
        faults = self._selection.faults
        sentences = [advice.deployed(deployment, is_forced, self._stock().label, faults)]
        if self._purpose == "evaluate" and self.fallback != self._earlier["fallback"]:
            sentences.append(advice.NOT_THE_RUN)
        if not is_forced and deployment == "stock":
            sentences += advice.too_few(self._calibrated)
        files = self.portable_options()["rival_settings"]
        rivals = [Path(file).name for file in files if file in self._rivals]
        policy, setting = summary["verdict"], advice.about_setting(summary, self._selection, rivals)
        setting_leads = deployment == "setting" and not is_forced
        sentences += setting + policy if setting_leads else policy + setting
        sentences += advice.notes(summary, self._selection)
        if is_by_seed(self._splits["test"]):
            sentences.append(advice.BY_SEED)
        return sentences

    def export(self, policy: Contender, folder: Path, summary: dict[str, Any]) -> None:
        best = named_by_user(self._scip_parameters) | self._selection.parameters
        write_text(folder / "best.set", format_settings(best))
        tests = {}
        for deployment, name in (("policy", LEARNED), ("setting", BEST_FIXED)):
            if (pair := advice.against_stock(summary, name)) is not None:
                tests[deployment] = outcome_of(summary | {"comparisons": [pair]})
        if runs_in_numpy(saved := policy.recipe):
            export_of(saved, self.state_dict(), tests).write(saved.arrays, folder / FILE_NAME)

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
            "groups": [self.groups, self.frozen_groups],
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
        return {} if first is None else changed(first.open({}).getParams())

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
        label = "SCIP with the given settings" if self._scip_parameters else "stock SCIP"
        return Fixed(label).contender(STOCK)

    def _require_resumable(self) -> None:
        if self._purpose != "resume":
            return
        now = self.state_dict() | {"measure": self.objective().column}
        earlier = self._earlier | {"measure": self._calibrated.measure}
        keys = "split", "settings", "parameters", "rounds", "measure", "groups"
        require_resumable(now, {"groups": now["groups"]} | earlier, *keys)
