"""What a policy needs of each component's network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from tensordict import TensorDict
from torch import Tensor, nn

from lit_rl.policies.base import Level, Likelihood
from lit_rl.tasks.cutsel.runtime.component import Component


class Network(nn.Module, ABC):
    """The trained side of one component. Batches are laid out as in `lit_rl.episodes`.

    Args:
        component: Whose questions it answers.
        options: The policy's arguments.
    """

    extra_keys: tuple[str, ...] = ()  # what `act` records beside the component's actions
    summary_sizes: dict[str, int]

    def __init__(self, component: Component, options: Mapping[str, Any]) -> None:
        super().__init__()

    @abstractmethod
    def act(self, step: TensorDict, explore: bool) -> dict[str, Tensor]:
        """Return all its actions. They are blank unless its component asks in this step."""

    @abstractmethod
    def levels(self) -> dict[Level, nn.Module]:
        """Return its modules, by the optimiser that trains them."""

    @abstractmethod
    def likelihood(self, batch: TensorDict, level: Level, wanted: Tensor) -> Likelihood:
        """Rate what one of its levels did in the wanted steps [S]."""

    @abstractmethod
    def summary(self, batch: TensorDict) -> dict[str, Tensor]:  # each [S, its `summary_sizes`]
        """Describe each step for a critic. What several networks describe counts once."""

    @abstractmethod
    def observe(self, batch: TensorDict) -> None:
        """Update running statistics."""

    def take_over(self, trained: Self) -> None:
        """Go on from another run's weights."""
        self.load_state_dict(trained.state_dict())

    def adopt(self, trained: Self) -> None:
        """Start from the shipped policy's."""
        self.take_over(trained)
