"""A decider's say in the root's rounds of separation: when to stop, and which cuts to keep."""

from typing import Any

import numpy as np
from pyscipopt import SCIP_RESULT, Model
from pyscipopt.scip import Row

from lit_rl.tasks.cutsel.runtime.component import Decider, Question
from lit_rl.tasks.cutsel.runtime.cuts import features
from lit_rl.tasks.cutsel.runtime.cuts.schedule import (
    ALL_ROUNDS,
    Asked,
    Ranker,
    Schedule,
    cuts_to_keep,
)

MOST_CANDIDATES = 2000  # the pointer sees the most efficacious ones: its memory is quadratic


class RootRounds:
    """The state of one solve's root.

    Args:
        decider: Who answers.
        rounds: How many rounds it decides; None is all. SCIP has the rest, unless stopped.
    """

    def __init__(self, decider: Decider, rounds: int | None) -> None:
        self.bounds: list[float] = []  # the dual bound at the start of each root round
        self.most_candidates = 0  # in any round that was the decider's
        self.last_decided_round = -1  # an index into `bounds`
        self.stopped = False
        self.has_intervened = False  # whether any plan has differed from what SCIP does
        self._decider, self._rounds = decider, ALL_ROUNDS if rounds is None else rounds
        self._plan, self._rounds_left, self._rounds_decided = Schedule(), 0, 0
        self._shape: list[float] | None = None
        self._objective: tuple[int, np.ndarray] | None = None

    def begin_round(self, model: Model) -> None:
        """Settle `stopped`, before any separator runs."""
        if self.stopped or not self._rounds:
            return
        if model.getDepth() > 0:
            self.stopped = self._plan.stop
        elif self._shape is not None or model.getNLPBranchCands():
            self.bounds.append(model.getDualbound())
            if self._shape is None:
                self._shape = features.shape_features(model)
                self._ask_for_plan(model, Asked.START, candidates=0)
            self.stopped = self._plan.stop and not self._rounds_left

    def is_over(self, root: bool) -> bool:
        """Whether no more cuts are wanted at this node."""
        return self.stopped or (self._plan.stop and not root)

    def select(self, model: Model, cuts: list[Row], max_selected: int) -> dict[str, Any] | None:
        """Answer as a cut selector at the root, or return None to leave the round to SCIP."""
        if self._shape is None or self._rounds_decided >= self._rounds:
            return None
        self.most_candidates = max(self.most_candidates, len(cuts))
        has_choice = len(cuts) > 1 and max_selected > 0
        if not self._rounds_left:
            if not has_choice or self._plan.stop:
                return None
            self._ask_for_plan(model, Asked.PLAN, len(cuts))
        self._rounds_left = max(self._rounds_left - 1, 0)
        self._rounds_decided += 1
        self.last_decided_round = len(self.bounds) - 1
        if not has_choice or self._plan.ranker == Ranker.SCIP:
            return None
        order = self._order(model, cuts, max_selected)
        kept = set(order)
        ordered = [cuts[i] for i in order] + [cut for i, cut in enumerate(cuts) if i not in kept]
        return {"cuts": ordered, "nselectedcuts": len(order), "result": SCIP_RESULT.SUCCESS}

    def _ask_for_plan(self, model: Model, asked: Asked, candidates: int) -> None:
        rounds, stop, ranker, share = self._decider(self._question(model, asked, candidates))[
            "plan"
        ]
        self._plan = Schedule(int(rounds), bool(stop), Ranker(int(ranker)), share)
        self.has_intervened |= self._plan.stop or self._plan.ranker != Ranker.SCIP
        self._rounds_left = min(self._plan.rounds, self._rounds - self._rounds_decided)

    def _order(self, model: Model, cuts: list[Row], max_selected: int) -> list[int]:
        plan = self._plan
        if plan.ranker == Ranker.POINTER:
            return self._ask_pointer(model, cuts, max_selected)
        if plan.ranker == Ranker.EFFICACY:
            merit = np.fromiter(map(model.getCutEfficacy, cuts), float, len(cuts))
        elif plan.ranker == Ranker.VIOLATION:
            merit = features.normalised_violations(model, cuts)
        else:
            seed = model.getParam("randomization/randomseedshift")
            merit = np.random.default_rng([seed, self._rounds_decided]).random(len(cuts))
        kept = cuts_to_keep(plan.share, len(cuts), max_selected)
        return (-merit).argsort(kind="stable")[:kept].tolist()

    def _ask_pointer(self, model: Model, cuts: list[Row], max_selected: int) -> list[int]:
        shown = list(range(len(cuts)))
        if len(cuts) > MOST_CANDIDATES:
            shown.sort(key=lambda i: -model.getCutEfficacy(cuts[i]))
            shown = sorted(shown[:MOST_CANDIDATES])
        if self._objective is None or self._objective[0] != model.getNRuns():
            self._objective = model.getNRuns(), features.objective_statistics(model)
        described = features.cut_features(model, [cuts[i] for i in shown], self._objective[1])
        question = self._question(model, Asked.PICK, len(cuts))
        limits = {"share": np.array(self._plan.share), "room": np.array(max_selected)}
        order = self._decider(question | limits | {"cuts": described})["order"]
        # A repeated row would corrupt SCIP's memory.
        if len(order) > max_selected or len(set(order) & set(range(len(shown)))) != len(order):
            raise ValueError(
                f"expected at most {max_selected} distinct indices below {len(shown)}: {order}"
            )
        return [shown[i] for i in order]

    def _question(self, model: Model, asked: Asked, candidates: int) -> Question:
        assert self._shape is not None
        progress = features.progress_features(model, self.bounds, candidates)
        return {"question": np.array(asked), "context": np.array(self._shape + progress, "f")}
