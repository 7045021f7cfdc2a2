"""The rules on whose turn it is, which no policy can override.

Unless a name ends in `_s`, a time here is a share of the deadline.
"""

from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE
from lit_rl.tasks.cutsel.runtime.search.searcher import FIRST, LOCAL, Searcher
from lit_rl.tasks.cutsel.runtime.search.subsolver import QUICK_TRIES

TREE = STOCK_CHOICE
_OPENING, _OPENING_WITH_NO_SOLUTION = 0.01, 0.002  # a quicker solve never pays for the search
_FORESIGHT = 10  # times the time so far
_EARLY = 0.2  # for so long, a first solution is left to the root
_MOST, _MOST_AT_ROOT = 0.9, 0.3  # of the time so far
_HUGE = 10_000  # nonzeros for each second of the deadline
_PATIENCE = (
    0.05  # of the horizon: so long with no gain, and a tree that may finish gets all the time
)
_MOST_FRUITLESS = 2  # beyond that patience, times what any tree has had since the last gain
# Within this gap a solve often ends by itself, so at first the search gets only a little time.
CLOSE_GAP, _CLOSE_UNTIL, _CLOSE_SHARE = 0.1, 0.4, 0.1
_LEAST_NODES = 20  # for an estimate of the tree


def horizon_s(now_s: float, deadline_s: float) -> float:
    """Return what efforts are shares of. A solve that will end early pays for no long step."""
    return min(deadline_s, _FORESIGHT * now_s)


class Turns:
    """Keeps the time of one solve, and sees to it that there is a solution and the bound rises.

    Args:
        hopes_to_finish: Whether the tree goes first while the gap is small. A policy that was
            trained for a deadline has learned whether that pays.
    """

    def __init__(self, hopes_to_finish: bool) -> None:
        self._close_until = _CLOSE_UNTIL * hopes_to_finish
        self.began_s = 0.0  # the latest action
        self.slice_s: float | None = None  # what the tree was last given
        self.fruitless_s = 0.0  # of searching, since its last improvement
        self.gap = 1.0  # as that action began
        self._searched_s = self._searched_close_s = self._improved_s = 0.0
        self._flips_pay = True

    def tree_goes_on(self, model: Model, deadline_s: float) -> bool:
        """Whether the search is not to be asked yet."""
        opening = _OPENING if model.getNSols() else _OPENING_WITH_NO_SOLUTION
        if model.getSolvingTime() < self.began_s + (self.slice_s or opening * deadline_s):
            return True
        is_fruitless = self.fruitless_s > _PATIENCE * horizon_s(self.began_s, deadline_s)
        return is_fruitless and self._may_finish(model, deadline_s)

    def end(self, action: str, now_s: float, has_gained: bool, gap: float) -> None:
        """Take note of an action's end, which is the next one's beginning."""
        self._flips_pay &= has_gained or action != LOCAL
        if action != TREE:
            self._searched_s += now_s - self.began_s
            self._searched_close_s += (now_s - self.began_s) * (self.gap < CLOSE_GAP)
            self.fruitless_s += now_s - self.began_s
            if has_gained:
                self.fruitless_s, self._improved_s = 0.0, now_s
        self.began_s, self.gap = now_s, gap

    def allowed(self, model: Model, searcher: Searcher, deadline_s: float) -> list[str]:
        """Name the actions that the policy may choose from."""
        if self.began_s + searcher.margin_s > deadline_s:
            return [TREE]
        # The root's dives give a far better first solution, but its LP cannot be interrupted.
        is_late = self.began_s > _EARLY * deadline_s or searcher.nonzeros > _HUGE * deadline_s
        if is_late and not model.getNSols() and searcher.first_tries < QUICK_TRIES:
            return [FIRST]
        awaits_root = not is_late and model.getNTotalNodes() <= 1
        if self.is_tree_owed(deadline_s, awaits_root):
            return [TREE]
        if searcher.flips and self._flips_pay and model.getNSols():
            return [LOCAL]
        needs_first = not (model.getNSols() or awaits_root)
        return [TREE, *searcher.kinds(model), *[FIRST] * needs_first]

    def is_tree_owed(self, deadline_s: float, awaits_root: bool) -> bool:
        """Whether the search has had all that it may for now."""
        if self._searched_s > (_MOST_AT_ROOT if awaits_root else _MOST) * self.began_s:
            return True
        is_hopeful = self.gap < CLOSE_GAP and self.began_s < self._close_until * deadline_s
        if is_hopeful and self._searched_close_s > _CLOSE_SHARE * self.began_s:
            return True
        tree_s = self.began_s - self._improved_s - self.fruitless_s
        patience_s = _PATIENCE * horizon_s(self.began_s, deadline_s)
        return self.fruitless_s > patience_s + _MOST_FRUITLESS * tree_s

    def _may_finish(self, model: Model, deadline_s: float) -> bool:
        """Whether SCIP's estimate of the tree fits into the time that is left."""
        nodes, now_s = model.getNNodes(), model.getSolvingTime()
        if nodes < _LEAST_NODES or (size := model.getTreesizeEstimation()) < 0:
            return False
        return (size / nodes - 1) * (now_s - self._searched_s) < deadline_s - now_s
