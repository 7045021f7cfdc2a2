"""The cut selection task."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lit_rl.errors import require, require_positive
from lit_rl.evaluation.runner import Runner
from lit_rl.files import digest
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
from lit_rl.tasks.cutsel.instances.reading import checked_parameters, read_settings
from lit_rl.tasks.cutsel.instances.splits import Sources, Splits, is_by_seed
from lit_rl.tasks.cutsel.policy.terms import ALL_ROUNDS
from lit_rl.tasks.cutsel.selector import CutSelector, falls_back
from lit_rl.tasks.cutsel.solver import kinds
from lit_rl.tasks.cutsel.solver.fixed import BEST_FIXED, CANDIDATES, STOCK, Fixed, fixed_setting
from lit_rl.tasks.cutsel.solver.measures import COLUMNS, MEASURES, MeasureName
from lit_rl.tasks.cutsel.solver.solving import machine, score_case, versions
from lit_rl.tasks.cutsel.verdict import advice
from lit_rl.tasks.cutsel.verdict.calibration import Calibration, calibrate

if TYPE_CHECKING:
    from torchrl.envs import EnvBase


@dataclass(eq=False)
class CutSelection(Task):
    """Learn how SCIP should separate and select cuts on a set of MILPs.

    Args:
        instances: `mix`, a generator's name (join several with `+`), a folder, or one file.
        validation_instances: A folder or generator for validation, in place of a split.
        test_instances: A folder or generator for the test, in place of a split.
        scale: Multiplies the size of generated instances.
        split_seed: Seeds the split and the generators. `seed_everything` does not.
        settings: A SCIP `.set` file. It applies everywhere, and becomes the baseline.
        parameters: SCIP parameters by name, on top of `settings`.
        rounds: How many root rounds the policy decides; null is all.
        measure: What reward, `best.ckpt` and verdict go by. `auto` is time, or the primal-dual
            integral if the baseline hits a limit in validation.
        train_cases: Instances to train on; null is 400 generated ones, or the rest of a folder.
        validation_cases: The same for validation; null is 32, or a quarter.
        test_cases: The same for the test; null is 100, or a quarter.
        train_time_limit_s: The limit on a training solve. If the measure is time, null is three
            times the baseline's mean in validation; otherwise it is the validation limit.
        validation_time_limit_s: The limit on a validation solve.
        test_time_limit_s: The limit on a test solve.
        scip_seeds: Each validation and test instance is solved with each of these seed shifts.
        fixed_settings: The names that the best fixed setting is chosen among; null is the usual.
        fallback: Whether a selector that shows no gain in validation leaves every round to SCIP.
    """

    instances: str = "mix"
    _: KW_ONLY
    validation_instances: str | None = None
    test_instances: str | None = None
    scale: float = 1.0
    split_seed: int = 0
    settings: str | None = None
    parameters: dict[str, bool | int | float | str] = field(default_factory=dict)
    rounds: int | None = None
    measure: Literal["auto"] | MeasureName = "auto"
    train_cases: int | None = None
    validation_cases: int | None = None
    test_cases: int | None = None
    train_time_limit_s: float | None = None
    validation_time_limit_s: float = 60.0
    test_time_limit_s: float = 60.0
    scip_seeds: list[int] = field(default_factory=lambda: [0])
    fixed_settings: list[str] | None = None
    fallback: bool = True

    def __post_init__(self) -> None:
        sizes = [name for name in vars(self) if name.endswith(("_cases", "_time_limit_s"))]
        require_positive("task", **{name: vars(self)[name] for name in ["scale", "rounds", *sizes]})
        require(self.split_seed >= 0, "task.split_seed must be 0 or more")
        require(min(self.scip_seeds, default=-1) >= 0, "task.scip_seeds needs seeds of 0 or more")
        require(self.fixed_settings != [], "task.fixed_settings needs at least one name")
        for name in self.fixed_settings or ():
            fixed_setting(name)
        self.columns = COLUMNS
        self._seen: set[str] = set()  # contents that earlier training or validation has used
        self._splits: Splits = {}
        self._settings: dict[str, Any] = {}
        self._calibration: Calibration | None = None

    def prepare(self) -> None:
        if self._calibration is not None:
            return
        earlier = self._earlier if (continues := self._purpose in ("resume", "evaluate")) else {}
        self.parameters = checked_parameters(self.parameters, "task.parameters")
        if continues and self.portable_options()["settings"] == earlier["settings_file"]:
            self._settings = earlier["settings"]  # the file may have changed or gone
        elif self.settings is not None:
            self._settings = read_settings(Path(self.settings).expanduser())
        if self._purpose == "evaluate":
            before, saved = Sources(**earlier["sources"]), earlier["split"]["test"]
            self._splits = {"test": self._sources().test_cases_after(before, saved, self._seen)}
        else:
            self._splits = self._sources().split(self._seen)
        if continues:
            self._calibration = Calibration(**earlier["calibration"])
            self._require_resumable()
            return
        limit_s, names = self.validation_time_limit_s, self.fixed_settings or CANDIDATES
        cases = [replace(case, time_limit_s=limit_s) for case in self._splits["validation"]]
        with Runner(self) as runner:
            self._calibration = calibrate(runner, self._stock(), names, cases, self.measure)

    def cases(self, split: Split) -> list[Case]:
        calibration, cases = self._calibrated, self._splits[split]
        if split == "validation":
            return calibration.capped(cases, self.validation_time_limit_s)
        limit = self.test_time_limit_s
        if split == "train":
            limit = self.train_time_limit_s or calibration.train_limit(self.validation_time_limit_s)
        return [replace(case, time_limit_s=limit) for case in cases]

    def make_env(self) -> "EnvBase":
        from lit_rl.tasks.cutsel.env import CutSelectionEnv  # brings in TorchRL

        return CutSelectionEnv(self._scip_parameters, self.rounds or ALL_ROUNDS, self.objective())

    def objective(self) -> Measure:
        return MEASURES[self._calibrated.measure if self.measure == "auto" else self.measure]

    def baselines(self, names: list[str] | None = None) -> list[Contender]:
        best = fixed_setting(self._calibrated.best_fixed)
        whose = "the training run's" if self._purpose == "evaluate" else "the"
        label = f"{whose} best fixed setting ({best.label})"
        special = {STOCK: self._stock(), BEST_FIXED: best.contender(BEST_FIXED, label)}
        names = list(dict.fromkeys([STOCK, *(names or [BEST_FIXED])]))
        if "all" in names:
            names = [STOCK, *(self.fixed_settings or CANDIDATES)]
        return [special.get(name) or fixed_setting(name).contender(name) for name in names]

    named_baselines = baselines

    def score(self, contender: Contender, case: Case) -> Row:
        recipe, parameters = contender.recipe, self._scip_parameters
        if isinstance(recipe, Fixed):
            return score_case(case, parameters | recipe.parameters, recipe.attach)
        selector = CutSelector(recipe, self.rounds, parameters, self.fallback)
        return score_case(case, parameters, selector.attach)

    def score_key(self, contender: Contender, case: Case) -> str:
        behaviour: Any = contender.key
        if not isinstance(contender.recipe, Fixed):
            # A selector that falls back is the baseline: timing it apart would only add noise.
            is_stock = falls_back(self.fallback, contender.recipe.gained)
            behaviour = self._stock().key if is_stock else [contender.key, self.rounds]
        return digest(behaviour, case.source.content, case.seed, self._scip_parameters, machine())

    def forecast(self, workers: int, episodes_per_batch: int, budget_s: float | None) -> list[str]:
        cases = {split: self.cases(split) for split in sources.SPLITS}
        lines = advice.forecast(self._calibrated, cases, workers, episodes_per_batch, budget_s)
        return lines + advice.too_few(self._calibrated) * self.fallback

    def conclude(self, folder: Path, summary: dict[str, Any]) -> list[str]:
        best = fixed_setting(self._calibrated.best_fixed)
        recommendation = advice.recommend(best, self._scip_parameters, folder, summary)
        sentences = summary["verdict"] + recommendation
        if falls_back(self.fallback, summary.get("gained")):
            sentences[:0] = [advice.FALLS_BACK, *advice.too_few(self._calibrated)]
        if is_by_seed(self._splits["test"]):
            sentences.append(advice.BY_SEED)
        return sentences

    def exhibits(self, rows: Sequence[Row]) -> list[Exhibit]:
        return [kinds.exhibit(rows)]

    def versions(self) -> dict[str, str]:
        return versions()

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings_file": self.portable_options()["settings"],
            "settings": self._settings,
            "parameters": self.parameters,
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
        if purpose != "resume":
            used = state["split"]["train"] + state["split"]["validation"]
            self._seen |= {case["content"] for case in used}

    def portable_options(self) -> dict[str, Any]:
        names = ("instances", "validation_instances", "test_instances")
        settings = self.settings and str(Path(self.settings).expanduser().absolute())
        return {name: sources.absolute(vars(self)[name]) for name in names} | {"settings": settings}

    def __getstate__(self) -> dict[str, Any]:
        # Workers are sent their cases one at a time.
        return vars(self) | {"_splits": {}, "_earlier": {}, "_seen": set()}

    @property
    def _calibrated(self) -> Calibration:
        assert self._calibration is not None, "call prepare() first"
        return self._calibration

    @property
    def _scip_parameters(self) -> dict[str, Any]:
        return self._settings | self.parameters

    def _stock(self) -> Contender:
        label = "SCIP with the given settings" if self._scip_parameters else "stock SCIP"
        return Fixed(label).contender(STOCK)

    def _sources(self) -> Sources:
        options = vars(self) | self.portable_options()
        return Sources(
            options["instances"],
            {split: options[f"{split}_instances"] for split in sources.SPLITS[1:]},
            {split: options[f"{split}_cases"] for split in sources.SPLITS},
            self.scale,
            self.split_seed,
            tuple(dict.fromkeys(self.scip_seeds)),
        )

    def _require_resumable(self) -> None:
        if self._purpose != "resume":
            return
        now = self.state_dict() | {"measure": self.objective().column}
        earlier = self._earlier | {"measure": self._calibrated.measure}
        require_resumable(now, earlier, "split", "settings", "parameters", "rounds", "measure")
