"""The task of learning how SCIP should solve a family of MILPs."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_rl.errors import require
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
    Training,
    require_resumable,
)
from lit_rl.tasks.cutsel.instances.splits import Splits
from lit_rl.tasks.cutsel.options import COMPONENTS, Options
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.component import build, component_class, specs_of
from lit_rl.tasks.cutsel.runtime.days import Days
from lit_rl.tasks.cutsel.runtime.export import FILE_NAME, read_export
from lit_rl.tasks.cutsel.runtime.parameters import defaults
from lit_rl.tasks.cutsel.training import kinds
from lit_rl.tasks.cutsel.training.journal import Journal
from lit_rl.tasks.cutsel.training.measures import COLUMNS, MEASURES, PRIMAL_MEASURES
from lit_rl.tasks.cutsel.training.solving import own_parameters, score_case, versions
from lit_rl.tasks.cutsel.tuning import advice
from lit_rl.tasks.cutsel.tuning.ablation import Ablation
from lit_rl.tasks.cutsel.tuning.budget import Budget
from lit_rl.tasks.cutsel.tuning.calibration import Calibration, calibrate
from lit_rl.tasks.cutsel.tuning.cases import Cases, conditions, limited
from lit_rl.tasks.cutsel.tuning.conclusion import Findings, verdict_of
from lit_rl.tasks.cutsel.tuning.exhibits import settings_exhibits
from lit_rl.tasks.cutsel.tuning.fixed import BEST_FIXED, STOCK, USUAL, Fixed
from lit_rl.tasks.cutsel.tuning.given import Given
from lit_rl.tasks.cutsel.tuning.held_out import functions_in, splits_of
from lit_rl.tasks.cutsel.tuning.highs import Highs
from lit_rl.tasks.cutsel.tuning.opening import open_training
from lit_rl.tasks.cutsel.tuning.peers import HIGHS, UNTRAINED, Shipped, deadline_exhibits, peers
from lit_rl.tasks.cutsel.tuning.record import record, write_export
from lit_rl.tasks.cutsel.tuning.selection import Selection, race_key, selection_for
from lit_rl.tasks.cutsel.tuning.table import with_names, without
from lit_rl.utils.logs import get_logger
from lit_rl.verdict import Summary

if TYPE_CHECKING:
    from torchrl.envs import EnvBase

log = get_logger(__name__)


class CutSelection(Options, Task):
    """Train a list of components that make SCIP faster on a set of MILPs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.columns = (*PRIMAL_MEASURES, *COLUMNS) if self.deadline_s else COLUMNS
        self.time_column, self.keeps_time = "time", self.budget_s is not None
        self._budget: Budget | None = None
        self._is_plain_milp = False  # going by one test case
        self._seen: set[str] = set()  # contents that earlier training or validation has used
        self._earlier: dict[str, Any] = {}  # the state of a run that is resumed or evaluated
        self._policy: dict[str, Any] = {}  # the arguments of the one that is trained
        self._training: Training | None = None
        self._selection = Selection()
        self._prepared: Cases | None = None

    def spaces(self) -> dict[str, Any]:
        if self._purpose == "resume" and (spaces := self._policy.get("spaces")):
            if spaces.keys() != set(self._trained_components()):
                log.warning(f"Warning: a resumed run keeps its components: {', '.join(spaces)}.")
            return spaces  # a later release may package another table
        freedom, names = self._given.freedom, self._trained_components()
        return {name: component_class(name).configure(freedom) for name in names}

    def before_training(self, training: Training) -> None:
        self._training, self._policy = training, training.policy.init_args
        require("high_level" in self._policy, "CutSelection needs a CutPolicy as model.policy")
        if self._policy["high_level"] != "solver" and self.components not in (["cuts"], COMPONENTS):
            log.warning("Warning: model.policy.high_level makes task.components [cuts].")
        if "cuts" not in specs_of(self._policy) and (self.rounds or self._policy["beam"] > 1):
            log.warning("Warning: task.rounds and model.policy.beam need cuts in task.components.")
        if self.budget_s is not None:
            self._budget = self._budget or Budget.of(
                self.budget_s, training, cores_for(self), self.deadline_s
            )
            training.limits.append(self._budget.training_share)

    def prepare(self) -> None:
        if self._prepared is not None:
            return
        given, earlier, is_evaluated = self._given, self._earlier, self._purpose == "evaluate"
        if not is_evaluated:
            given.read_rivals(earlier["rivals"] if earlier else {})
        splits = splits_of(self, self._sources(), self._seen, earlier if is_evaluated else {})
        firsts = (one for cases in splits.values() for one in functions_in(cases)[:1])
        given.function_sets_parameters = any(map(own_parameters, firsts))
        if earlier:
            calibration = Calibration(**earlier["calibration"])
        elif self.deadline_s:
            calibration = Calibration.for_deadline(
                splits["validation"], self.deadline_s, self.objective()
            )
        else:
            calibration = self._calibrate(splits["validation"])
        require(
            self.deadline_s or self.measure != "auto" or calibration.measure in MEASURES,
            "this run was trained for a deadline: keep task.deadline_s, or set task.measure",
        )
        if (budget := self._budget) is not None and not self.deadline_s:
            longest_s = max(self.validation_time_limit_s, self.test_time_limit_s)
            needed_s = calibration.hopeless_s if calibration.measure == "time" else longest_s
            budget.limit_s = min(budget.limit_s, longest_s, needed_s)
        journal = self._open_journal(splits)
        self._prepared = Cases(self, given.parameters, splits, calibration, self._budget, journal)
        self._is_plain_milp = Highs().can_solve(splits["test"][0], given.parameters)
        if self._purpose == "resume":
            now = self.state_dict() | {"measure": self.objective().column}
            keys = "split", "settings", "parameters", "rounds", "measure", "groups"
            require_resumable(now, earlier | {"measure": calibration.measure}, *keys)
        if self._training is not None:
            lines = advice.forecast(self._cases, self._training, cores_for(self), self.objective())
            needs_proof = self.fallback and not self.deadline_s
            log.info("\n".join(lines + advice.too_few(calibration) * needs_proof))
            if self._purpose != "resume":
                open_training(self, self._training, self._cases, self.is_warm_start)

    def cases(self, split: Split) -> list[Case]:
        forfeits = split == "train" and not self._is_cuts_alone  # a setting can crash SCIP
        return [replace(case, forfeits=forfeits) for case in self._cases.of(split)]

    def make_env(self) -> "EnvBase":
        from lit_rl.tasks.cutsel.training.cuts.env import CutsEnv  # these bring in TorchRL
        from lit_rl.tasks.cutsel.training.deadline import DeadlineEnv
        from lit_rl.tasks.cutsel.training.env import SolveEnv
        from lit_rl.tasks.cutsel.training.policy import CutPolicy

        kind = DeadlineEnv if self.deadline_s else CutsEnv if self._is_cuts_alone else SolveEnv
        components = build(specs_of(self._policy or CutPolicy().init_args, self.rounds))
        journal = self._prepared.journal if self._prepared else None
        return kind(self._given.parameters, components, self.objective(), self.blind_share, journal)

    def objective(self) -> Measure:
        if self.deadline_s:
            return PRIMAL_MEASURES["primal_gap" if self.measure == "auto" else self.measure]
        return MEASURES[self._cases.calibration.measure if self.measure == "auto" else self.measure]

    def baselines(self, names: list[str] | None = None) -> list[Contender]:
        selection = self._selection
        whose = "the training run's" if self._purpose == "evaluate" else "the"
        special = {STOCK: self._given.stock()} | selection.winners(whose)
        is_missing = BEST_FIXED in (names or ()) and not selection.is_raced
        require(not is_missing, f"{BEST_FIXED}: these weights have had no race")
        names = list(dict.fromkeys([STOCK, *(names or [*special, *self._peers()])]))
        require(
            HIGHS not in names or self._highs_compares,
            f"{HIGHS}: it needs a plain MILP, and a deadline or time as the measure",
        )
        special |= peers()
        if "all" in names:
            names = [STOCK, *(self.fixed_settings or USUAL)]
        found = [special.get(name) or self._given.named(name).contender(name) for name in names]
        # The others are only known once training has ended.
        return [found[0], *(replace(one, test_only=True) for one in found[1:])]

    named_baselines = baselines

    def score(self, contender: Contender, case: Case) -> Row:
        recipe, parameters = contender.recipe, self._given.parameters
        defaults()  # read now, and not within the first solve
        is_deadline = self.deadline_s is not None
        if isinstance(recipe, Highs):
            return recipe.score(case, parameters, is_deadline)
        if isinstance(recipe, Fixed):
            parameters = without(parameters, recipe.parameters)
            return score_case(case, parameters, recipe.attach, is_deadline)
        if isinstance(recipe, Shipped):
            parts = recipe.parts()
        else:
            parts = (recipe if isinstance(recipe, Ablation) else Ablation(recipe)).parts(
                self.rounds
            )
        remembers = any(part.component.name == "memory" for part in parts)
        journal = self._cases.journal if remembers else None
        return score_case(case, parameters, partial(Attachment, parts=parts), is_deadline, journal)

    def tune(self, policy: Contender) -> None:
        if self._earlier and not self._selection.is_raced:
            self._selection = Selection.of(self._earlier)
        if self._selection.key != race_key(policy, self._given, self._cases):
            with Runner(self) as runner:
                self._selection = selection_for(runner, policy, self._given, self._cases)

    @staticmethod
    def needs_tuning(state: dict[str, Any]) -> bool:
        return not Selection.of(state).is_raced

    def conclude(
        self, summary: Summary, policy: Contender, rows: Sequence[Row], folder: Path
    ) -> Summary:
        findings, is_later = Findings.of(summary, rows), folder != self.run_folder
        self._selection = selection = findings.added_to(self._selection)
        journal = self._cases.journal
        write_export(
            policy.recipe, self.state_dict(), folder, journal.days() if journal else Days()
        )
        tests = findings.lasting() if is_later else findings.tests()
        if self.run_folder is not None and tests:
            record(self.run_folder, policy.recipe, selection, tests)
        run_fallback = self._earlier["fallback"] if is_later and self._earlier else None
        verdict = verdict_of(findings, selection, self._given, self._cases, run_fallback)
        return replace(findings.summary, verdict=verdict)

    def exhibits(self, rows: Sequence[Row]) -> list[Exhibit]:
        settings = settings_exhibits(rows, self._selection, self.objective())
        return [*deadline_exhibits(rows), *settings, kinds.exhibit(rows)]

    def versions(self) -> dict[str, str]:
        return versions() | {"HiGHS": Highs.version}

    def state_dict(self) -> dict[str, Any]:
        return {
            **self._given.state_dict(),
            **self._cases.state_dict(),
            "policy": self._policy,
            "groups": [with_names(self.groups), self.frozen_groups],
            "selection": asdict(self._selection),
            "rounds": self.rounds,
            "fallback": self.fallback,
            "sources": asdict(self._sources()),
            "seen_before": sorted(self._seen),
        }

    def load_state_dict(self, state: dict[str, Any], purpose: Purpose) -> None:
        super().load_state_dict({} if purpose == "warm_start" else state, purpose)
        vars(self).pop("_given", None)
        self._seen = set(state["seen_before"])
        if purpose == "resume":
            self._policy = state["policy"]
        else:
            used = state["split"]["train"] + state["split"]["validation"]
            self._seen |= {case["content"] for case in used}
        if purpose == "evaluate":  # a resumed run goes on to other weights
            self._selection = Selection.of(state)

    def __getstate__(self) -> dict[str, Any]:
        # Workers are sent their cases one at a time.
        return vars(self) | {
            "_given": self._given,
            "_prepared": self._prepared and replace(self._prepared, splits={}),
            "_earlier": {},
            "_seen": set(),
            "_training": None,
        }

    @cached_property
    def _given(self) -> Given:
        return Given(self, self._earlier)

    @property
    def _cases(self) -> Cases:
        assert self._prepared is not None, "call prepare() first"
        return self._prepared

    @property
    def _is_cuts_alone(self) -> bool:
        return _is_cuts_alone(self._policy)

    @property
    def _highs_compares(self) -> bool:
        return self._is_plain_milp and self.objective().column in ("time", *PRIMAL_MEASURES)

    def _peers(self) -> list[str]:
        """A study of cuts alone changes no setting, so neither is its peer."""
        if _is_cuts_alone(self._policy or self._earlier.get("policy", {})):
            return []
        return [HIGHS] * self._highs_compares + [UNTRAINED]

    def _open_journal(self, splits: Splits) -> Journal | None:
        """An evaluation goes on from what its run remembers."""
        contents = [case.source.content for cases in splits.values() for case in cases]
        name, is_evaluated = self._earlier.get("journal"), self._purpose == "evaluate"
        if not is_evaluated:
            return (
                Journal.of(contents, name)
                if "memory" in (self._policy.get("spaces") or ())
                else None
            )
        if name is None:
            return None
        saved = (case["content"] for cases in self._earlier["split"].values() for case in cases)
        runs, file = Journal.of(saved, name), self.run_folder and self.run_folder / FILE_NAME
        # A run that was stopped in its test has no such file yet.
        days = read_export(file)[0].days if file and file.exists() else runs.days()
        return runs.continued(contents, days)

    def _calibrate(self, validation: list[Case]) -> Calibration:
        given, budget, wanted_s = self._given, self._budget, self.validation_time_limit_s
        limit_s = min(wanted_s, budget.limit_s) if budget else wanted_s
        cases = limited(validation, limit_s, conditions(self, given.parameters))
        cases = budget.scheduled(cases, "baseline") if budget else cases
        wanted_s = min(wanted_s, given.parameters.get("limits/time", wanted_s))
        # Time-outs that the budget has caused do not show that the aim is other than to finish.
        measure = "time" if limit_s < wanted_s and self.measure == "auto" else self.measure
        with Runner(self) as runner:
            found = calibrate(runner, given.stock(), cases, measure, not self._is_cuts_alone)
        if budget and limit_s < wanted_s and min(found.baseline_s.values()) >= limit_s:
            raise budget.refusal(wanted_s, "or set task.deadline_s")
        return found


def _is_cuts_alone(policy: dict[str, Any]) -> bool:
    return not policy or list(specs_of(policy)) == ["cuts"]
