"""Choosing one recipe for a template, by running the candidates on a few of its values."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from lit_rl.tasks.joinorder.approval import candidates
from lit_rl.tasks.joinorder.approval.subject import Subject
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe
from lit_rl.tasks.joinorder.sql.settings import Settings
from lit_rl.tasks.joinorder.training.workload import Entry

_CUT_OFF, _GRACE_MS = 1.3, 3.0  # times the best total so far, plus room for noise
_MUST_WIN_BY = 0.05  # or noise alone would add settings
_AS_WELL = 1.1
_FINALISTS, _FINAL_ROUNDS = 4, 2


class Winner(NamedTuple):
    """The outcome of a race."""

    recipe: Recipe  # empty if PostgreSQL's own plan won
    settings_do_as_well: bool


@dataclass
class Race:
    """A candidate is cancelled once it is well behind the best, so a bad one costs little.

    Attributes:
        first_limit_ms: What all the values together may take, until one candidate has finished.
        known: The settings that the server has.
        may_go_on: Whether time is left for another candidate.
    """

    subject: Subject
    entries: Sequence[Entry]
    first_limit_ms: float
    known: Collection[str]
    may_go_on: Callable[[], bool]
    _totals: dict[str, list[float]] = field(default_factory=dict)  # of each recipe that was tried
    _finished: list[Recipe] = field(default_factory=list)

    def winner(self, orders: Sequence[Recipe]) -> Winner:
        """Race the join orders, then settings on top of the best, and then settings alone."""
        if orders:
            self._race_orders(orders)
        self._try(Recipe(), must=True)
        query = self.subject.query
        many = query is None or query.relations > 3  # or the search is too small to limit
        searches = candidates.SEARCHES if many else ()
        self._improve(Recipe(), (*candidates.BESIDE_JOINS, *candidates.METHODS, *searches))
        finalists = self._ranked()[:_FINALISTS]
        for recipe in finalists * _FINAL_ROUNDS if len(finalists) > 1 else ():
            if self.may_go_on():
                self._totals[str(recipe)].append(self._run(recipe) or 2 * self._total(recipe))
        if not finalists:
            return Winner(Recipe(), False)
        best = min(finalists, key=self._total)
        plain = [self._total(recipe) for recipe in self._finished if not recipe.joins]
        return Winner(best, bool(plain) and min(plain) <= _AS_WELL * self._total(best))

    def _race_orders(self, orders: Sequence[Recipe]) -> None:
        query = self.subject.query
        assert query is not None
        for recipe in orders:
            self._try(recipe)
        for recipe in self._ranked()[:_FINALISTS]:
            self._try(candidates.with_free_methods(query, recipe))
        for best in self._ranked()[:1]:
            is_free = best == candidates.with_free_methods(query, best)
            self._improve(best, candidates.BESIDE_JOINS + (candidates.METHODS if is_free else ()))

    def _improve(self, best: Recipe, changes: Sequence[Settings]) -> None:
        for change in changes:
            changed = candidates.with_change(best, change, self.known)
            self._try(changed)
            if self._total(changed) < (1 - _MUST_WIN_BY) * self._total(best):
                best = changed
            elif changed != best and changed in self._finished:
                self._finished.remove(changed)

    def _try(self, recipe: Recipe, must: bool = False) -> None:
        if str(recipe) not in self._totals and (must or self.may_go_on()):
            total = self._run(recipe)
            self._totals[str(recipe)] = [total] if total else []
            if total:
                self._finished.append(recipe)

    def _run(self, recipe: Recipe) -> float | None:
        best_ms = min(map(self._total, self._finished), default=self.first_limit_ms)
        limit_ms, total = _CUT_OFF * best_ms + _GRACE_MS, 0.0
        for entry in self.entries:
            time_ms = self.subject.time_ms(recipe, entry, limit_ms - total)
            if time_ms is None or (total := total + time_ms) >= limit_ms:
                return None
        return total

    def _total(self, recipe: Recipe) -> float:
        return median(self._totals.get(str(recipe)) or [float("inf")])

    def _ranked(self) -> list[Recipe]:
        return sorted(self._finished, key=self._total)
