"""The heuristic that takes turns with the tree, and asks the policy whose turn it is."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime.chooser import Chooser
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE, Freedom, Spec
from lit_rl.tasks.cutsel.runtime.problem import bounded_gap
from lit_rl.tasks.cutsel.runtime.search.bandit import Bandit
from lit_rl.tasks.cutsel.runtime.search.neighbourhoods import KINDS
from lit_rl.tasks.cutsel.runtime.search.proposer import Offer, Proposer
from lit_rl.tasks.cutsel.runtime.search.searcher import FIRST, Action, Searcher
from lit_rl.tasks.cutsel.runtime.search.subsolver import QUICK_START
from lit_rl.tasks.cutsel.runtime.search.turns import TREE, Turns, horizon_s

ACTIONS = TREE, FIRST, *KINDS
# A size's scale, and its effort as a share of the horizon. The tree gets two efforts.
_SIZES = {STOCK_CHOICE: (1, 0.02), "small": (0.5, 0.007), "large": (2, 0.06)}
_LARGE = 15_000  # nonzeros
# Detecting symmetry heeds no time limit, and took 30 to 60 µs a variable on bin packing.
_MOST_FOR_SYMMETRY = 2_000  # variables for each second of the deadline


class State(NamedTuple):
    """How a solve stands. Times are shares of the deadline."""

    time_left: float
    gap: float
    has_incumbent: bool
    has_relaxation: bool
    fruitless_time: float


def step_of(chosen: Mapping[str, str], now_s: float, deadline_s: float) -> Action:
    """Put the policy's choices into figures."""
    scale, effort = _SIZES[chosen["size"]]
    effort *= deadline_s if chosen["action"] == FIRST else horizon_s(now_s, deadline_s)
    return Action(chosen["action"], scale, effort, chosen["solve"] == "thorough")


class Search(Proposer):
    """Gives the tree a slice of time, or looks for a first solution or in a neighbourhood.

    The policy's logits are added to a bandit's, so untrained it is that bandit. Its spec says if
    it was trained `for_deadline`.
    """

    priority = 10**7
    network = "lit_rl.tasks.cutsel.training.deadline.SearchHeads"
    features = (
        *State._fields,
        "size_for_the_deadline",
        *(f"{total}_of_{action}" for total in ("wins", "time") for action in ACTIONS),
    )

    @property
    def heads(self) -> dict[str, dict[str, float]]:
        return {
            "action": dict.fromkeys(ACTIONS, 1),
            "size": dict.fromkeys(_SIZES, 1) | {STOCK_CHOICE: 2},
            "solve": {STOCK_CHOICE: 1, "thorough": 1},
        }

    @classmethod
    def configure(cls, freedom: Freedom) -> Spec:
        return super().configure(freedom) | ({"for_deadline": True} if freedom.for_deadline else {})

    def checked_spec(self, origin: object) -> Spec:
        layout = {key: value for key, value in self.spec.items() if key != "for_deadline"}
        Chooser.checked_spec(Search(self.name, layout), origin)
        return self.spec

    def begin(self, model: Model) -> None:
        super().begin(model)
        if model.getNVars(transformed=False) > _MOST_FOR_SYMMETRY * self.host.deadline_s(model):
            self.host.overrides.apply(model, {"misc/usesymmetry": 0})

    def reset(self) -> None:
        super().reset()
        self.wins: Counter[str] = Counter()  # the improvements by each action
        self.history: list[tuple[float, float]] = []  # the seconds and the cost at each question
        self._bandit = Bandit(ACTIONS)
        self._turns = Turns(hopes_to_finish=not self.spec.get("for_deadline"))
        self._primal = np.inf  # as the latest action began

    def report(self) -> dict[str, str]:
        own = (action for action, wins in self.wins.most_common() if wins and action != TREE)
        return {self.name: next(own, STOCK_CHOICE)}

    def is_active(self, model: Model) -> bool:
        return self.host.deadline_s(model) < model.infinity()

    def wants_turn(self, model: Model, has_relaxation: bool) -> bool:
        return not self._turns.tree_goes_on(model, self.host.deadline_s(model))

    def open(self, model: Model) -> Searcher | None:
        searcher = super().open(model)
        if searcher is not None and searcher.nonzeros > _LARGE:  # it waits for each of those LPs
            self.host.overrides.apply(model, QUICK_START)
        return searcher

    def take_turn(self, model: Model, searcher: Searcher, offer: Offer) -> None:
        """Search until the tree is chosen again."""
        action, deadline_s = TREE, self.host.deadline_s(model)
        while self._settle(model, action):
            action = self._choose(model, searcher)
            step = step_of(self.chosen, self._turns.began_s, deadline_s)
            if action == TREE:
                self._turns.slice_s = 2 * step.effort_s
                break
            offer(partial(searcher.step, model, step, deadline_s - model.getSolvingTime()))

    def inputs(
        self,
        state: State,
        bandit: Bandit,
        searcher: Searcher,
        allowed: list[str],
        deadline_s: float,
    ) -> tuple[list[float], np.ndarray]:
        """Return the features, and the bias [G, W] on the policy's logits."""
        bias = np.zeros_like(self.odds)
        bias[0] = bandit.draw(searcher.rng, np.isin(ACTIONS, allowed))
        bias[2, 1] = searcher.rng.logistic()  # so the likeliest is a draw from the policy's odds
        size = np.log10(1 + searcher.nonzeros / deadline_s)
        return [*state._replace(gap=state.gap**0.25), size, *bandit.wins, *bandit.spent], bias

    def _settle(self, model: Model, action: str) -> bool:
        """Credit the action that has just ended. Return whether the solve goes on."""
        now_s, deadline_s = model.getSolvingTime(), self.host.deadline_s(model)
        primal, infinity = model.getPrimalbound(), model.infinity()
        # The root, so that one large step does not outweigh all the later ones.
        gain = bounded_gap(primal, self._primal, infinity) ** 0.5 * (abs(primal) < infinity)
        self.wins[action] += gain > 0
        self._bandit.record(action, gain, (now_s - self._turns.began_s) / deadline_s)
        self._primal, gap = primal, bounded_gap(primal, model.getDualbound(), infinity)
        self._turns.end(action, now_s, gain > 0, gap)
        return gap > 0 and self.goes_on(model)

    def _choose(self, model: Model, searcher: Searcher) -> str:
        turns, deadline_s = self._turns, self.host.deadline_s(model)
        left, fruitless = 1 - turns.began_s / deadline_s, turns.fruitless_s / deadline_s
        state = State(left, turns.gap, model.getNSols() > 0, model.getNLPs() > 0, fruitless)
        allowed = turns.allowed(model, searcher, deadline_s)
        features, bias = self.inputs(state, self._bandit, searcher, allowed, deadline_s)
        sign = -1 if model.getObjectiveSense() == "maximize" else 1
        self.history.append((turns.began_s, sign * self._primal if model.getNSols() else np.inf))
        return self.choose(model, features, bias)["action"]
