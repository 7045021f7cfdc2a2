"""The high levels of a cut policy: a schedule of rounds, or the paper's share for each round."""

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional as F

from lit_rl.networks.mlp import mlp
from lit_rl.tasks.cutsel.runtime.cuts.schedule import SCHEDULE_LOGITS, Ranker, Schedule, schedule_of
from lit_rl.tasks.cutsel.training.heads import choose, rate

CHOICES, _WIDEST = SCHEDULE_LOGITS.shape


class SchedulePlanner(nn.Module):
    """Chooses a `Schedule` from cheap figures. Each part has its own head, so each is learned from
    every episode, where one head over all combinations would see each of them rarely."""

    starting_logits: Tensor

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        # Apart, so that the early and strong signal of the off switch cannot saturate the rest.
        self.switch = mlp(features, hidden, _WIDEST)
        self.schedule = mlp(features, hidden, (CHOICES - 1) * _WIDEST)
        self.register_buffer("starting_logits", torch.tensor(SCHEDULE_LOGITS), persistent=False)

    @torch.no_grad()
    def favour_scip(self) -> None:
        """Start by mostly leaving the root to SCIP, so that the settings' effects stand out."""
        self.switch.get_parameter("2.bias")[0] += 2  # separation on
        ranker, _, rounds, stop = self.schedule.get_parameter("2.bias").view(-1, _WIDEST)
        ranker[Ranker.SCIP] += 1.5
        rounds[-1] += 3  # all of them
        stop[0] += 2.5

    def choose(self, context: Tensor, at_start: bool, explore: bool) -> tuple[Schedule, Tensor]:
        """Return a plan for one context [F], and the heads' choices [CHOICES] behind it."""
        choice = choose(self._logits(context), explore)
        return schedule_of(choice.tolist(), at_start), choice.float()

    def score(
        self,
        context: Tensor,  # [B, F]
        at_start: Tensor,  # [B] bool
        choice: Tensor,  # [B, CHOICES]
    ) -> tuple[Tensor, Tensor]:  # [B], [B]
        """Return the log-probability and entropy of the heads whose choice had an effect."""
        later = ~at_start
        own_ranking = later & (choice[:, 1] != Ranker.SCIP)
        mattered = torch.stack([at_start, later, own_ranking, later, later], 1)
        return rate(self._logits(context), choice.long(), mattered)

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
