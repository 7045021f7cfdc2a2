"""A trained policy that plays with the other hands hidden, by determinized search."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from lit_rl import checkpoint
from lit_rl.errors import require
from lit_rl.policies.search import SearchPolicy
from lit_rl.search.mcts import SimulationBudget
from lit_rl.tasks.gongzhu import engine
from lit_rl.tasks.gongzhu.determinization import sample
from lit_rl.tasks.gongzhu.inference import log_likelihoods, resample
from lit_rl.tasks.gongzhu.names import NAMES
from lit_rl.tasks.gongzhu.position import checked_view
from lit_rl.tasks.gongzhu.views import Views, present
from lit_rl.utils.outcome import warn_if_worse
from lit_rl.utils.trust import Trust

TASK_CLASS = "lit_rl.tasks.gongzhu.task.Gongzhu"
SHIPPED = Path(__file__).with_name("player.ckpt")
_DRAWN_PER_SEARCH = 3  # weighing a determinization costs a fraction of searching it
_MOST_SIMULATIONS = 1_000_000  # for one card: each takes half a kilobyte


@dataclass(frozen=True)
class SearchSettings:
    """How much a player searches. These are the task's options of the same names."""

    layouts: int  # determinizations
    base_simulations: int
    simulations_per_move: int
    inference: float

    def __post_init__(self) -> None:
        for name, least in zip(vars(self), (1, 0, 1, 0), strict=True):
            value = vars(self)[name]
            require(least <= value < math.inf, f"{name} must be {least} or more, not {value}")
        require(
            self.most_simulations <= _MOST_SIMULATIONS,
            "layouts × (base_simulations + 13 × simulations_per_move) must be at most "
            f"{_MOST_SIMULATIONS:,}",
        )

    @property
    def most_simulations(self) -> int:
        """For one card."""
        return self.layouts * (self.base_simulations + 13 * self.simulations_per_move)


class Player:
    """Searches several determinizations, and plays the card that is best on average. See `load`."""

    def __init__(self, saved: checkpoint.SavedPolicy, settings: SearchSettings, seed: int) -> None:
        self._policy, self._settings = cast(SearchPolicy, saved.build()), settings
        self._seed = seed % 2**31

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str] | None = None,
        *,
        layouts: int | None = None,
        seed: int = 0,
        trust: Sequence[str] = (),
    ) -> "Player":
        """Load a run folder's best checkpoint, or a checkpoint file.

        Args:
            run: The folder or file. The default is the player that comes with lit_rl.
            layouts: How many determinizations are searched for each card. The default is the run's.
            seed: With the position, it settles which determinizations those are.
            trust: Modules of your own that it may import.
        """
        source = SHIPPED if run is None else run
        content = checkpoint.read(source, TASK_CLASS)
        settings = SearchSettings(**content["lit_rl"]["task"]["state"]["thinking"])
        settings = settings if layouts is None else replace(settings, layouts=layouts)
        saved = checkpoint.SavedPolicy.from_checkpoint(content, source, Trust.of(trust))
        warn_if_worse(content["lit_rl"]["test"], source)
        return cls(saved, settings, seed)

    def choose(self, seat: int, hand: Sequence[str], leader: int, played: Sequence[str]) -> str:
        """Return the card to play. An impossible position raises `ValueError`, with the cause.

        Args:
            seat: Whose turn it is, 0 to 3.
            hand: That seat's cards, such as `["SQ", "H10"]`.
            leader: The seat that led the first trick.
            played: Every card so far, in order.
        """
        return NAMES[self._cards(checked_view(seat, hand, leader, played))[0]]

    def _cards(self, views: Views) -> np.ndarray:  # [B]
        legal = engine.legal(present(views))
        cards = legal.argmax(1)
        if len(choices := np.flatnonzero(legal.sum(1) > 1)):
            cards[choices] = self._values(views.rows(choices)).argmax(1)
        return cards

    def _values(self, views: Views) -> np.ndarray:  # [B, 52]
        """Return each card's points to come for the mover's team, or -inf if it is not legal."""
        settings, count = self._settings, self._settings.layouts
        determinizations = sample(
            views, count * (_DRAWN_PER_SEARCH if settings.inference else 1), self._seed
        )
        shares = np.full(determinizations.shape[:2], 1 / count)
        if settings.inference:
            logs = log_likelihoods(self._policy, views, determinizations)
            shares = resample(settings.inference * logs, count)
        kept = shares > 0
        budget = SimulationBudget(settings.base_simulations, settings.simulations_per_move)
        found = self._policy.search(determinizations[kept], budget)
        firsts = kept.sum(1).cumsum() - kept.sum(1)
        means = np.add.reduceat(shares[kept, None] * found.values, firsts)
        return np.where(found.legal[firsts], means, -np.inf)
