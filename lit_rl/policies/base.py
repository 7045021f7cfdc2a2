"""What algorithms, workers and checkpoints need of a policy."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

from tensordict import TensorDict
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

Level = Literal["high", "low"]


class Policy(TensorDictModuleBase):
    """Acts on one step. It explores only under TorchRL's `ExplorationType.RANDOM`.

    Args:
        init_args: The subclass's own arguments, as plain values: they rebuild it from a checkpoint.
    """

    def __init__(self, **init_args: Any) -> None:
        super().__init__()
        self.init_args = init_args


class Likelihood(NamedTuple):
    """How one level of a policy, with today's weights, rates the actions in a batch."""

    log_prob: Tensor  # [S] 0 where the level did not act
    entropy: Tensor  # [S] 0 where the level did not act
    acted: Tensor  # [S] bool


class StochasticPolicy(Policy, ABC):
    """A policy that policy gradients can train. Batches are laid out as in `lit_rl.episodes`."""

    summary_size: int

    @abstractmethod
    def levels(self) -> dict[Level, nn.Module]:
        """Return the networks of each level. They share no parameter."""

    @abstractmethod
    def likelihood(self, batch: TensorDict, level: Level, wanted: Tensor) -> Likelihood:
        """Rate what a level did in the wanted steps [S]."""

    @abstractmethod
    def summarise(self, batch: TensorDict) -> Tensor:  # [S, summary_size]
        """Describe each step's state, for a critic."""

    def observe(self, batch: TensorDict) -> None:
        """Update running statistics."""
