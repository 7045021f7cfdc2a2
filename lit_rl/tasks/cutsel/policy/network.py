"""The policy in torch: HEM (Wang et al., ICLR 2023), with schedules and settings above it."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any, Literal

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor, nn

from lit_rl.episodes import padded
from lit_rl.errors import require, require_positive
from lit_rl.networks.normaliser import Normaliser
from lit_rl.networks.pointer import PointerNetwork
from lit_rl.policies.base import Level, Likelihood, StochasticPolicy
from lit_rl.tasks.cutsel.policy.arrays import beneath
from lit_rl.tasks.cutsel.policy.planners import CHOICES, SchedulePlanner, SharePlanner
from lit_rl.tasks.cutsel.policy.terms import (
    ALL_ROUNDS,
    CONTEXT_FEATURES,
    CUT_FEATURES,
    LEAST_CONTEXT_DEVIATION,
    LEAST_CUT_DEVIATION,
    PROBLEM_FEATURES,
    TREE_FEATURES,
    Question,
    Ranker,
    Schedule,
    cuts_to_keep,
    table_of,
)
from lit_rl.tasks.cutsel.policy.tuner import Tuner
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export

_CUT_QUESTIONS = Question.PICK + 1
_PADDED_CELLS = 2_000_000  # B × K × N in one pass of the learner


class CutPolicy(StochasticPolicy):
    """Decides SCIP's settings, how it separates at the root, and which candidate cuts it keeps.

    Args:
        high_level: `schedule` may switch separation off, leave rounds to SCIP, keep a share, or
            stop. `solver` does that beneath a choice of settings, which it may escalate. `share` is
            the paper's: a share for each round. `none` leaves the pointer alone.
        share: With no high level, the share of cuts to keep; null lets an end token decide.
        width: The width of the networks.
        glimpses: The pointer's attention passes before it points.
        tanh_clip: The bound on the pointer's logits.
        efficacy_prior: How strongly the untrained pointer follows efficacy; 0 is the paper's.
        beam: The beam width when deployed; 1 is greedy. Training always samples.
        spaces: `task.spaces()`, which `solver` needs: the table of settings. `fit` fills it in.
        pretrained: Whether `solver` starts from the shipped policy.
    """

    def __init__(
        self,
        high_level: Literal["solver", "schedule", "share", "none"] = "schedule",
        *,
        share: float | None = 0.2,
        width: int = 32,
        glimpses: int = 1,
        tanh_clip: float = 5.0,
        efficacy_prior: float = 4.0,
        beam: int = 1,
        spaces: dict[str, Any] | None = None,
        pretrained: bool = True,
    ) -> None:
        tunes = high_level == "solver"
        require(spaces or not tunes, "CutPolicy('solver') needs spaces=task.spaces()")
        super().__init__(
            high_level=high_level,
            share=share,
            width=width,
            glimpses=glimpses,
            tanh_clip=tanh_clip,
            efficacy_prior=efficacy_prior,
            beam=beam,
            **({"spaces": spaces, "pretrained": pretrained} if tunes else {}),
        )
        require_positive("model.policy", share=share, width=width, tanh_clip=tanh_clip, beam=beam)
        require(share is None or share <= 1, f"model.policy.share must be at most 1, not {share}")
        self.in_keys = ["question", "context", "cuts", "room", "share"]
        self.out_keys = ["plan", "order", "choice", "limit"]
        self.share, self.beam = 1.0 if share is None else share, beam
        self.summary_size = len(CONTEXT_FEATURES) + len(CUT_FEATURES) + _CUT_QUESTIONS
        self.context_normaliser = Normaliser(len(CONTEXT_FEATURES), LEAST_CONTEXT_DEVIATION)
        self.cut_normaliser = Normaliser(len(CUT_FEATURES), LEAST_CUT_DEVIATION)
        prior = torch.zeros(len(CUT_FEATURES))
        prior[CUT_FEATURES.index("efficacy")] = efficacy_prior
        end_token = high_level == "none" and share is None
        self.pointer = PointerNetwork(
            len(CUT_FEATURES),
            width,
            glimpses,
            tanh_clip,
            end_token,
            prior if prior.any() else None,
        )
        self.planner: SchedulePlanner | SharePlanner | None = None
        if high_level in ("solver", "schedule"):
            self.planner = SchedulePlanner(len(CONTEXT_FEATURES), width)
        elif high_level == "share":
            self.planner = SharePlanner(len(CUT_FEATURES), width)
        self.table = table_of(self.init_args)
        self.tuner = None if self.table is None else Tuner(self.table, width)
        if tunes:
            self._prepare_to_tune(pretrained)

    def _prepare_to_tune(self, pretrained: bool) -> None:
        assert self.tuner is not None and isinstance(self.planner, SchedulePlanner)
        self.in_keys += ["problem", "tree"]
        self.out_keys += ["choices", "moves"]
        self.summary_size += len(PROBLEM_FEATURES) + len(TREE_FEATURES)
        self.planner.favour_scip()
        self.is_pretrained = pretrained
        if pretrained:
            export, arrays = read_export(SHIPPED)
            shipped = CutPolicy(**export.init_args)
            shipped.load_state_dict({name: torch.from_numpy(a) for name, a in arrays.items()})
            assert shipped.tuner is not None
            self.tuner.adopt(shipped.tuner)

    def start_from(self, init_args: dict[str, Any], weights: dict[str, Tensor]) -> None:
        """The tables may differ, and either policy may decide cuts alone."""
        state = {n: t for n, t in weights.items() if not n.startswith("tuner.")}
        if self.tuner is not None:
            if (table := table_of(init_args)) is not None:
                trained = Tuner(table, init_args["width"])
                trained.load_state_dict(beneath(weights, "tuner"))
                self.tuner.take_over(trained)
            state |= self.tuner.state_dict(prefix="tuner.")
        self.load_state_dict(state)

    @torch.no_grad()
    def forward(self, step: TensorDict) -> TensorDict:
        """Answer the solver's question."""
        explore = interaction_type() == InteractionType.RANDOM
        question, context = int(step["question"]), step["context"]
        plan, choice, limit = Schedule(), context.new_zeros(CHOICES), 0
        order = context.new_zeros(0, dtype=torch.long)
        if question == Question.PICK:
            order, limit, choice = self.pick(
                step["cuts"], float(step["share"]), int(step["room"]), explore
            )
        elif question in (Question.START, Question.PLAN):
            plan, choice = self.plan(context, question == Question.START, explore)
        if self.tuner is not None:
            step["choices"], step["moves"] = self.tuner.act(step, explore)
        step["plan"], step["limit"] = context.new_tensor(astuple(plan)), order.new_tensor(limit)
        step["order"], step["choice"] = order, choice
        return step

    def plan(self, context: Tensor, at_start: bool, explore: bool) -> tuple[Schedule, Tensor]:
        """Return the plan for a context [F], and the high level's choice [CHOICES]."""
        if isinstance(self.planner, SchedulePlanner):
            return self.planner.choose(self.context_normaliser(context), at_start, explore)
        return Schedule(ALL_ROUNDS, False, Ranker.POINTER, self.share), context.new_zeros(CHOICES)

    def pick(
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

    def levels(self) -> dict[Level, nn.Module]:
        if self.planner is None:
            return {"low": self.pointer}
        if self.tuner is None:
            return {"high": self.planner, "low": self.pointer}
        return {"high": nn.ModuleList([self.planner, self.tuner]), "low": self.pointer}

    def likelihood(self, batch: TensorDict, level: Level, wanted: Tensor) -> Likelihood:
        steps = batch["steps"]
        question = steps["question"]
        if level == "high" and isinstance(self.planner, SchedulePlanner):
            at_start = question == Question.START
            acted = wanted & (at_start | (question == Question.PLAN))
            context = self.context_normaliser(steps["context"])
            log_prob, entropy = self.planner.score(context, at_start, steps["choice"])
            if self.tuner is None:
                return Likelihood(log_prob * acted, entropy * acted, acted)
            above = self.tuner.likelihood(steps, wanted)
            log_prob, entropy = above.log_prob + log_prob * acted, above.entropy + entropy * acted
            return Likelihood(log_prob, entropy, above.acted | acted)
        acted = wanted & (question == Question.PICK)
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

    def hint(self, batch: TensorDict, level: Level, wanted: Tensor) -> Tensor:
        if level == "high" and self.tuner is not None:
            return self.tuner.hint(batch["steps"], wanted)
        return super().hint(batch, level, wanted)

    def summarise(self, batch: TensorDict) -> Tensor:
        steps = batch["steps"]
        cuts = self.cut_normaliser(_compress(batch["ragged", "cuts"]))
        counts = steps["count", "cuts"]
        sums = cuts.new_zeros(len(steps), len(CUT_FEATURES))
        sums.index_add_(0, torch.repeat_interleave(counts), cuts)
        question = nn.functional.one_hot(steps["question"], len(Question))[:, :_CUT_QUESTIONS]
        context = self.context_normaliser(steps["context"])
        parts = [context, sums / counts.clamp(min=1)[:, None], question]
        if self.tuner is not None:
            parts += [steps["problem"], steps["tree"]]
        return torch.cat(parts, 1)

    def observe(self, batch: TensorDict) -> None:
        steps = batch["steps"]
        has_context = steps["trains"] & (steps["question"] < _CUT_QUESTIONS)
        self.context_normaliser.update(steps["context"][has_context])
        if self.tuner is not None:
            self.tuner.observe(steps[steps["trains"]])
        rows = steps["trains"].repeat_interleave(steps["count", "cuts"])
        self.cut_normaliser.update(_compress(batch["ragged", "cuts"][rows]))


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
