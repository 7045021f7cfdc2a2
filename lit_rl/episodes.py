"""The layout of whole episodes, shared by collectors, policies and algorithms.

Shapes, here and throughout: E episodes, S steps, B batch, N items in a set, K picks, F features.

A batch is a TensorDict with no batch dimension of its own:

    steps     [S]  the fixed-size keys of every step, with `reward`, `episode`, `trains`, and
                   under `count` the number of rows that each ragged key has. An environment that
                   can tell which steps did the work adds `credit`, which goes into their advantage
    ragged         for each key whose spec starts with -1, the rows of all steps end to end
    episodes  [E]  `group`, `trains`, `lag`, and under `measures` what the environment reported
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import torch
from tensordict import TensorDict
from torch import Tensor

if TYPE_CHECKING:
    from lit_rl.task import Case

__all__ = ["Outcome"]


@dataclass
class Outcome:
    """What an environment knows once an episode has ended."""

    measures: dict[str, float] = field(default_factory=dict)
    skip: str | None = None  # why the case offers nothing to learn
    unsure: bool = False  # the policy declined to look, so the case may yet offer nothing
    system_s: float = 0.0  # time spent inside the real system
    truncated: bool = False  # a limit cut it short


class EpisodicEnv(Protocol):
    """What a TorchRL environment adds, to be played one case at a time."""

    def assign(self, case: "Case", seed: int) -> None:
        """Choose the case of the next `reset`. All samples of a group get the same seed."""

    def finish(self, episode: TensorDict) -> Outcome:
        """Report on the episode just played. Late rewards may be written into its steps."""


def pack(steps: Sequence[TensorDict], keys: Sequence[str], ragged: Sequence[str]) -> TensorDict:
    """Join the steps of one episode. The copies of observations under `next` are dropped."""
    fixed = {key: torch.stack([step[key] for step in steps]) for key in keys if key not in ragged}
    fixed["reward"] = torch.cat([step["next", "reward"] for step in steps])
    counts = {key: torch.tensor([len(step[key]) for step in steps]) for key in ragged}
    return TensorDict(
        steps=TensorDict({**fixed, "count": counts}, batch_size=[len(steps)]),
        ragged={key: torch.cat([step[key] for step in steps]) for key in ragged},
    )


def concatenate(batches: Sequence[TensorDict]) -> TensorDict:
    """Join batches, keeping their episodes and their groups distinct."""
    steps, episodes = [], []
    first_episode = first_group = 0
    for batch in batches:
        steps.append(
            batch["steps"].copy().set("episode", batch["steps", "episode"] + first_episode)
        )
        groups = batch["episodes", "group"]
        episodes.append(batch["episodes"].copy().set("group", groups + first_group))
        first_episode += len(groups)
        first_group += int(groups.max()) + 1
    keys = batches[0]["ragged"].keys()
    ragged = {key: torch.cat([batch["ragged", key] for batch in batches]) for key in keys}
    return TensorDict(steps=torch.cat(steps), episodes=torch.cat(episodes), ragged=ragged)


def padded(batch: TensorDict, key: str, steps: Tensor) -> tuple[Tensor, Tensor]:
    """Return a ragged key's rows for the chosen steps [B]: zero-padded [B, N, ...], counts [B]."""
    rows, counts = batch["ragged", key], batch["steps", "count", key]
    starts, counts = (counts.cumsum(0) - counts)[steps], counts[steps]
    columns = torch.arange(int(counts.max()), device=rows.device)
    present = columns < counts[:, None]  # [B, N]
    result = rows.new_zeros(*present.shape, *rows.shape[1:])
    result[present] = rows[(starts[:, None] + columns)[present]]
    return result, counts
