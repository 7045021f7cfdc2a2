"""Choosing one recipe for a template, by running the candidates on a few of its values."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import numpy as np
import psycopg2

from lit_rl.tasks.joinorder.approval import candidates
from lit_rl.tasks.joinorder.approval.subject import Subject
from lit_rl.tasks.joinorder.evaluation.baseline_profile import LITTLE_PLANNING
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe
from lit_rl.tasks.joinorder.sql.settings import Settings
from lit_rl.tasks.joinorder.training.workload import Entry

_CUT_OFF, _GRACE_MS = 1.3, 3.0  # times the best total so far, plus room for noise
_MUST_WIN_BY = 0.05  # or noise alone would add settings
_AS_WELL = 1.1
_FINALISTS, _FINAL_ROUNDS = 4, 2
# As shares of a race's time, so that many slow orders cannot crowd out the settings.
_ORDERS_END, _REFINING_ENDS, _SETTINGS_END, _CLIMBING_ENDS = 0.35, 0.55, 0.85, 0.9
MOST_NEIGHBOURS = 300


class Winner(NamedTuple):
    """The outcome of a race."""

    recipe: Recipe  # empty if PostgreSQL's own plan won
    settings_do_as_well: bool
    fallback: Recipe  # the best of settings alone, in case the winner is not approved


@dataclass
class Race:
    """A candidate is cancelled once it is well behind the best, so a bad one costs little.

    Attributes:
        first_limit_ms: What all the values together may take, until one candidate has finished.
        known: The settings that the server has.
        time_used: Returns the share of the race's time that has passed.
    """

    subject: Subject
    entries: Sequence[Entry]
    first_limit_ms: float
    known: Collection[str]
    time_used: Callable[[], float]
    most_neighbours: int = MOST_NEIGHBOURS
    _totals: dict[str, list[float]] = field(default_factory=dict)  # of each recipe that was tried
    _times: dict[str, list[float]] = field(default_factory=dict)  # its latest, for each value
    _finished: list[Recipe] = field(default_factory=list)
    _shapes: dict[str, list[str] | None] = field(default_factory=dict)  # of each one's plans

    def winner(self, orders: Sequence[Recipe], best_settings: Settings) -> Winner:
        """Race the join orders, settings on top of the best, settings alone, and nearby orders.

        Args:
            best_settings: Those that suit the whole workload best, which a plan has to beat.
        """
        if orders:
            self._race_orders(orders)
        tuned = candidates.with_change(Recipe(), best_settings, self.known)
        self._race_settings(tuned)
        self._climb()
        finalists = self._ranked()[:_FINALISTS]
        for recipe in finalists * _FINAL_ROUNDS if len(finalists) > 1 else ():
            if self.time_used() < 1:
                self._repeat(recipe)
        if not finalists:
            return Winner(Recipe(), False, Recipe())
        best = min(finalists, key=self._total)
        plain = [recipe for recipe in self._ranked() if not recipe.joins]
        as_well = bool(plain) and self._total(plain[0]) <= _AS_WELL * self._total(best)
        return Winner(best, as_well, plain[0] if plain else tuned)

    def _race_orders(self, orders: Sequence[Recipe]) -> None:
        query = self.subject.query
        assert query is not None
        for recipe in orders:
            self._try(recipe, _ORDERS_END)
        for recipe in self._ranked()[:_FINALISTS]:
            self._try(candidates.with_free_methods(query, recipe), _REFINING_ENDS)
        for best in self._ranked()[:1]:
            is_free = best == candidates.with_free_methods(query, best)
            changes = (candidates.METHODS if is_free else ()) + candidates.BESIDE_JOINS
            self._improve(best, changes, _REFINING_ENDS)

    def _race_settings(self, tuned: Recipe) -> None:
        for recipe in (tuned, Recipe()):
            self._try(recipe, math.inf)
        query = self.subject.query
        many = query is None or query.relations > 3  # or the search is too small to limit
        searches = candidates.SEARCHES if many else ()
        start = tuned if self._beats(tuned, Recipe()) else Recipe()
        changes = (*candidates.METHODS, *candidates.BESIDE_JOINS, *searches)
        self._improve(start, changes, _SETTINGS_END)

    def _climb(self) -> None:
        """Step from the best join order to its first neighbour that beats it twice, and so on."""
        query, best = self.subject.query, next((r for r in self._ranked() if r.joins), None)
        if query is None or best is None:
            return
        waiting = candidates.near(query, self.entries[0], best)
        most = len(self._totals) + self.most_neighbours
        while waiting and len(self._totals) < most and self.time_used() < _CLIMBING_ENDS:
            if str(other := waiting.pop(0)) in self._totals:
                continue
            self._try(other, _CLIMBING_ENDS)
            if self._beats(other, best):
                for recipe in (best, other):
                    self._repeat(recipe)
            if self._beats(other, best):
                best, waiting = other, candidates.near(query, self.entries[0], other)

    def _repeat(self, recipe: Recipe) -> None:
        self._totals[str(recipe)].append(self._run(recipe) or 2 * self._total(recipe))

    def _improve(self, best: Recipe, changes: Sequence[Settings], until: float) -> None:
        for change in changes:
            changed = candidates.with_change(best, change, self.known)
            if self.time_used() >= until or self._same_work(changed, best):
                continue
            self._try(changed, until)
            if self._beats(changed, best):
                best = changed
            elif changed != best and changed.settings and changed in self._finished:
                self._finished.remove(changed)

    def _beats(self, one: Recipe, other: Recipe) -> bool:
        return self._total(one) < (1 - _MUST_WIN_BY) * self._total(other)

    def _same_work(self, changed: Recipe, best: Recipe) -> bool:
        """Most settings leave a plan as it was, and EXPLAIN shows that without running it."""
        if best not in self._finished:
            return False
        if str(best) not in self._shapes:
            self._shapes[str(best)] = self._shapes_of(best, self._total(best))
        shapes = self._shapes[str(best)]
        return shapes is not None and shapes == self._shapes_of(changed, self._total(best))

    def _shapes_of(self, recipe: Recipe, total_ms: float) -> list[str] | None:
        """Return None where planning is slow, since the same plan could then be found sooner."""
        limit_s = LITTLE_PLANNING * total_ms / len(self.entries) / 1000
        try:
            return [self.subject.explained(recipe, one, limit_s).shape for one in self.entries]
        except psycopg2.Error:
            return None

    def _try(self, recipe: Recipe, until: float) -> None:
        if str(recipe) not in self._totals and self.time_used() < until:
            total = self._run(recipe)
            self._totals[str(recipe)] = [total] if total else []
            if total:
                self._finished.append(recipe)

    def _run(self, recipe: Recipe) -> float | None:
        """The values that cost the leader most come first, so that a loser leaves early."""
        leader = min(self._finished, key=self._total, default=None)
        if leader is None:
            order, limits = range(len(self.entries)), [self.first_limit_ms] * len(self.entries)
        else:
            known = np.array(self._times[str(leader)])
            order = np.argsort(-known).tolist()
            limits = (known[order].cumsum() * self._total(leader) / known.sum()).tolist()
        times = [0.0] * len(self.entries)
        for number, limit_ms in zip(order, limits, strict=True):
            left_ms = _CUT_OFF * limit_ms + _GRACE_MS - sum(times)
            time_ms = self.subject.time_ms(recipe, self.entries[number], left_ms)
            if time_ms is None or time_ms >= left_ms:
                return None
            times[number] = time_ms
        self._times[str(recipe)] = times
        return sum(times)

    def _total(self, recipe: Recipe) -> float:
        return median(self._totals.get(str(recipe)) or [float("inf")])

    def _ranked(self) -> list[Recipe]:
        return sorted(self._finished, key=self._total)
