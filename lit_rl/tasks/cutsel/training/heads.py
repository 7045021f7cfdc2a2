"""Several independent choices from one set of features, learned on top of a fixed prior."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from lit_rl.networks.mlp import mlp
from lit_rl.networks.normaliser import Normaliser
from lit_rl.policies.base import Level, Likelihood
from lit_rl.tasks.cutsel.runtime.chooser import (
    LEAST_DEVIATION,
    LEAST_PRIOR_LOG_PROB,
    OFFSET_GAIN,
    PRIOR_WIDTH,
    Chooser,
)
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE
from lit_rl.tasks.cutsel.runtime.layers import FORBIDDEN
from lit_rl.tasks.cutsel.runtime.problem import KIND_TOLERANCE, MOST_KINDS, PROBLEM_FEATURES
from lit_rl.tasks.cutsel.training.network import Network

Place = tuple[int, int]  # of a head, and of a choice in it


class KnownModels(nn.Module):
    """The kinds of model that a network was trained on, by the P problem features that lead a row.

    One that was also trained on blanks (`task.blind_share`) gets a blank for any other kind. It
    then makes the choices that did best over all kinds, where it would otherwise extrapolate.
    """

    known: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("known", torch.full((MOST_KINDS, len(KIND_TOLERANCE)), 1e9))

    def forward(self, features: Tensor) -> Tensor:  # [..., F] -> [..., F]
        problem, rest = features.tensor_split([len(KIND_TOLERANCE)], -1)
        is_shown = (self._distance(problem) <= 1) | self.known.any(1).all()
        return torch.cat([problem * is_shown[..., None], rest], -1)

    def update(self, rows: Tensor) -> None:  # [B, F]
        """Remember those that are unlike any so far."""
        for problem in rows[:, : len(KIND_TOLERANCE)].unique(dim=0):
            if self._distance(problem) > 0.5:
                self.known.copy_(torch.cat([problem[None], self.known[:-1]]))

    def _distance(self, problem: Tensor) -> Tensor:  # [..., P] -> [...], in tolerances
        differences = (problem[..., None, :] - self.known).abs()  # [..., kinds, P]
        return (differences / problem.new_tensor(KIND_TOLERANCE)).amax(-1).amin(-1)


class Heads(Network):
    """The network of a `Chooser`: G categorical heads, W the most choices of any.

    What is learned starts at zero, so the likeliest choices are at first the prior's. That is the
    component's odds, until `adopt` replaces it.
    """

    closed: Tensor
    closed_if_blank: Tensor

    def __init__(self, component: Chooser, options: Mapping[str, Any]) -> None:
        super().__init__(component, options)
        self._key, hidden = component.key, options["width"]
        self._places = {
            (head, choice): (row, column)
            for row, (head, choices) in enumerate(component.heads.items())
            for column, choice in enumerate(choices)
        }
        own = len(component.features)
        self.summary_sizes = {"problem": len(PROBLEM_FEATURES), self._key("features"): own}
        features, padded = len(PROBLEM_FEATURES) + own, torch.tensor(component.odds)  # [G, W]
        self.register_buffer("closed", (padded == 0) * float(FORBIDDEN))
        self.register_buffer("closed_if_blank", torch.zeros_like(padded))
        for choice in self._places.keys() & set(component.risky):
            self.closed_if_blank[self._places[choice]] = float(FORBIDDEN)
        self.models, self.prior_models = KnownModels(), KnownModels()
        self.normaliser = Normaliser(features, LEAST_DEVIATION)
        self.network = mlp(features, hidden, padded.numel())
        self.offset = nn.Parameter(torch.zeros_like(padded))
        self.prior_normaliser = Normaliser(features, LEAST_DEVIATION)
        self.prior = mlp(features, PRIOR_WIDTH, padded.numel()).requires_grad_(False)
        self._output(self.prior)[1].copy_(torch.where(padded > 0, padded, 1.0).log())

    def forward(self, features: Tensor) -> Tensor:  # [..., F] -> [..., G, W]
        """Return the logits."""
        prior = self._logits(self.prior, self.prior_normaliser, self.prior_models(features))
        learned = self._logits(self.network, self.normaliser, self.models(features))
        floored = (prior + self.closed).log_softmax(-1).clamp(min=LEAST_PRIOR_LOG_PROB)
        return floored + OFFSET_GAIN * self.offset + learned + self.closed

    def act(self, step: TensorDict, explore: bool) -> dict[str, Tensor]:
        choices = torch.zeros(len(self.closed), dtype=torch.long, device=self.closed.device)
        if step[self._key("asks")]:
            choices = choose(self(self._inputs(step)) + step[self._key("bias")], explore)
        return {self._key("choices"): choices}

    def levels(self) -> dict[Level, nn.Module]:
        return {"high": self}

    def likelihood(self, batch: TensorDict, level: Level, wanted: Tensor) -> Likelihood:
        steps = batch["steps"]
        acted = wanted & steps[self._key("asks")]
        logits = self(self._inputs(steps)) + steps[self._key("bias")]  # [S, G, W]
        return Likelihood(*rate(logits, steps[self._key("choices")], acted[:, None]), acted)

    def summary(self, batch: TensorDict) -> dict[str, Tensor]:
        return {key: batch["steps", key] for key in self.summary_sizes}

    def observe(self, batch: TensorDict) -> None:
        steps = batch["steps"]
        rows = self._inputs(steps)[steps["trains"] & steps[self._key("asks")]]  # [B, F]
        self.models.update(rows)
        self.normaliser.update(rows)

    @torch.no_grad()
    def adopt(self, trained: Self) -> None:
        """Take as the prior what other heads learned on top of plain odds, choice by choice."""
        places = self._shared_places(trained)
        self.prior_models.load_state_dict(trained.models.state_dict())
        self.prior_normaliser.load_state_dict(trained.normaliser.state_dict())
        self.prior[0].load_state_dict(trained.network[0].state_dict())
        odds = trained._output(trained.prior)[1] + trained.closed
        weights, biases = trained._output(trained.network)
        floored = odds.log_softmax(-1).clamp(min=LEAST_PRIOR_LOG_PROB)
        biases = biases + floored + OFFSET_GAIN * trained.offset
        own_weights, own_biases = self._output(self.prior)
        for group in {group for group, _ in places}:
            own_biases[group] = -1e4  # a choice that they never saw starts at the floor
        for own, theirs in places.items():
            own_biases[own], own_weights[own] = biases[theirs], weights[theirs]

    @torch.no_grad()
    def favour_stock(self, heads: list[str]) -> None:
        """Make the prior of these heads choose `stock`, with the others at the floor."""
        rows = [self._places[head, STOCK_CHOICE][0] for head in heads]
        weights, biases = self._output(self.prior)
        weights[rows], biases[rows, 0], biases[rows, 1:] = 0, 0, -1e4

    @torch.no_grad()
    def take_over(self, trained: Self) -> None:
        """Become other heads in the choices that both have."""
        inputs = "models", "normaliser", "network.0", "prior_models", "prior_normaliser", "prior.0"
        for name in inputs:
            self.get_submodule(name).load_state_dict(trained.get_submodule(name).state_dict())
        self._output(self.prior)[0].zero_()  # they were for the hidden layer just replaced
        for own, theirs in zip(self._by_choice(), trained._by_choice(), strict=True):
            for place, source in self._shared_places(trained).items():
                own[place] = theirs[source]

    def _shared_places(self, other: "Heads") -> dict[Place, Place]:
        """Find our choices in another's table, by name."""
        names = self._places.keys() & other._places.keys()
        return {self._places[name]: other._places[name] for name in names}

    def _inputs(self, steps: TensorDict) -> Tensor:  # [..., F]
        return torch.cat([steps["problem"], steps[self._key("features")]], -1)

    def _logits(self, network: nn.Module, normaliser: Normaliser, shown: Tensor) -> Tensor:
        logits = network(normaliser(shown)).reshape(shown.shape[:-1] + self.closed.shape)
        is_blank = ~shown[..., : len(KIND_TOLERANCE)].any(-1)
        return logits + is_blank[..., None, None] * self.closed_if_blank

    def _by_choice(self) -> list[Tensor]:  # each [G, W, ...]
        return [self.offset, *self._output(self.network), *self._output(self.prior)]

    def _output(self, network: nn.Module) -> tuple[Tensor, Tensor]:  # [G, W, H], [G, W]
        """Return views of the last layer's weights and biases."""
        weight, bias = network.get_parameter("2.weight"), network.get_parameter("2.bias")
        return weight.view(*self.closed.shape, weight.shape[1]), bias.view_as(self.closed)


def choose(logits: Tensor, explore: bool) -> Tensor:  # [G, W] -> [G]
    """Sample each head, or take its likeliest choice."""
    return torch.multinomial(logits.softmax(-1), 1)[:, 0] if explore else logits.argmax(-1)


def rate(
    logits: Tensor,  # [B, G, W]
    choices: Tensor,  # [B, G] int64
    mattered: Tensor,  # [B, G] bool
) -> tuple[Tensor, Tensor]:  # [B], [B]
    """Return the log-probability and entropy of the heads whose choice had an effect."""
    log_probs = logits.log_softmax(-1)
    taken = log_probs.gather(2, choices[..., None])[..., 0]
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    return (taken * mattered).sum(1), (entropy * mattered).sum(1)
