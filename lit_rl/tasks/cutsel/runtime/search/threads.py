"""The search on threads of its own, while the tree has the caller's."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import numpy as np
from pyscipopt import SCIP_STAGE, Model

from lit_rl.tasks.cutsel.runtime.component import Part
from lit_rl.tasks.cutsel.runtime.host import Solution
from lit_rl.tasks.cutsel.runtime.problem import bounded_gap
from lit_rl.tasks.cutsel.runtime.search.bandit import Bandit
from lit_rl.tasks.cutsel.runtime.search.component import ACTIONS, Search, State, step_of
from lit_rl.tasks.cutsel.runtime.search.proposer import Offer
from lit_rl.tasks.cutsel.runtime.search.searcher import FIRST, LOCAL, Searcher

_OPENING_S = 0.05  # a quicker solve never pays for the threads
_LONGEST_HORIZON_S = 600.0
_EXCHANGE_SHARE = 0.05  # of the time so far, between readings of the tree's LP
_LEAST_WAIT, _MOST_WAIT = 0.02, 0.3  # of the deadline
# No callback tells of a solve's end, so with no `with` block the threads go by the tree's silence.
_PATIENCE_S = 2.0  # or the time so far, if that is longer
_NAP_S = 0.01


class ThreadedSearch(Search):
    """Only the tree's thread touches the model. It hands points to and fro between its LPs."""

    priority, precedes_presolving = 3 * 10**7, True  # so the threads work beside all other turns

    def reset(self) -> None:
        super().reset()
        self._lock, self._has_ended = threading.Lock(), threading.Event()
        self._threads: list[Future[None]] = []
        self._best: np.ndarray | None = None  # [N] of the tree and the threads
        self._is_new = False  # SCIP has yet to see it
        self._solutions, self._gap = 0, 1.0  # SCIP's, at the last exchange
        self._began = self._called_s = self._longest_silence_s = 0.0
        self._due_s = _OPENING_S

    def is_active(self, model: Model) -> bool:
        return True

    def wants_turn(self, model: Model, has_relaxation: bool) -> bool:
        now_s = self._heard(model)
        if not self._threads:
            return self._is_new or now_s > self._due_s
        has_news = self._is_new or model.getNBestSolsFound() != self._solutions
        is_due = has_relaxation and now_s > self._due_s
        return has_news or is_due or self._is_late(model) or self._has_own_turn(model)

    def take_turn(self, model: Model, searcher: Searcher, offer: Offer) -> None:
        """Exchange points. Near the deadline the tree waits, as it might never call again."""
        self.host.shared["exchange"] = self._exchange
        self._exchange(model)
        if all(thread.done() for thread in self._threads) and self.goes_on(model):
            self._start(model, searcher)
        if self._has_own_turn(model):
            super().take_turn(model, searcher, offer)
        while self._is_late(model) and self._gap > 0 and self.goes_on(model):
            time.sleep(_NAP_S)
            self._exchange(model)
        self._due_s = (1 + _EXCHANGE_SHARE) * model.getSolvingTime()

    def end(self) -> None:
        self._has_ended.set()
        for thread in self._threads:
            thread.exception()  # which waits
        self._threads, self._has_ended = [], threading.Event()
        if self.host.unseen is not None:
            self.host.call(self._hand_over)

    def _has_own_turn(self, model: Model) -> bool:
        """By a deadline the tree's thread searches too, or a second thread would add little."""
        is_presolved = model.getStage() == SCIP_STAGE.SOLVING
        return is_presolved and super().is_active(model) and super().wants_turn(model, False)

    def _heard(self, model: Model) -> float:
        """Take note that the tree's thread is alive. Return the time."""
        now_s = model.getSolvingTime()
        self._longest_silence_s = max(self._longest_silence_s, now_s - self._called_s)
        self._called_s, self._began = now_s, time.monotonic() - now_s
        return now_s

    def _hand_over(self, model: Model) -> None:
        """A limit may have stopped the tree in an LP, after its last turn."""
        unseen, self.host.unseen = self.host.unseen, None
        if unseen and model.getStage() in (SCIP_STAGE.PRESOLVING, SCIP_STAGE.SOLVING):
            self._offer(model, lambda: unseen.values)

    def _is_late(self, model: Model) -> bool:
        """The end of a `with` block hands the last point over, so there the tree need not wait."""
        deadline_s = self.host.deadline_s(model)
        wait_s = min(
            max(self._longest_silence_s, _LEAST_WAIT * deadline_s), _MOST_WAIT * deadline_s
        )
        return not self.host.in_block and model.getSolvingTime() > deadline_s - wait_s

    def _exchange(self, model: Model) -> None:
        assert self._searcher is not None
        self._heard(model)
        for thread in [one for one in self._threads if one.done()]:
            self._threads.remove(thread)
            self._offer(model, thread.result)  # raises its error
        with self._lock:
            if self._is_new:
                self._offer(model, lambda: self._best)
            # SCIP's, also if it has refused ours for a lazy constraint.
            self._best = self._searcher.incumbent(model) if model.getNSols() else None
            self._is_new, self._solutions = False, model.getNBestSolsFound()
            self.host.unseen = None
        self._gap = bounded_gap(model.getPrimalbound(), model.getDualbound(), model.infinity())
        if self._stands_aside:
            self.end()

    def _start(self, model: Model, trees: Searcher) -> None:
        work = partial(self._work, trees, self.host.problem(model), self.host.deadline_s(model))
        for seed in range(1, self.host.threads):
            own = trees.twin(self._is_wanted, seed)
            self._threads.append(_started(partial(work, own)))

    def _is_wanted(self) -> bool:
        silence_s = time.monotonic() - self._began - self._called_s
        is_heard = self.host.in_block or silence_s < max(_PATIENCE_S, self._called_s)
        return is_heard and not self._has_ended.is_set() and threading.main_thread().is_alive()

    def _work(self, trees: Searcher, problem: np.ndarray, deadline_s: float, own: Searcher) -> None:
        bandit, scale_s = Bandit(ACTIONS), min(deadline_s, _LONGEST_HORIZON_S)
        flips_pay = own.flips is not None
        while self._is_wanted() and (began_s := time.monotonic() - self._began) < deadline_s:
            if (best := self._best) is not None:
                own.adopt(best)
            own.near.relaxation = trees.near.relaxation
            own.near.reduced_costs, has_lp = (
                trees.near.reduced_costs,
                own.near.relaxation is not None,
            )
            if not (kinds := own.near.available(best is not None) + [FIRST] * (best is None)):
                return
            kinds = [LOCAL] if flips_pay and LOCAL in kinds else kinds
            state = State(1 - began_s / deadline_s, self._gap, best is not None, has_lp, 0.0)
            question = self.question(problem, *self.inputs(state, bandit, own, kinds, scale_s))
            chosen = self.names(self.ask(question)[self.key("choices")])
            point = own.take(step_of(chosen, began_s, scale_s), deadline_s - began_s)
            gain = 0.0 if point is None else self._share(point, own)
            self.wins[chosen["action"]] += gain > 0
            flips_pay &= gain > 0 or chosen["action"] != LOCAL
            spent_s = time.monotonic() - self._began - began_s
            bandit.record(chosen["action"], gain**0.5, spent_s / scale_s)

    def _share(self, point: np.ndarray, own: Searcher) -> float:  # [N]
        """Make it the best, unless another has got further meanwhile. Return the gain."""
        cost = own.matrix.cost
        with self._lock:
            before = np.inf if self._best is None else cost @ self._best
            if cost @ point >= before:
                return 0.0
            self._best, self._is_new = point, True
            if own.matrix.holds(point):
                self.host.unseen = Solution(own.objective_of(point), own.names, point)
        return float(bounded_gap(cost @ point, before, np.inf))


def with_threads(parts: list[Part]) -> list[Part]:
    """Put this search in the place of the usual one, with that one's policy."""
    others = {part.component.name: part for part in parts}
    usual = others.pop("search", None)
    search = ThreadedSearch("search", usual.component.spec if usual else {})
    return [*others.values(), Part(search, usual.decider if usual else search.by_odds)]


def _started(work: Callable[[], None]) -> Future[None]:
    """Python's exit would wait for an executor's thread before it marks the main one as ended."""
    future = Future[None]()

    def run() -> None:
        try:
            work()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run).start()
    return future
