"""What `RolloutData` asks of a way of collecting."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lightning import LightningModule
from tensordict import TensorDict


class BatchSource(ABC):
    """Each method stands for that of `CollectorDataModule` with the same name."""

    @abstractmethod
    def check(self, module: LightningModule) -> None: ...

    @abstractmethod
    def shared_setup(self) -> Any: ...

    @abstractmethod
    def take_setup(self, shared: Any) -> None: ...

    @abstractmethod
    def batches(self) -> Iterator[TensorDict]: ...

    @abstractmethod
    def local_count(self) -> float: ...

    @abstractmethod
    def take_total(self, total: float, own: float) -> None: ...

    @abstractmethod
    def summary(self) -> dict[str, Any]: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def share_done(self) -> float:
        return 0.0

    def headline(self) -> dict[str, Any]:
        return {}

    def sparing_cores(self, cores: int) -> AbstractContextManager[None]:
        return nullcontext()
