"""Several independent choices from one set of features, learned on top of a fixed prior."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_rl.networks.mlp import mlp
from lit_rl.networks.normaliser import Normaliser
from lit_rl.tasks.cutsel.policy.terms import (
    LEAST_CONTEXT_DEVIATION,
    LEAST_PRIOR_LOG_PROB,
    OFFSET_GAIN,
)

PRIOR_WIDTH = 32  # that of the shipped policy. Checkpoints hold the prior, so it cannot change


class Heads(nn.Module):
    """One categorical head for each group. G groups, W the most choices of any.

    What is learned starts at zero, so the likeliest choices are at first the prior's.

    Args:
        features: Numbers in the input.
        hidden: The width of the learned network.
        odds: Each group's prior odds of its choices, until `adopt` replaces them.
    """

    closed: Tensor

    def __init__(self, features: int, hidden: int, odds: Sequence[Sequence[float]]) -> None:
        super().__init__()
        widest = max(map(len, odds), default=1)
        padded = torch.tensor([[*head, *[0] * (widest - len(head))] for head in odds])
        padded = padded.reshape(len(odds), widest).float()  # [G, W]
        self.register_buffer("closed", torch.where(padded > 0, 0.0, -1e9))
        self.normaliser = Normaliser(features, LEAST_CONTEXT_DEVIATION)
        self.network = mlp(features, hidden, padded.numel())
        self.offset = nn.Parameter(torch.zeros_like(padded))
        self.prior_normaliser = Normaliser(features, LEAST_CONTEXT_DEVIATION)
        self.prior = mlp(features, PRIOR_WIDTH, padded.numel()).requires_grad_(False)
        self._output(self.prior)[1].copy_(torch.where(padded > 0, padded, 1.0).log())

    def forward(self, features: Tensor) -> Tensor:  # [..., F] -> [..., G, W]
        """Return the logits."""
        shape = features.shape[:-1] + self.closed.shape
        prior = self.prior(self.prior_normaliser(features)).reshape(shape) + self.closed
        learned = self.network(self.normaliser(features)).reshape(shape)
        floored = prior.log_softmax(-1).clamp(min=LEAST_PRIOR_LOG_PROB)
        return floored + OFFSET_GAIN * self.offset + learned + self.closed

    @torch.no_grad()
    def adopt(self, trained: "Heads", places: dict[tuple[int, int], tuple[int, int]]) -> None:
        """Take as the prior what other heads learned on top of plain odds.

        Args:
            trained: Those heads.
            places: For each of our choices that they have too, its group and place in both.
        """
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
    def take_over(self, trained: "Heads", places: dict[tuple[int, int], tuple[int, int]]) -> None:
        """Become other heads in the choices that both have. `places` is as for `adopt`."""
        for name in ("normaliser", "prior_normaliser", "network.0", "prior.0"):
            self.get_submodule(name).load_state_dict(trained.get_submodule(name).state_dict())
        self._output(self.prior)[0].zero_()  # they were for the hidden layer just replaced
        for own, theirs in zip(self._by_choice(), trained._by_choice(), strict=True):
            for place, source in places.items():
                own[place] = theirs[source]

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
