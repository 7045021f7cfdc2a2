"""What `RolloutData` asks of a way of collecting."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

from lightning import LightningModule
from tensordict import TensorDict


class BatchSource(ABC):
    """Each method stands for that of `CollectorDataModule` with the same name."""

    @abstractmethod
    def check(self, module: LightningModule) -> None: ...

    @abstractmethod
    def start_rank(self) -> None: ...

    @abstractmethod
    def batches(self) -> Iterator[TensorDict]: ...

    @abstractmethod
    def close(self) -> None: ...

    def sparing_cores(self, cores: int) -> AbstractContextManager[None]:
        return nullcontext()
