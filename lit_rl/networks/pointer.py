"""A pointer network that picks an ordered subset from each padded set (arXiv:1611.09940).

B sets, N items, K picks, W beams, H hidden units. Attention is a scaled dot product, so that
scoring a whole sequence needs [B, K, N] numbers where additive attention needs [B, K, N, H].
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Decoding = Literal["sample", "greedy", "beam"]
# Finite, so that a set with nothing left to pick gives no NaN in values or gradients.
_FORBIDDEN = -1e9


class _Memory(NamedTuple):
    inputs: Tensor  # [B, N, H] what the decoder reads after picking an item
    keys: Tensor  # [B, H, N + 1] the last column is the end token
    glimpse_keys: Tensor  # [B, H, N + 1]
    values: Tensor  # [B, N + 1, H]
    prior: Tensor  # [B, 1, N + 1] added to the clipped logits
    closed: Tensor  # [B, 1, N + 1] 0 where an item can be picked, very negative elsewhere
    summary: Tensor  # [B, H] the encoder's state after the last item


class PointerNetwork(nn.Module):
    """An LSTM encoder and decoder, with glimpses and tanh clipping.

    Args:
        features: Numbers for each item.
        hidden: The width of the LSTMs and the attention.
        glimpses: Attention passes that refine the query before it points.
        clip: Logits lie within plus or minus this, before the prior.
        end_token: Whether the network may stop before its limit.
        prior: The starting weights [features] of a linear term in each item's logit.
    """

    def __init__(
        self,
        features: int,
        hidden: int,
        glimpses: int,
        clip: float,
        end_token: bool,
        prior: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.glimpses, self.clip, self.end_token = glimpses, clip, end_token
        self.embed = nn.Linear(features, hidden)
        self.encoder = nn.LSTM(hidden, hidden, batch_first=True)
        self.decoder = nn.LSTM(hidden, hidden, batch_first=True)
        self.project = nn.Linear(hidden, 3 * hidden, bias=False)
        self.start = nn.Parameter(torch.randn(hidden) / hidden**0.5)
        self.end = nn.Parameter(torch.randn(hidden) / hidden**0.5)
        self.prior = None if prior is None else nn.Parameter(prior.clone())

    def score(
        self,
        items: Tensor,  # [B, N, F]
        counts: Tensor,  # [B] items in each set, at least 1
        limits: Tensor,  # [B] the most picks allowed
        order: Tensor,  # [B, K] the picks, padded with any valid index
        lengths: Tensor,  # [B] picks made; fewer than the limit means the end token followed
    ) -> tuple[Tensor, Tensor]:  # [B], [B]
        """Return each sequence's log-probability, and the mean entropy of its picks."""
        memory = self._encode(items, counts)
        end, hidden = items.shape[1], self.start.numel()
        position = torch.arange(order.shape[1] + 1, device=items.device)  # [K + 1]
        targets = F.pad(order, (0, 1)).masked_fill(position >= lengths[:, None], end)
        picked = memory.inputs.gather(1, order[..., None].expand(-1, -1, hidden))
        inputs = torch.cat([self.start.expand(len(items), 1, -1), picked], 1)  # [B, K + 1, H]
        state = memory.summary[None].contiguous()
        queries, _ = self.decoder(inputs, (state, torch.zeros_like(state)))
        chosen = items.new_zeros(*targets.shape, end + 1).scatter(2, targets[..., None], 1.0)
        closed = memory.closed + _FORBIDDEN * (chosen.cumsum(1) - chosen)  # [B, K + 1, N + 1]
        log_probs = self._logits(memory, queries, closed).log_softmax(-1)
        decided = position < torch.minimum(lengths + 1, limits)[:, None]  # [B, K + 1]
        taken = log_probs.gather(2, targets[..., None])[..., 0]
        entropy = -(log_probs.exp() * log_probs).sum(-1)
        mean_entropy = (entropy * decided).sum(1) / decided.sum(1).clamp(min=1)
        return taken.masked_fill(~decided, 0).sum(1), mean_entropy

    @torch.no_grad()
    def decode(
        self,
        items: Tensor,  # [B, N, F]
        counts: Tensor,  # [B] items in each set, at least 1
        limits: Tensor,  # [B] the most picks allowed, at most `counts`
        decoding: Decoding,
        beams: int = 1,
    ) -> tuple[Tensor, Tensor]:  # [B, K] padded with 0, [B]
        """Return the picks of each set, and how many there are."""
        memory = self._encode(items, counts)
        end = items.shape[1]
        if decoding == "beam":
            picks = self._search(memory, limits, beams)
        else:
            picks = self._walk(memory, int(limits.max()), sample=decoding == "sample")
        position = torch.arange(picks.shape[1], device=items.device)
        kept = ((picks == end).cumsum(1) == 0) & (position < limits[:, None])
        return picks * kept, kept.sum(1)

    def _walk(self, memory: _Memory, steps: int, sample: bool) -> Tensor:  # [B, K]
        # Sets that have finished go on picking, which is cheaper than masking them at each step.
        inputs = F.pad(memory.inputs, (0, 0, 0, 1))
        end, rows = inputs.shape[1] - 1, torch.arange(len(inputs), device=inputs.device)
        state = memory.summary, torch.zeros_like(memory.summary)
        previous, closed = self.start.expand(len(rows), -1), memory.closed.clone()
        picks = rows.new_full((len(rows), steps), end)
        ended = torch.zeros_like(rows, dtype=torch.bool)
        weights = self.decoder.all_weights[0]
        for step in range(steps):
            # The same weights as `decoder`, whose own call costs several times more for one step.
            state = torch.lstm_cell(previous, state, *weights)
            logits = self._logits(memory, state[0][:, None], closed)[:, 0]
            if sample:
                logits -= torch.empty_like(logits).exponential_().log()  # the Gumbel-max trick
            picks[:, step] = pick = logits.argmax(-1)
            if self.end_token and ended.logical_or_(pick == end).all():
                break
            closed.scatter_(2, pick[:, None, None], _FORBIDDEN)
            previous = inputs[rows, pick]
        return picks

    def _search(self, memory: _Memory, limits: Tensor, beams: int) -> Tensor:  # [B, K]
        inputs = F.pad(memory.inputs, (0, 0, 0, 1))
        sets, options, hidden = inputs.shape
        rows = torch.arange(sets, device=inputs.device)[:, None]
        previous = self.start.expand(sets, beams, -1)
        state = memory.summary[:, None].expand(-1, beams, -1), torch.zeros_like(previous)
        closed = memory.closed.expand(-1, beams, -1)
        totals = inputs.new_full((sets, beams), -torch.inf)
        totals[:, 0] = 0  # the other beams would be copies of the first
        only_end = F.pad(inputs.new_full((options - 1,), -torch.inf), (0, 1))
        picks = rows.new_zeros(sets, beams, 0)
        for step in range(int(limits.max())):
            flat = [part.reshape(-1, hidden) for part in (previous, *state)]
            query, cell = torch.lstm_cell(flat[0], flat[1:], *self.decoder.all_weights[0])
            query, cell = query.view(sets, beams, -1), cell.view(sets, beams, -1)
            log_probs = self._logits(memory, query, closed).log_softmax(-1)  # [B, W, N + 1]
            finished = (picks == options - 1).any(-1) | (step >= limits)[:, None]
            log_probs = torch.where(finished[..., None], only_end, log_probs)
            totals, best = (totals[..., None] + log_probs).flatten(1).topk(beams)
            parent, pick = best // options, best % options  # [B, W]
            picks = torch.cat([picks[rows, parent], pick[..., None]], -1)
            closed = closed[rows, parent].scatter(2, pick[..., None], _FORBIDDEN)
            state, previous = (query[rows, parent], cell[rows, parent]), inputs[rows, pick]
        return picks[:, 0]

    def _encode(self, items: Tensor, counts: Tensor) -> _Memory:
        sets, size, _ = items.shape
        inputs = self.embed(items)
        # The LSTM runs one way, so padding at the end cannot reach a real item.
        encoded, _ = self.encoder(inputs)
        summary = encoded[torch.arange(sets, device=items.device), counts - 1]
        options = torch.cat([encoded + inputs, self.end.expand(sets, 1, -1)], 1)
        keys, glimpse_keys, values = self.project(options).chunk(3, -1)
        scale = self.start.numel() ** -0.5
        is_open = torch.arange(size + 1, device=items.device) < counts[:, None]
        is_open[:, -1] = self.end_token
        prior = items.new_zeros(sets, size) if self.prior is None else items @ self.prior
        return _Memory(
            inputs,
            keys=(keys * scale).mT.contiguous(),
            glimpse_keys=(glimpse_keys * scale).mT.contiguous(),
            values=values.contiguous(),
            prior=F.pad(prior, (0, 1))[:, None],
            closed=(_FORBIDDEN * ~is_open)[:, None].to(items.dtype),
            summary=summary,
        )

    def _logits(
        self,
        memory: _Memory,
        queries: Tensor,  # [B, Q, H]
        closed: Tensor,  # [B, Q, N + 1]
    ) -> Tensor:  # [B, Q, N + 1]
        for _ in range(self.glimpses):
            attention = torch.baddbmm(closed, queries, memory.glimpse_keys).softmax(-1)
            queries = torch.baddbmm(queries, attention, memory.values)
        scores = torch.bmm(queries, memory.keys).tanh()
        return torch.add(closed + memory.prior, scores, alpha=self.clip)
