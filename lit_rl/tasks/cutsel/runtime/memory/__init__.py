"""Neighbourhoods from the solutions of earlier days. Shapes: I integer variables."""

from collections import Counter
from functools import partial

import numpy as np
from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE
from lit_rl.tasks.cutsel.runtime.days import sketch
from lit_rl.tasks.cutsel.runtime.layers import FORBIDDEN
from lit_rl.tasks.cutsel.runtime.problem import bounded_gap
from lit_rl.tasks.cutsel.runtime.search.neighbourhoods import Neighbourhood
from lit_rl.tasks.cutsel.runtime.search.proposer import Offer, Proposer
from lit_rl.tasks.cutsel.runtime.search.searcher import Searcher
from lit_rl.utils.files import digest

# Each fixes what similar days agree on: among themselves, with the LP too, or with the incumbent.
KINDS = "agree", "repair", "differ"
_DAYS = {STOCK_CHOICE: 4, "fewer": 2, "more": 8}
_NODES = {STOCK_CHOICE: 100, "brief": 1, "long": 2000}  # with no gain, after which a step ends
_GROWTH = 2  # of the days that are asked after they held nothing, and of the time between turns
_MOST_STEP = 0.15  # of a deadline
_MOST_FRUITLESS = 0.25  # of the time so far
_LEAST_FIXED = 0.3  # with less, a sub-problem is about as hard as the whole


class Memory(Proposer):
    """Takes a turn before the root, one at its first LP, and one whenever the time has doubled."""

    priority = 2 * 10**7
    features = (
        "time_left",
        "gap",
        "has_incumbent",
        "days",
        "agreement",
        "turns",
        *(f"{total}_of_{kind}" for total in ("wins", "tries") for kind in KINDS),
    )

    @property
    def heads(self) -> dict[str, dict[str, float]]:
        return {
            "action": {STOCK_CHOICE: 1} | dict.fromkeys(KINDS, 3),
            "days": dict.fromkeys(_DAYS, 1) | {STOCK_CHOICE: 2},
            "effort": dict.fromkeys(_NODES, 1) | {STOCK_CHOICE: 2},
        }

    def reset(self) -> None:
        super().reset()
        self.wins: Counter[str] = Counter()  # the improvements by each kind
        self._tries: Counter[str] = Counter()
        self._reach = dict.fromkeys(KINDS, 1)  # times the days that the policy names
        self._searched: set[str] = set()
        self._is_exhausted = False  # the latest step's neighbourhood
        self._days = np.zeros((0, 0))  # [days, I] the most similar first
        self._turns, self._due_s, self._fruitless_s, self._has_seen_lp = 0, 0.0, 0.0, False

    def report(self) -> dict[str, str]:
        return {self.name: next((kind for kind, _ in (+self.wins).most_common()), STOCK_CHOICE)}

    def is_active(self, model: Model) -> bool:
        return len(self.host.days) > 0

    def open(self, model: Model) -> Searcher | None:
        if (searcher := super().open(model)) is None:
            return None
        names = [searcher.names[place] for place in searcher.near.integers.tolist()]
        self._days = self.host.days.like(names, sketch(searcher.matrix, searcher.names))
        return searcher if len(self._days) else None

    def wants_turn(self, model: Model, has_relaxation: bool) -> bool:
        if not self._turns or (has_relaxation and not self._has_seen_lp):
            return True
        due_s = max(self._due_s, self._fruitless_s / _MOST_FRUITLESS)
        return has_relaxation and model.getSolvingTime() > due_s

    def take_turn(self, model: Model, searcher: Searcher, offer: Offer) -> None:
        self._has_seen_lp = searcher.near.relaxation is not None
        left = list(KINDS)
        while self.goes_on(model) and (kinds := [k for k in left if self._is_open(model, k)]):
            if (kind := self._choose(model, kinds)) == STOCK_CHOICE:
                break
            solutions, began_s = model.getNBestSolsFound(), model.getSolvingTime()
            count = self._reach[kind] * _DAYS[self.chosen["days"]]
            offer(partial(self._step, model, searcher, kind, count))
            has_won = model.getNBestSolsFound() > solutions
            self.wins[kind] += has_won
            self._tries[kind] += 1
            self._fruitless_s += (model.getSolvingTime() - began_s) * (not has_won)
            grows = self._is_exhausted and not has_won and count < len(self._days)
            self._reach[kind] *= _GROWTH if grows else 1
            if model.getNSols() or not grows:  # else it asks more days at once
                left.remove(kind)
        self._turns, self._due_s = self._turns + 1, _GROWTH * model.getSolvingTime()

    def _is_open(self, model: Model, kind: str) -> bool:
        needs = {"agree": not self._turns, "repair": self._has_seen_lp, "differ": model.getNSols()}
        return bool(needs[kind])

    def _choose(self, model: Model, kinds: list[str]) -> str:
        bias = np.zeros_like(self.odds)
        bias[0, 1:] = np.where(np.isin(KINDS, kinds), 0, FORBIDDEN)
        gap = bounded_gap(model.getPrimalbound(), model.getDualbound(), model.infinity())
        agreement = (self._days[: _DAYS[STOCK_CHOICE]] == self._days[0]).all(0).mean()
        features = [1 - model.getSolvingTime() / self.host.deadline_s(model), gap**0.25]
        features += [model.getNSols() > 0, np.log(len(self._days)), agreement, self._turns]
        features += [totals[kind] for totals in (self.wins, self._tries) for kind in KINDS]
        return self.choose(model, features, bias)["action"]

    def _step(self, model: Model, searcher: Searcher, kind: str, count: int) -> np.ndarray | None:
        around = self._around(model, searcher, kind, count)
        key = digest(around.fixed.tolist(), around.centre[around.fixed].tolist())
        self._is_exhausted = key in self._searched
        if self._is_exhausted or len(around.fixed) < _LEAST_FIXED * len(searcher.near.integers):
            return None
        self._searched.add(key)
        deadline_s, nodes = self.host.deadline_s(model), _NODES[self.chosen["effort"]]
        limit_s = min(_MOST_STEP * deadline_s, deadline_s - model.getSolvingTime())
        limits = {"limits/stallnodes": nodes, "limits/nodes": 5 * nodes}
        # Half of the gap, which leaves the tree's bound the other half.
        gap = {"limits/gap": model.getParam("limits/gap") / 2}
        found = searcher.search(model, around, limit_s, limits | gap)
        self._is_exhausted = found.is_exhausted
        return found.point

    def _around(self, model: Model, searcher: Searcher, kind: str, count: int) -> Neighbourhood:
        integers, matrix, points = searcher.near.integers, searcher.matrix, [*self._days[:count]]
        if kind == "repair":
            points.append(searcher.near.relaxation)
        elif kind == "differ":
            points.append(searcher.incumbent(model)[integers])
        agrees = (abs(np.array(points) - points[0]) < 1e-6).all(0)  # [I] not if a day lacks it
        fixed, centre = integers[agrees], np.zeros(len(matrix.cost))
        centre[fixed] = points[0][agrees]
        return Neighbourhood(centre, matrix.without_conflicts(fixed, centre))
