"""Choosing by value among legal actions. Shapes: B batch, A actions."""

import torch
from torch import Tensor


def best_legal(values: Tensor, legal: Tensor | None) -> Tensor:  # [B, A], [B, A] bool -> [B]
    """Return the best legal action of each row, or 0 where none is legal."""
    return (values if legal is None else values.masked_fill(~legal, -torch.inf)).argmax(-1)


def epsilon_greedy(
    values: Tensor,  # [B, A]
    legal: Tensor | None,  # [B, A] bool
    epsilon: Tensor,  # [B]
) -> Tensor:  # [B]
    """Take a uniform legal action with each row's own chance, and otherwise the best."""
    explores = torch.rand_like(epsilon) < epsilon
    return best_legal(torch.where(explores[:, None], torch.rand_like(values), values), legal)


def epsilon_ranked(
    values: Tensor,  # [B, A]
    legal: Tensor,  # [B, A] bool
    epsilon: Tensor,  # [B]
) -> Tensor:  # [B]
    """Like `epsilon_greedy`, but explore the r-th best action with a chance in proportion to 1/r.

    For problems with many actions, most of them too bad to be worth a try.
    """
    rank = values.masked_fill(~legal, -torch.inf).argsort(-1, descending=True).argsort(-1) + 1
    drawn = torch.empty_like(values).exponential_() * rank  # the least of these is such a draw
    explores = torch.rand_like(epsilon) < epsilon
    return best_legal(torch.where(explores[:, None], -drawn, values), legal)
