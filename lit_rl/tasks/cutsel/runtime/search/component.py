"""The heuristic that takes turns with the tree, and asks the policy whose turn it is."""

import fnmatch
import warnings
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from pyscipopt import SCIP_HEURTIMING, SCIP_LPSOLSTAT, SCIP_RESULT, Heur, Model

from lit_rl.tasks.cutsel.runtime import safety
from lit_rl.tasks.cutsel.runtime.chooser import Chooser
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE, Freedom, Spec
from lit_rl.tasks.cutsel.runtime.parameters import defaults
from lit_rl.tasks.cutsel.runtime.problem import bounded_gap, name_of
from lit_rl.tasks.cutsel.runtime.search.bandit import Bandit
from lit_rl.tasks.cutsel.runtime.search.neighbourhoods import KINDS
from lit_rl.tasks.cutsel.runtime.search.searcher import FIRST, Action, Searcher
from lit_rl.tasks.cutsel.runtime.search.subsolver import QUICK_START
from lit_rl.tasks.cutsel.runtime.search.turns import TREE, Turns

_NAME, _PRIORITY = "lit_rl_search", 10**7
_AFTER_LP = SCIP_HEURTIMING.DURINGLPLOOP | SCIP_HEURTIMING.AFTERLPNODE
ACTIONS = TREE, FIRST, *KINDS
# A size's scale, and its effort as a share of the horizon. The tree gets two efforts.
_SIZES = {STOCK_CHOICE: (1, 0.02), "small": (0.5, 0.007), "large": (2, 0.06)}
_LATEST_OPENING = 0.9  # of the deadline, which reading a large model could overrun
_LARGE = 15_000  # nonzeros
# Detecting symmetry heeds no time limit, and took 30 to 60 µs a variable on bin packing.
_MOST_FOR_SYMMETRY = 2_000  # variables for each second of the deadline


class Search(Chooser):
    """Gives the tree a slice of time, or looks for a first solution or in a neighbourhood.

    The policy's logits are added to a bandit's, so untrained it is that bandit. It only ever
    proposes solutions, which SCIP checks: the bound and the status are the tree's. Its spec says
    if it was trained `for_deadline`.
    """

    network = "lit_rl.tasks.cutsel.training.deadline.SearchHeads"
    features = (
        "time_left",
        "gap",
        "has_incumbent",
        "has_relaxation",
        "fruitless_time",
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
        return super().configure(freedom) | {"for_deadline": freedom.for_deadline}

    def plug_in(self, model: Model) -> None:
        super().plug_in(model)
        model.includeHeur(heuristic := _Turn(self), _NAME, "learned search", "L", _PRIORITY)
        heuristic.model = None  # PySCIPOpt's side of a cycle

    def begin(self, model: Model) -> None:
        deadline_s = self.host.deadline_s(model)
        # With no deadline it never gets a turn, and a call at each node would slow a quick solve.
        turns = (SCIP_HEURTIMING.BEFORENODE | _AFTER_LP) * (deadline_s < model.infinity())
        model.setHeurTiming(_NAME, SCIP_HEURTIMING.BEFOREPRESOL | turns)
        if model.getNVars(transformed=False) > _MOST_FOR_SYMMETRY * deadline_s:
            self.host.overrides.apply(model, {"misc/usesymmetry": 0})

    def reset(self) -> None:
        super().reset()
        self.wins: Counter[str] = Counter()  # the improvements by each action
        self.history: list[tuple[float, float]] = []  # the seconds and the cost at each question
        self._bandit = Bandit(ACTIONS)
        self._turns = Turns(hopes_to_finish=not self.spec.get("for_deadline"))
        self._searcher: Searcher | None = None
        self._stands_aside = False
        self._constraints: set[str] | None = None  # after presolving
        self._primal = np.inf  # as the latest action began

    def report(self) -> dict[str, str]:
        own = (action for action, wins in self.wins.most_common() if wins and action != TREE)
        return {self.name: next(own, STOCK_CHOICE)}

    def _take_turn(self, model: Model, timing: int, heuristic: Heur) -> bool:
        """Search until the tree is chosen again. Return whether that found a better solution."""
        if timing & SCIP_HEURTIMING.BEFOREPRESOL:
            if self._constraints is not None:  # a restart, whose presolving would hide added ones
                self._knows_all_constraints(model)
            return False
        deadline_s = self.host.deadline_s(model)
        if self._stands_aside or self._turns.tree_goes_on(model, deadline_s):
            return False
        self._searcher = searcher = self._searcher or self._open(model, deadline_s)
        if searcher is None:
            self._stands_aside = True
            return False
        if timing & _AFTER_LP and model.getLPSolstat() == SCIP_LPSOLSTAT.OPTIMAL:
            searcher.read_relaxation(model)
        action, solutions = TREE, model.getNBestSolsFound()
        while not self._stands_aside and self._settle(model, action):
            action = self._choose(model, searcher)
            scale, effort = _SIZES[self.chosen["size"]]
            effort *= deadline_s if action == FIRST else self._turns.horizon_s(deadline_s)
            if action == TREE:
                self._turns.slice_s = 2 * effort
                break
            step = Action(action, scale, effort, self.chosen["solve"] == "thorough")
            try:
                point = searcher.step(model, step, deadline_s - model.getSolvingTime())
            except OSError as error:
                warnings.warn(
                    f"The search needs a temporary folder, so it ends: {error}", stacklevel=1
                )
                self._stands_aside = True
                break
            if point is not None and self._knows_all_constraints(model):
                searcher.offer(model, heuristic, point)
        return model.getNBestSolsFound() > solutions

    def _note_constraints(self, model: Model) -> None:
        if self.host.deadline_s(model) < model.infinity():
            self._constraints = _checked_constraints(model)

    def _knows_all_constraints(self, model: Model) -> bool:
        """SCIP would not check an offer against those that the caller has added in the solve."""
        if self._constraints is None or not _checked_constraints(model) <= self._constraints:
            self._stands_aside = True
        return not self._stands_aside

    def _open(self, model: Model, deadline_s: float) -> Searcher | None:
        is_in_time = model.getSolvingTime() < _LATEST_OPENING * deadline_s
        if not (is_in_time and safety.takes_solutions(model)) or self._is_unwanted(model):
            return None
        searcher = Searcher.of(model, partial(self.host.call, _goes_on))
        if searcher is not None and searcher.nonzeros > _LARGE:  # it waits for each of those LPs
            self.host.overrides.apply(model, QUICK_START)
        return searcher

    def _is_unwanted(self, model: Model) -> bool:
        """Whether the caller had switched all heuristics off before this one was there."""
        names = [n for n in fnmatch.filter(defaults(), "heuristics/*/freq") if defaults()[n] != -1]
        return all(
            model.getParam(n) == -1 and not self.host.overrides.is_ours(model, n) for n in names
        )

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
        return gap > 0 and now_s < deadline_s and _goes_on(model)

    def _choose(self, model: Model, searcher: Searcher) -> str:
        bandit, turns, deadline_s = self._bandit, self._turns, self.host.deadline_s(model)
        is_open = np.isin(ACTIONS, turns.allowed(model, searcher, deadline_s))
        bias = np.zeros_like(self.odds)
        bias[0] = bandit.draw(searcher.rng, is_open)
        bias[2, 1] = searcher.rng.logistic()  # so the likeliest is a draw from the policy's odds
        features = [1 - turns.began_s / deadline_s, turns.gap**0.25, model.getNSols() > 0]
        features += [model.getNLPs() > 0, turns.fruitless_s / deadline_s]
        features += [np.log10(1 + searcher.nonzeros / deadline_s), *bandit.wins, *bandit.spent]
        sign = -1 if model.getObjectiveSense() == "maximize" else 1
        self.history.append((turns.began_s, sign * self._primal if model.getNSols() else np.inf))
        return self.choose(model, features, bias)["action"]


def _checked_constraints(model: Model) -> set[str]:
    return {name_of(one) for one in model.getConss() if one.isChecked()}


def _goes_on(model: Model) -> bool:
    """PySCIPOpt lacks `SCIPisStopped`. Propagating calls it, and that sets the status."""
    model.startProbing()
    model.propagateProbing(1)
    model.endProbing()
    return model.getStatus() == "unknown"


class _Turn(Heur):
    def __init__(self, component: Search) -> None:
        self._component = component

    def heurinitsol(self) -> None:
        self._component.host.call(self._component._note_constraints)

    def heurexec(self, timing: int, is_node_infeasible: bool) -> Any:
        search = self._component
        has_found = not is_node_infeasible and search.host.call(search._take_turn, timing, self)
        return {"result": SCIP_RESULT.FOUNDSOL if has_found else SCIP_RESULT.DIDNOTRUN}
