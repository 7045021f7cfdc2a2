"""The high levels of a cut policy: a schedule of rounds, or the paper's share for each round."""

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional as F

from lit_rl.networks.mlp import mlp
from lit_rl.tasks.cutsel.policy.terms import ALL_ROUNDS, Plan, Ranker

_RANKERS = (Ranker.SCIP, Ranker.EFFICACY, Ranker.POINTER)
_SHARES = (0.02, 0.05, 0.1, 0.2, 0.5)
_ROUNDS = (1, 2, 3, 5, 8, 15, 30, ALL_ROUNDS)
# The heads, in order: separation off?, ranker, share, rounds, and stop afterwards?
# Starting odds favour what is cheap to try: SCIP's own ranking, and short plans that end in a stop.
_ODDS = ((3, 1), (3, 2, 1), (1, 1, 1, 1, 1), (2, 2, 2, 2, 2, 2, 1, 1), (1, 3))
_WIDEST = max(map(len, _ODDS))
CHOICES = len(_ODDS)


class SchedulePlanner(nn.Module):
    """Chooses a `Plan` from cheap figures. Each part has its own head, so each is learned from
    every episode, where one head over all combinations would see each of them rarely."""

    starting_logits: Tensor

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        # Apart, so that the early and strong signal of the off switch cannot saturate the rest.
        self.switch = mlp(features, hidden, _WIDEST)
        self.schedule = mlp(features, hidden, (CHOICES - 1) * _WIDEST)
        odds = torch.tensor([[*head, *[0] * (_WIDEST - len(head))] for head in _ODDS])
        self.register_buffer("starting_logits", odds.log().clamp(min=-1e9), persistent=False)

    def choose(self, context: Tensor, at_start: bool, explore: bool) -> tuple[Plan, Tensor]:
        """Return a plan for one context [F], and the heads' choices [CHOICES] behind it."""
        logits = self._logits(context)
        choice = torch.multinomial(logits.softmax(-1), 1)[:, 0] if explore else logits.argmax(-1)
        off, ranker, share, rounds, stop = choice.tolist()
        if at_start:
            return Plan(stop=bool(off)), choice.float()
        return Plan(_ROUNDS[rounds], bool(stop), _RANKERS[ranker], _SHARES[share]), choice.float()

    def score(
        self,
        context: Tensor,  # [B, F]
        at_start: Tensor,  # [B] bool
        choice: Tensor,  # [B, CHOICES]
    ) -> tuple[Tensor, Tensor]:  # [B], [B]
        """Return the log-probability and entropy of the heads whose choice had an effect."""
        log_probs, choice = self._logits(context).log_softmax(-1), choice.long()
        later = ~at_start
        own_ranking = later & (choice[:, 1] != _RANKERS.index(Ranker.SCIP))
        mattered = torch.stack([at_start, later, own_ranking, later, later], 1)
        taken = log_probs.gather(2, choice[..., None])[..., 0]
        entropy = -(log_probs.exp() * log_probs).sum(-1)
        return (taken * mattered).sum(1), (entropy * mattered).sum(1)

    def _logits(self, context: Tensor) -> Tensor:  # [..., CHOICES, widest]
        outputs = torch.cat([self.switch(context), self.schedule(context)], -1)
        return outputs.unflatten(-1, (CHOICES, _WIDEST)) + self.starting_logits


class SharePlanner(nn.Module):
    """HEM's high level: an LSTM reads the candidates, and a squashed Gaussian gives the share."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(features, hidden, batch_first=True)
        self.head = mlp(hidden, hidden, 2)

    def choose(self, cuts: Tensor, explore: bool) -> tuple[float, Tensor]:
        """Return the share of one set of cuts [N, F], and the draw [CHOICES] behind it."""
        normal = self._normal(cuts[None], torch.tensor([len(cuts)], device=cuts.device))
        draw = normal.sample() if explore else normal.mean
        return float(0.5 + 0.5 * draw.tanh()), F.pad(draw, (0, CHOICES - 1))

    def score(
        self,
        cuts: Tensor,  # [B, N, F]
        counts: Tensor,  # [B]
        choice: Tensor,  # [B, CHOICES]
    ) -> tuple[Tensor, Tensor]:  # [B], [B]
        """Rate the draws. The squashing has no parameters, so it drops out of the gradient."""
        normal = self._normal(cuts, counts)
        return normal.log_prob(choice[:, 0]), normal.entropy()

    def _normal(self, cuts: Tensor, counts: Tensor) -> Normal:
        encoded, _ = self.encoder(cuts)
        last = encoded[torch.arange(len(cuts), device=cuts.device), counts - 1]
        mean, log_deviation = self.head(last).unbind(-1)
        return Normal(mean, log_deviation.clamp(-3, 1).exp(), validate_args=False)
