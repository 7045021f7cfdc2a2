"""Neighbourhoods from the solutions of earlier days. Shapes: I integer variables."""

from collections import Counter
from functools import partial

import numpy as np
from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE
from lit_rl.tasks.cutsel.runtime.days import sketch
from lit_rl.tasks.cutsel.runtime.layers import FORBIDDEN
from lit_rl.tasks.cutsel.runtime.matrix import Matrix
from lit_rl.tasks.cutsel.runtime.problem import bounded_gap
from lit_rl.tasks.cutsel.runtime.search.neighbourhoods import Neighbourhood
from lit_rl.tasks.cutsel.runtime.search.proposer import Offer, Proposer
from lit_rl.tasks.cutsel.runtime.search.searcher import Searcher
from lit_rl.tasks.cutsel.runtime.search.turns import CLOSE_GAP
from lit_rl.utils.files import digest

# Each fixes what similar days agree on: among themselves, with the LP too, or with the incumbent.
KINDS = "agree", "repair", "differ"
_DAYS = {STOCK_CHOICE: 1, "fewer": 0.5, "more": 2}  # times the number that has suited a kind
_EFFORTS = {STOCK_CHOICE: 0.5, "brief": 0.2, "long": 1}  # times the time so far
_GROWTH = 3  # of that number, after an easy step
_LEAST_STEP_S, _MOST_STEP = 0.25, 0.1  # the latter of a deadline
_MOST_FRUITLESS = 0.25  # of the time so far
_LEAST_CLOSED = 0.2  # of the gap: a step that closes less counts as fruitless
_SPACING = 1.5  # the time grows by so much between turns
_LEAST_FIXED = 0.3  # with less, a sub-problem is about as hard as the whole
_EAGERNESS = 2.0  # on the kinds' logits, or the noise of a few batches could switch them off
_MOST_CHECKED = 1_000_000  # nonzeros, over all the days that are tried for a fit
_GAP = 0.002  # a sub-problem's last bit is left to later steps


class Memory(Proposer):
    """Takes a turn before presolving, one at the first LP, and then ever less often."""

    priority, precedes_presolving = 2 * 10**7, True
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
            "action": {STOCK_CHOICE: 1} | dict.fromkeys(KINDS, 8),
            "days": dict.fromkeys(_DAYS, 1) | {STOCK_CHOICE: 4},
            "effort": dict.fromkeys(_EFFORTS, 1) | {STOCK_CHOICE: 4},
        }

    def reset(self) -> None:
        super().reset()
        self.wins: Counter[str] = Counter()  # the improvements by each kind
        self._tries: Counter[str] = Counter()
        self._counts = dict.fromkeys(KINDS, 1.0) | {"repair": _GROWTH**2}  # of days to ask
        self._searched: set[str] = set()
        self._is_easy = False  # the latest step
        self._thorough = {kind: kind != "differ" for kind in KINDS}  # it changes where one fails
        self._days = np.zeros((0, 0))  # [days, I] the best fitting, then the most similar
        self._turns, self._due_s, self._fruitless_s, self._has_seen_lp = 0, 0.0, 0.0, False

    def report(self) -> dict[str, str]:
        return {self.name: next((kind for kind, _ in (+self.wins).most_common()), STOCK_CHOICE)}

    def is_active(self, model: Model) -> bool:
        return len(self.host.days) > 0

    def open(self, model: Model) -> Searcher | None:
        if (searcher := super().open(model)) is None:
            return None
        names = [searcher.names[place] for place in searcher.near.integers.tolist()]
        if not len(days := self.host.days.like(names, sketch(searcher.matrix, searcher.names))):
            return None
        first = best_fitting(days, searcher.matrix, searcher.near.integers)
        self._days = days[np.argsort(np.arange(len(days)) != first, kind="stable")]
        return searcher

    def wants_turn(self, model: Model, has_relaxation: bool) -> bool:
        if not self._turns or (has_relaxation and not self._has_seen_lp):
            return True
        due_s = max(self._due_s, self._fruitless_s / _MOST_FRUITLESS)
        return has_relaxation and model.getSolvingTime() > due_s

    def take_turn(self, model: Model, searcher: Searcher, offer: Offer) -> None:
        """A kind goes on, with ever more days, for as long as its steps are easy."""
        self._has_seen_lp = searcher.near.relaxation is not None
        left = ["repair" if self._has_seen_lp else "agree", "differ"]
        while self.goes_on(model) and (kinds := [k for k in left if self._is_open(model, k)]):
            if (kind := self._choose(model, kinds)) == STOCK_CHOICE:
                break
            primal, began_s, gap = model.getPrimalbound(), model.getSolvingTime(), _gap(model)
            count = np.clip(self._counts[kind] * _DAYS[self.chosen["days"]], 1, len(self._days))
            offer(partial(self._step, model, searcher, kind, round(count)))
            has_won = model.getPrimalbound() != primal
            gain = bounded_gap(model.getPrimalbound(), primal, model.infinity()) * has_won
            has_paid = gain > _LEAST_CLOSED * gap
            self.wins[kind] += has_won
            self._tries[kind] += 1
            self._fruitless_s += (model.getSolvingTime() - began_s) * (not has_paid)
            self._adapt(kind, count, has_won)
            if not self._is_easy or count == len(self._days) or (kind == "agree" and has_won):
                left.remove(kind)
            if _gap(model) < CLOSE_GAP and not (has_paid and self._is_easy):
                break  # what is left of the gap may well be the bound's
        self._turns, self._due_s = self._turns + 1, _SPACING * model.getSolvingTime()

    def _adapt(self, kind: str, count: float, has_won: bool) -> None:
        """The policy's scale is taken out, or it could undo this at every step."""
        factor = _GROWTH if self._is_easy else 0.5
        self._counts[kind] = count * factor / _DAYS[self.chosen["days"]]
        self._thorough[kind] ^= not (self._is_easy or has_won)

    def _is_open(self, model: Model, kind: str) -> bool:
        return kind != "differ" or model.getNSols() > 0

    def _choose(self, model: Model, kinds: list[str]) -> str:
        bias = np.zeros_like(self.odds)
        bias[0, 1:] = np.where(np.isin(KINDS, kinds), _EAGERNESS, FORBIDDEN)
        agreement = (self._days[:_GROWTH] == self._days[0]).all(0).mean()
        features = [1 - model.getSolvingTime() / self.host.deadline_s(model), _gap(model) ** 0.25]
        features += [model.getNSols() > 0, np.log(len(self._days)), agreement, self._turns]
        features += [totals[kind] for totals in (self.wins, self._tries) for kind in KINDS]
        return self.choose(model, features, bias)["action"]

    def _step(self, model: Model, searcher: Searcher, kind: str, count: int) -> np.ndarray | None:
        around = self._around(model, searcher, kind, count)
        key = digest(around.fixed.tolist(), around.centre[around.fixed].tolist())
        self._is_easy = key in self._searched
        if self._is_easy or len(around.fixed) < _LEAST_FIXED * len(searcher.near.integers):
            return None
        now_s, deadline_s = model.getSolvingTime(), self.host.deadline_s(model)
        effort_s = max(_EFFORTS[self.chosen["effort"]] * now_s, _LEAST_STEP_S)
        limit_s = min(effort_s, _MOST_STEP * deadline_s, deadline_s - now_s - searcher.margin_s)
        found = searcher.search(model, around, limit_s, self._thorough[kind], _GAP)
        if found.is_exhausted:
            self._searched.add(key)
        self._is_easy = found.is_exhausted
        return found.point

    def _around(self, model: Model, searcher: Searcher, kind: str, count: int) -> Neighbourhood:
        integers, matrix, points = searcher.near.integers, searcher.matrix, [*self._days[:count]]
        if kind == "repair":
            points.append(searcher.near.relaxation)
        if kind != "agree" and model.getNSols():
            points.append(searcher.incumbent(model)[integers])
        agrees = (abs(np.array(points) - points[0]) < 1e-6).all(0)  # [I] not if a day lacks it
        fixed, centre = integers[agrees], np.zeros(len(matrix.cost))
        centre[fixed] = points[0][agrees]
        return Neighbourhood(centre, matrix.without_conflicts(fixed, centre))


def best_fitting(days: np.ndarray, matrix: Matrix, integers: np.ndarray) -> int:  # [days, I], [I]
    """Find the day that breaks the least today, as a similar one may be infeasible."""
    order = np.arange(len(days))
    if len(integers) == (matrix.lower < matrix.upper).sum():  # a day is then a whole solution
        order = np.argsort(days @ matrix.cost[integers], kind="stable")
    kept, point = {}, np.zeros(len(matrix.cost))
    for day in order[: 1 + _MOST_CHECKED // (len(matrix.values) + 1)].tolist():
        point[integers] = days[day]
        kept[day] = len(matrix.without_conflicts(integers, point))
        if kept[day] == len(integers):
            break
    return max(kept, key=kept.__getitem__)


def _gap(model: Model) -> float:
    return bounded_gap(model.getPrimalbound(), model.getDualbound(), model.infinity())
