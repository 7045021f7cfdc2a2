"""The environment of the list `[cuts]`, whose decisions are all made in the root's rounds."""

from typing import cast

from tensordict import TensorDict

from lit_rl.episodes import Outcome
from lit_rl.tasks.cutsel.runtime.cuts import Cuts
from lit_rl.tasks.cutsel.runtime.cuts.rounds import RootRounds
from lit_rl.tasks.cutsel.training.env import SolveEnv
from lit_rl.tasks.cutsel.training.measures import NO_OPTIMUM, bound_gain, root_bound


class CutsEnv(SolveEnv):
    """Pays each decision the bound gain of its own rounds, and skips cases that offer no choice."""

    def finish(self, episode: TensorDict) -> Outcome:
        root, skip = self._root, self._why_no_cut_was_chosen()
        outcome = super().finish(episode)
        outcome.measures["rounds"] = len(root.bounds) - root.stopped
        outcome.skip, outcome.unsure = skip, root.most_candidates < 2
        return outcome

    @property
    def _root(self) -> RootRounds:
        return cast(Cuts, self._running.attachment.components["cuts"]).root

    def _step(self, tensordict: TensorDict) -> TensorDict:
        self._asked_in_round = len(self._root.bounds) - 1
        return super()._step(tensordict)

    def _reward(self) -> float:
        if self._measure.column != "bound_gain":
            return super()._reward()
        root, solve = self._root, self._running
        if not (bounds := root.bounds):
            return 0.0
        # The last step earns the rest of the policy's rounds, and none of those left to SCIP.
        until = len(bounds) - 1 if solve.row is None else root.last_decided_round + 1
        after = bounds[until] if until < len(bounds) else root_bound(solve.model)
        return bound_gain(bounds[self._asked_in_round], after, bounds[0])

    def _why_no_cut_was_chosen(self) -> str | None:
        assert self._running.row is not None
        row, root = self._running.row, self._root
        if row["status"] in NO_OPTIMUM:
            return NO_OPTIMUM[row["status"]]
        if not root.bounds:
            return "with no fractional LP" if row["finished"] else "out of time before any cut"
        if root.most_candidates < 2 and not root.stopped:
            return "with under two candidate cuts"
        return None
