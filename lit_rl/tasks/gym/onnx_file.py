"""An agent as an ONNX file: from raw observations to the environment's own actions."""

import io
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_rl.errors import InputError, missing_extra, require
from lit_rl.tasks.gym.agent import Agent
from lit_rl.tasks.gym.codec import Codec
from lit_rl.utils.files import replacing, require_writable
from lit_rl.utils.specs import MASK


class _Deployed(nn.Module):
    """What `Codec.encode`, the policy and `Codec.decode` do together, in torch."""

    def __init__(self, policy: nn.Module, codec: Codec) -> None:
        super().__init__()
        self.policy: Any = policy
        self._codec = codec

    def forward(self, inputs: list[Tensor]) -> Tensor:
        codec = self._codec
        state = dict(zip(codec.fields(), inputs, strict=True))
        for key, part in codec.parts.items():
            if part["kind"] == "categories":
                state[key] = state[key] - torch.tensor(part["start"])
        chosen = self.policy.greedy(state)
        if codec.action_bounds is not None:
            action = self._scaled(chosen)
        else:
            if chosen.ndim == 1 and not isinstance(codec.action_sizes, int):
                sizes = np.ravel(codec.action_sizes)
                strides = np.cumprod([1, *sizes[:0:-1]])[::-1].copy()
                chosen = chosen[:, None] // torch.tensor(strides) % torch.tensor(sizes)
            shape = np.shape(codec.action_sizes)
            action = chosen.reshape(-1, *shape) + torch.tensor(codec.action_starts)
        return action.to(getattr(torch, codec.action_dtype))

    def _scaled(self, chosen: Tensor) -> Tensor:
        low, high, centre, radius = map(torch.tensor, self._codec.box)
        action = centre + radius * chosen.reshape(-1, *low.shape).double()
        if np.dtype(self._codec.action_dtype).kind != "f":
            action = action.round()
        return torch.minimum(torch.maximum(action, low), high)


def export(run: Path, out: Path, trust: Sequence[str]) -> None:
    """Write the file. It has an input for each part of an observation, and the output `action`."""
    require(find_spec("onnx") and find_spec("onnxscript"), missing_extra("--format=onnx", "onnx"))
    agent = Agent.load(run, trust=trust)
    require_writable(out.parent)
    fields, batch = agent._codec.fields(), torch.export.Dim("batch")
    # A batch of 2, since an axis of 0 or 1 would be taken for a constant.
    example = [
        torch.zeros(2, *shape, dtype=getattr(torch, kind)) for shape, kind in fields.values()
    ]
    if MASK in fields:
        example[-1] = torch.ones_like(example[-1])
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        # On a failure the exporter prints the graph so far.
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            shapes = {"inputs": [{0: batch}] * len(example)}
            module = _Deployed(agent._policy, agent._codec).eval()
            # Exported here, since `torch.onnx` would go on to fix the batch size if this failed.
            traced = torch.export.export(module, (example,), dynamic_shapes=shapes, strict=False)
            program = torch.onnx.export(
                traced,
                input_names=list(fields),
                output_names=["action"],
                dynamic_shapes=shapes,  # for the axis's name
                verbose=False,
            )
    except Exception as error:  # a user's encoder may raise anything
        raise InputError(f"{run}: ONNX cannot express its network: {_cause(error)}") from None
    assert program is not None
    with replacing(out) as scratch:
        program.save(scratch, external_data=False)


def _cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
