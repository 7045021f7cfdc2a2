"""Finding a gradient with one launch, where launching its small kernels takes longer than they run.

TensorDict's `CudaGraphModule` forbids other threads to use CUDA while it captures, and an actor's
thread may be writing to the replay buffer then.
"""

from collections.abc import Callable
from typing import cast

import torch
from lightning import LightningModule
from tensordict import TensorDict
from torch import Tensor

from lit_rl.policies.base import Policy

# Leaves a batch's gradient in the parameters, changes no weight, and returns detached figures.
Backward = Callable[[TensorDict], dict[str, Tensor]]


def captured_if_possible(
    backward: Backward, module: LightningModule, compile_backend: str | None
) -> Backward:
    """Return `backward`, as a CUDA graph if it is sure to launch the same kernels each time."""
    is_alone = not torch.distributed.is_initialized()  # ranks average between two kernels
    is_fixed = cast(Policy, module.policy).is_capturable and compile_backend is None
    if module.device.type == "cuda" and is_alone and is_fixed:
        return CapturedBackward(backward, list(module.parameters()))
    return backward


class CapturedBackward:
    """Captures on the first batch, and replays on every batch. All must have the same shapes."""

    def __init__(self, backward: Backward, parameters: list[torch.nn.Parameter]) -> None:
        self._backward, self._parameters = backward, parameters
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: TensorDict) -> dict[str, Tensor]:
        graph = self._graph or self._capture(batch)
        for key, static in self._inputs.items():
            static.copy_(batch.get(key))
        graph.replay()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient  # a callback may have dropped it
        return {name: figure.clone() for name, figure in self._figures.items()}

    def _capture(self, batch: TensorDict) -> torch.cuda.CUDAGraph:
        static = batch.clone()
        self._inputs = {key: one for key, one in static.items(True, True) if one.is_cuda}
        # cuDNN and cuBLAS set up their workspaces on a stream's first use, which no graph can hold.
        stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._backward(static)
        torch.clear_autocast_cache()  # or the graph would go on reading these 16-bit weights
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._figures = self._backward(static)
        self._gradients = [parameter.grad for parameter in self._parameters]
        return self._graph
