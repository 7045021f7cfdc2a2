"""HEM's two levels in torch (Wang et al., ICLR 2023): a planner above a pointer network."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from lit_rl.episodes import padded
from lit_rl.networks.normaliser import Normaliser
from lit_rl.networks.pointer import PointerNetwork
from lit_rl.policies.base import Level, Likelihood
from lit_rl.tasks.cutsel.runtime.component import Component
from lit_rl.tasks.cutsel.runtime.cuts.features import (
    CONTEXT_FEATURES,
    CUT_FEATURES,
    LEAST_CONTEXT_DEVIATION,
    LEAST_CUT_DEVIATION,
)
from lit_rl.tasks.cutsel.runtime.cuts.schedule import (
    ALL_ROUNDS,
    Asked,
    Ranker,
    Schedule,
    cuts_to_keep,
)
from lit_rl.tasks.cutsel.training.cuts.planners import CHOICES, SchedulePlanner, SharePlanner
from lit_rl.tasks.cutsel.training.network import Network

_PADDED_CELLS = 2_000_000  # B × K × N in one pass of the learner


class CutNetwork(Network):
    """Plans the root's rounds, and picks among candidate cuts."""

    extra_keys = "choice", "limit"  # the planner's draw, and how many cuts the pointer could pick

    def __init__(self, component: Component, options: Mapping[str, Any]) -> None:
        super().__init__(component, options)
        high_level, share, width = options["high_level"], options["share"], options["width"]
        self.share, self.beam = 1.0 if share is None else share, options["beam"]
        self.summary_sizes = {"root": len(CONTEXT_FEATURES) + len(CUT_FEATURES) + len(Asked)}
        self.context_normaliser = Normaliser(len(CONTEXT_FEATURES), LEAST_CONTEXT_DEVIATION)
        self.cut_normaliser = Normaliser(len(CUT_FEATURES), LEAST_CUT_DEVIATION)
        prior = torch.zeros(len(CUT_FEATURES))
        prior[CUT_FEATURES.index("efficacy")] = options["efficacy_prior"]
        end_token = high_level == "none" and share is None
        self.pointer = PointerNetwork(
            len(CUT_FEATURES),
            width,
            options["glimpses"],
            options["tanh_clip"],
            end_token,
            prior if prior.any() else None,
        )
        self.planner: SchedulePlanner | SharePlanner | None = None
        if high_level == "share":
            self.planner = SharePlanner(len(CUT_FEATURES), width)
        elif high_level != "none":
            self.planner = SchedulePlanner(len(CONTEXT_FEATURES), width)
            if high_level == "solver":
                self.planner.favour_scip()

    def act(self, step: TensorDict, explore: bool) -> dict[str, Tensor]:
        asked, context = int(step["question"]), step["context"]
        plan, choice, limit = Schedule(), context.new_zeros(CHOICES), 0
        order = context.new_zeros(0, dtype=torch.long)
        if asked == Asked.PICK:
            share, room = float(step["share"]), int(step["room"])
            order, limit, choice = self._pick(step["cuts"], share, room, explore)
        elif asked != Asked.NOTHING:
            plan, choice = self._plan(context, asked == Asked.START, explore)
        return {
            "plan": context.new_tensor(astuple(plan)),
            "order": order,
            "choice": choice,
            "limit": order.new_tensor(limit),
        }

    def levels(self) -> dict[Level, nn.Module]:
        if self.planner is None:
            return {"low": self.pointer}
        return {"high": self.planner, "low": self.pointer}

    def likelihood(self, batch: TensorDict, level: Level, wanted: Tensor) -> Likelihood:
        steps = batch["steps"]
        asked = steps["question"]
        if level == "high" and isinstance(self.planner, SchedulePlanner):
            at_start = asked == Asked.START
            acted = wanted & (at_start | (asked == Asked.PLAN))
            context = self.context_normaliser(steps["context"])
            log_prob, entropy = self.planner.score(context, at_start, steps["choice"])
            return Likelihood(log_prob * acted, entropy * acted, acted)
        acted = wanted & (asked == Asked.PICK)
        log_prob, entropy = torch.zeros_like(steps["reward"]), torch.zeros_like(steps["reward"])
        for chosen in _of_like_size(steps["count", "cuts"], steps["count", "order"], acted):
            cuts, counts = padded(batch, "cuts", chosen)
            cuts = self.cut_normaliser(_compress(cuts))
            if level == "high" and isinstance(self.planner, SharePlanner):
                scores = self.planner.score(cuts, counts, steps["choice"][chosen])
            else:
                order, lengths = padded(batch, "order", chosen)
                scores = self.pointer.score(cuts, counts, steps["limit"][chosen], order, lengths)
            log_prob[chosen], entropy[chosen] = (part.float() for part in scores)  # under autocast
        return Likelihood(log_prob, entropy, acted)

    def summary(self, batch: TensorDict) -> dict[str, Tensor]:
        steps = batch["steps"]
        cuts = self.cut_normaliser(_compress(batch["ragged", "cuts"]))
        counts = steps["count", "cuts"]
        sums = cuts.new_zeros(len(steps), len(CUT_FEATURES))
        sums.index_add_(0, torch.repeat_interleave(counts), cuts)
        asked = nn.functional.one_hot(steps["question"], len(Asked))
        context = self.context_normaliser(steps["context"])
        return {"root": torch.cat([context, sums / counts.clamp(min=1)[:, None], asked], 1)}

    def observe(self, batch: TensorDict) -> None:
        steps = batch["steps"]
        has_context = steps["trains"] & (steps["question"] != Asked.NOTHING)
        self.context_normaliser.update(steps["context"][has_context])
        rows = steps["trains"].repeat_interleave(steps["count", "cuts"])
        self.cut_normaliser.update(_compress(batch["ragged", "cuts"][rows]))

    def _plan(self, context: Tensor, at_start: bool, explore: bool) -> tuple[Schedule, Tensor]:
        """Return the plan for a context [F], and the high level's choice [CHOICES]."""
        if isinstance(self.planner, SchedulePlanner):
            return self.planner.choose(self.context_normaliser(context), at_start, explore)
        return Schedule(ALL_ROUNDS, False, Ranker.POINTER, self.share), context.new_zeros(CHOICES)

    def _pick(
        self, cuts: Tensor, share: float, max_selected: int, explore: bool
    ) -> tuple[Tensor, int, Tensor]:
        """Return the picks [K] among cuts [N, F], their limit, and the high level's choice."""
        cuts, choice = self.cut_normaliser(_compress(cuts)), cuts.new_zeros(CHOICES)
        if isinstance(self.planner, SharePlanner):
            share, choice = self.planner.choose(cuts, explore)
        limit = cuts_to_keep(share, len(cuts), max_selected)
        counts, limits = torch.tensor([[len(cuts)], [limit]], device=cuts.device)
        order, lengths = self.pointer.decode(
            cuts[None],
            counts,
            limits,
            "sample" if explore else "beam" if self.beam > 1 else "greedy",
            self.beam,
        )
        return order[0, : int(lengths)], limit, choice


def _compress(cuts: Tensor) -> Tensor:
    # Coefficients span many orders of magnitude; one outlier would flatten all other values.
    return cuts.sign() * cuts.abs().log1p()


def _of_like_size(items: Tensor, picks: Tensor, wanted: Tensor) -> Iterator[Tensor]:
    """Split the wanted steps [S] into groups that need little padding and bounded memory."""
    octave = items.clamp(min=1).log2().ceil()
    for size in octave[wanted].unique():
        group = (wanted & (octave == size)).nonzero()[:, 0]
        cells = int(items[group].max() * (picks[group].max() + 1))
        yield from group.split(max(1, _PADDED_CELLS // cells))
