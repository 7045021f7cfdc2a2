"""What an algorithm declares of the data that it trains on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar, runtime_checkable

from lightning import LightningModule
from tensordict import TensorDict
from torch import Tensor

from lit_rl.errors import InputError


@dataclass(frozen=True)
class Episodes:
    """Batches of whole episodes from `RolloutData`, as `lit_rl.episodes` lays them out.

    Args:
        least_samples: How many episodes of each case a batch must hold.
        unfinished: The batch that a resumed run must start with, if the last ended within it.
    """

    least_samples: int = 1
    unfinished: TensorDict | None = None


@dataclass(frozen=True)
class Segments:
    """Batches [T, N] of consecutive steps from `RolloutData`: see `lit_rl.data.rollout.segments`.

    Args:
        least_frames: How many steps of all environments a batch must hold.
        set_by: The model's option that decides that number, to be named if a batch is too small.
    """

    least_frames: int = 1
    set_by: str | None = None


@dataclass(frozen=True)
class Transitions:
    """Batches from `ReplayData`, as `lit_rl.data.buffers.storage` lays them out.

    Args:
        n_step: How many rewards a transition spans.
        add_targets: Turns the rows of a job into those that are stored.
        describe: Returns features [B, F] and targets [B], for a sampler that groups transitions.
        by_generation: Whether it makes passes over the latest jobs, as self-play does.
    """

    n_step: int = 1
    add_targets: Callable[[TensorDict], TensorDict] | None = None
    describe: Callable[[TensorDict], tuple[Tensor, Tensor]] | None = None
    by_generation: bool = False


@runtime_checkable
class Algorithm(Protocol):
    """What a LightningModule adds, to be fed by a DataModule of this package.

    It also has a `policy`, which workers play with and a checkpoint rebuilds. That cannot be listed
    here: from Python 3.12 `isinstance` skips `__getattr__`, by which torch serves submodules.
    """

    def needs(self) -> Episodes | Segments | Transitions:
        """Declare its batches."""


Needs = TypeVar("Needs", Episodes, Segments, Transitions)


def needs_of(module: LightningModule, kind: type[Needs], datamodule: object) -> Needs:
    """Return an algorithm's declaration, or refuse one that this DataModule cannot feed."""
    if isinstance(module, Algorithm) and isinstance(needs := module.needs(), kind):
        return needs
    raise InputError(f"{type(datamodule).__name__} cannot feed {type(module).__name__}")
