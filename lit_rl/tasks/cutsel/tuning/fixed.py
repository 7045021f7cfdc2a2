"""The baselines: SCIP as the user runs it, and fixed settings that need no learning."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

from pyscipopt import Model

from lit_rl.errors import InputError
from lit_rl.task import LEARNED, Contender
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.component import Part
from lit_rl.tasks.cutsel.runtime.cuts import Cuts
from lit_rl.tasks.cutsel.runtime.cuts.schedule import ALL_ROUNDS, Ranker, Schedule
from lit_rl.tasks.cutsel.runtime.parameters import EMPHASES, preset
from lit_rl.utils.files import digest

STOCK, BEST_FIXED, BEST_RULE = "scip", "best_fixed", "best_rule"
DEPLOYMENTS = {LEARNED: "policy", BEST_FIXED: "setting"}  # by contender
# What `evaluate --baselines=all` runs, unless the task names its own.
USUAL = (
    *EMPHASES,
    "no_cuts",
    "root_rounds_1",
    "root_rounds_5",
    "stop_after_1",
    "stop_after_3",
    "stop_after_5",
    "stop_after_10",
    "efficacy_0.05",
    "efficacy_0.2",
    "violation_0.2",
    "random_0.2",
)


@dataclass(frozen=True)
class Fixed:
    """Parameters to set, or a plan that is the same for every instance."""

    label: str
    parameters: dict[str, Any] = field(default_factory=dict)
    schedule: Schedule | None = None

    def attach(self, model: Model) -> Attachment:
        """Apply it to a model. Parameters alone need no plugin."""
        cuts = Cuts("cuts", {"stop": None, "rounds": None})
        parts = [Part(cuts, self.schedule.answer)] if self.schedule else []
        return Attachment(model, parts, self.parameters)

    def contender(self, name: str, label: str | None = None) -> Contender:
        """Enter this setting in an evaluation."""
        key = digest(self.parameters, self.schedule and asdict(self.schedule))
        return Contender(name, label or self.label, self, key)


def fixed_setting(name: str) -> Fixed:
    """Return the setting that a name such as `stop_after_5` or `efficacy_0.2` stands for."""
    if name in EMPHASES:
        return Fixed(f"SCIP's emphasis {name}", preset(name))
    if name == "no_cuts":  # not `off`, which YAML reads as false
        return Fixed("separation off", {"separating/maxroundsroot": 0, "separating/maxrounds": 0})
    if match := re.fullmatch(r"(root_rounds|stop_after)_([1-9]\d{0,5})", name):
        rounds = int(match[2])
        count = "1 round" if rounds == 1 else f"{rounds} rounds"
        if match[1] == "stop_after":
            return Fixed(f"stopping after {count}", schedule=Schedule(rounds, stop=True))
        # Unlike a stop, this limit starts anew after each restart.
        limits = {"separating/maxroundsroot": rounds, "separating/maxrounds": 0}
        return Fixed(f"{count} at the root only", limits)
    if match := re.fullmatch(r"(efficacy|violation|random)_(0?\.\d*[1-9]\d*|1(?:\.0*)?)", name):
        share, how = float(match[2]), "at random" if match[1] == "random" else f"by {match[1]}"
        plan = Schedule(ALL_ROUNDS, ranker=Ranker[match[1].upper()], share=share)
        return Fixed(f"{100 * share:g}% of the cuts {how}", schedule=plan)
    raise InputError(
        f"no baseline is called {name!r}: use {STOCK}, {BEST_FIXED}, highs, shipped, bandit, "
        f"{', '.join(EMPHASES)}, no_cuts, root_rounds_N, stop_after_N, or efficacy_S, violation_S "
        "or random_S with a share S such as 0.2"
    )
