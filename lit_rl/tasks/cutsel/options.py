"""The config keys of cut selection."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

from lit_rl.errors import require, require_positive
from lit_rl.tasks.cutsel.instances import sources
from lit_rl.tasks.cutsel.instances.functions import is_function
from lit_rl.tasks.cutsel.instances.splits import Sources
from lit_rl.tasks.cutsel.runtime.component import component_class
from lit_rl.tasks.cutsel.training.measures import PRIMAL_MEASURES, MeasureName, PrimalName
from lit_rl.tasks.cutsel.tuning.fixed import fixed_setting
from lit_rl.tasks.cutsel.tuning.table import with_names

COMPONENTS = ["cuts", "settings", "escalation"]  # also of a stored config that lists none
_SOURCES = ("instances", "validation_instances", "test_instances")


@dataclass(eq=False)
class Options:
    """What `CutSelection` is built with.

    Args:
        instances: `mix`, a generator's name (join several with `+`), a folder, one file, or
            `module:function`, which takes a seed and returns a `pyscipopt.Model`.
        components: What the policy decides: `settings`, `escalation`, `search`, `memory`,
            `cuts`, or your own. `memory` is trained only under `split_by: order`.
        deadline_s: Train for the best solution within so many seconds. It takes the place of the
            limits on validation and test solves.
        budget_s: The wall-clock seconds of the whole of `fit`, with its test. It takes the place
            of `trainer.max_time`.
        validation_instances: A folder or generator for validation, in place of a split.
        test_instances: A folder or generator for the test, in place of a split.
        scale: Multiplies the size of generated instances.
        split_by: `order` takes the files, sorted by name, for a series: the earliest train, the
            latest test, and each solve may use the solutions of the days before it.
        split_seed: Seeds the split and the generators. `seed_everything` does not.
        settings: A SCIP `.set` file. It applies everywhere, and becomes the baseline.
        parameters: SCIP parameters by name, on top of `settings`.
        rounds: How many root rounds `cuts` decides; null is all, and 0 leaves the cuts to
            SCIP under the chosen settings.
        measure: What reward, `best.ckpt` and verdict go by. `auto` is time, or the primal-dual
            integral if the baseline hits a limit on over a third of validation (on any of it, for
            a policy that decides cuts alone). With a deadline it is the primal gap.
        train_cases: Instances to train on; null is 400 generated ones, or the rest of a folder.
        validation_cases: The same for validation; null is 32, or a quarter.
        test_cases: The same for the test; null is 100, or a quarter.
        train_time_limit_s: The limit on a training solve. If the measure is time, null is three
            times the baseline's mean in validation, and at most five times its median; otherwise
            it is the validation limit, or half the deadline.
        validation_time_limit_s: The limit on a validation solve.
        test_time_limit_s: The limit on a test solve.
        scip_seeds: Each validation and test instance is solved with each of these seed shifts.
        fixed_settings: The named settings that race against those that the run finds; null is
            SCIP's emphasis presets.
        fallback: Whether to deploy what validation supports; false is always the policy.
        rival_settings: `.set` files of your own that join that race, on top of `settings`.
        groups: More groups of settings for the policy: parameters by group and choice.
        frozen_groups: Groups that the policy leaves alone.
        blind_share: The share of training solves in which the policy is not shown the model. What
            it learns from them is used on any kind of model that it has not seen.
    """

    instances: str = "mix"
    _: KW_ONLY
    components: list[str] = field(default_factory=COMPONENTS.copy)
    deadline_s: float | None = None
    budget_s: float | None = None
    validation_instances: str | None = None
    test_instances: str | None = None
    scale: float = 1.0
    split_by: Literal["seed", "order"] = "seed"
    split_seed: int = 0
    settings: str | None = None
    parameters: dict[str, bool | int | float | str] = field(default_factory=dict)
    rounds: int | None = None
    measure: Literal["auto"] | MeasureName | PrimalName = "auto"
    train_cases: int | None = None
    validation_cases: int | None = None
    test_cases: int | None = None
    train_time_limit_s: float | None = None
    validation_time_limit_s: float = 60.0
    test_time_limit_s: float = 60.0
    scip_seeds: list[int] = field(default_factory=lambda: [0])
    fixed_settings: list[str] | None = None
    fallback: bool = True
    rival_settings: list[str] = field(default_factory=list)
    groups: dict[str, dict[str, dict[str, bool | int | float | str]]] = field(default_factory=dict)
    frozen_groups: list[str] = field(default_factory=list)
    blind_share: float = 0.0

    def __post_init__(self) -> None:
        sizes = [name for name in vars(self) if name.endswith(("_cases", "_time_limit_s"))]
        names = ["scale", "deadline_s", "budget_s", *sizes]
        require_positive("task", **{name: vars(self)[name] for name in names})
        require((self.deadline_s or 0) < 1e20, "task.deadline_s must be finite")
        require((self.budget_s or 0) < 1e20, "task.budget_s must be finite")
        if self.deadline_s is None:
            is_primal = self.measure in PRIMAL_MEASURES
            require(not is_primal, f"task.measure: {self.measure} needs task.deadline_s")
        else:
            require(
                self.measure in ("auto", *PRIMAL_MEASURES),
                f"task.measure: with task.deadline_s use {' or '.join(PRIMAL_MEASURES)}, "
                f"not {self.measure}",
            )
        require((self.rounds or 0) >= 0, "task.rounds must be 0 or more")
        require(self.split_seed >= 0, "task.split_seed must be 0 or more")
        require(0 <= self.blind_share < 1, "task.blind_share must be at least 0, and under 1")
        require(min(self.scip_seeds, default=-1) >= 0, "task.scip_seeds needs seeds of 0 or more")
        require(self.components, "task.components needs at least one name")
        require(
            set(self.components) != {"escalation"},
            "task.components: escalation only undoes what others change, so add settings",
        )
        require(self._trained_components(), "task.components: memory needs task.split_by=order")
        for name in self.components:
            component_class(name)
        require(self.fixed_settings != [], "task.fixed_settings needs at least one name")
        for name in self.fixed_settings or ():
            fixed_setting(name)

    @staticmethod
    def imports(options: dict[str, Any]) -> list[str]:
        named = (options.get(name) for name in _SOURCES)
        return [source for source in named if isinstance(source, str) and is_function(source)]

    def portable_options(self) -> dict[str, Any]:
        settings = self.settings and str(Path(self.settings).expanduser().absolute())
        rivals = [str(Path(file).expanduser().absolute()) for file in self.rival_settings]
        named = {name: sources.absolute(vars(self)[name]) for name in _SOURCES}
        files = {"settings": settings, "rival_settings": rivals}
        return named | files | {"groups": with_names(self.groups)}

    def _trained_components(self) -> list[str]:
        return [name for name in self.components if name != "memory" or self.split_by == "order"]

    def _sources(self) -> Sources:
        options = vars(self) | self.portable_options()
        return Sources(
            options["instances"],
            {split: options[f"{split}_instances"] for split in sources.SPLITS[1:]},
            {split: options[f"{split}_cases"] for split in sources.SPLITS},
            self.scale,
            self.split_seed,
            tuple(dict.fromkeys(self.scip_seeds)),
            self.split_by,
        )
