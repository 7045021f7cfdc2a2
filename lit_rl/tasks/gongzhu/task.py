"""The Gongzhu task."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from lit_rl.checkpoint import class_path
from lit_rl.collectors.streams import StreamTask
from lit_rl.errors import InputError, require, require_positive
from lit_rl.evaluation.opponents import Tournament, lead_within
from lit_rl.search.env import GameEnv
from lit_rl.search.self_play import SelfPlay
from lit_rl.task import Case, Contender, Measure, Row, require_resumable
from lit_rl.tasks.gongzhu.game import GongzhuGame
from lit_rl.tasks.gongzhu.matches import OPPONENTS, duplicate, opponent
from lit_rl.tasks.gongzhu.player import SHIPPED, TASK_CLASS, Player, SearchSettings
from lit_rl.tasks.gongzhu.views import Strategy

_LABELS = {
    "greedy": "the greedy opponent",
    "rules": "the rule-based opponent",
    "random": "a random opponent",
    "untrained": "an untrained network with the same search",
    "shipped": "the shipped player",
}
_MOST_DEALS = 100_000
_GREATEST_LEAD = 700  # all hearts and the sheep, doubled, against the pig
_NODES_PER_JOB = 100_000  # about 50 MB


@dataclass(eq=False, kw_only=True)
class Gongzhu(Tournament, StreamTask):
    """Learn Gongzhu by self-play with open hands, and play matches with hidden ones.

    Args:
        envs_per_worker: Games that a worker plays together: its share of a generation.
        opponents: Each is `greedy`, `rules`, `random`, `untrained`, `shipped` or another run. The
            first decides which checkpoint is best.
        layouts: Determinizations (deals of the hidden cards) that a player searches for each card.
        base_simulations: Each of those searches gets so many,
        simulations_per_move: and so many for each legal card.
        inference: A determinization's weight is the likelihood of the others' plays, to this power.
            At 0 all count alike.
        validation_layouts: Validation searches this many, one card ahead and unweighted.
        split_seed: Picks the deals of validation and test. `seed_everything` does not.
        validation_cases: Duplicate deals against each opponent that score a checkpoint.
        test_cases: Those of the test.
    """

    envs_per_worker: int = 512
    opponents: list[str] = field(default_factory=lambda: ["greedy", "rules"])
    layouts: int = 16
    base_simulations: int = 0
    simulations_per_move: int = 2
    inference: float = 1.0
    validation_layouts: int = 5
    split_seed: int = 0
    validation_cases: int = 500
    test_cases: int = 1000

    columns = "lead", "points"
    case_word, everyone, test_only = "deal", tuple(OPPONENTS), "random"

    def __post_init__(self) -> None:
        sizes = "envs_per_worker", "validation_layouts", "validation_cases", "test_cases"
        require_positive("task", **{name: vars(self)[name] for name in sizes})
        for name in sizes:
            require(vars(self)[name] <= _MOST_DEALS, f"task.{name} must be at most {_MOST_DEALS:,}")
        require(self.split_seed >= 0, f"task.split_seed must be 0 or more, not {self.split_seed}")
        require(self.opponents, "task.opponents must name at least one")
        try:
            test = SearchSettings(
                self.layouts, self.base_simulations, self.simulations_per_move, self.inference
            )
            validation = SearchSettings(self.validation_layouts, 0, 1, 0)
        except InputError as error:
            raise InputError(f"task.{error}") from None
        self._settings = {"test": test, "validation": validation}
        most = max(test.most_simulations, validation.most_simulations)
        self.cases_per_job = min(max(_NODES_PER_JOB // most, 1), 100)

    def prepare(self) -> None:
        if self._purpose == "resume":
            require_resumable(self.state_dict(), self._earlier, "split")
        if self._purpose != "evaluate":  # which may name other opponents
            self.baselines()

    def spaces(self) -> dict[str, Any]:
        return {"game": class_path(GongzhuGame)}

    def stream(self) -> SelfPlay:
        return SelfPlay.of(GongzhuGame(), self.envs_per_worker)

    def make_env(self) -> GameEnv:
        return GameEnv(GongzhuGame(), self.envs_per_worker, skips_forced=True)

    def objective(self) -> Measure:
        return lead_within(_GREATEST_LEAD)

    def play(self, policy: Contender, other: Contender, cases: list[Case]) -> list[tuple[Row, Row]]:
        split = cases[0].source
        streams = [[split == "test", self.split_seed, case.seed, 1] for case in cases]
        deals = np.concatenate([GongzhuGame().start(1, np.random.default_rng(s)) for s in streams])
        sides = [self._strategy(side, policy, self._settings[split]) for side in (policy, other)]
        totals = duplicate(deals, *sides).tolist()
        return [(_row(own, theirs), _row(theirs, own)) for own, theirs in totals]

    def state_dict(self) -> dict[str, Any]:
        split = {
            "seed": self.split_seed,
            "validation": self.validation_cases,
            "layouts": self.validation_layouts,
            "opponent": self.portable_options()["opponents"][0],
        }
        return {"split": split, "thinking": asdict(self._settings["test"])}

    def is_built_in(self, name: str) -> bool:
        return name in _LABELS

    def opponent(self, name: str) -> Contender:
        if name in OPPONENTS or name == "untrained":
            return Contender(name, _LABELS[name], None, name)
        other = self._other_run(SHIPPED if name == "shipped" else name, TASK_CLASS, _LABELS)
        return replace(other, name=name, label=_LABELS[name]) if name == "shipped" else other

    def _strategy(self, side: Contender, policy: Contender, settings: SearchSettings) -> Strategy:
        if side.name in OPPONENTS:
            return opponent(side.name)
        return Player(side.recipe or policy.recipe.untrained(), settings, 0)._cards


def _row(own: float, theirs: float) -> Row:
    return {"status": "ok", "finished": True, "lead": own - theirs, "points": own}
