"""The policy's layers in NumPy, with the weights under torch's names."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

FORBIDDEN = np.float32(-1e9)  # added to the logit of a choice that cannot be made
Weight = TypeVar("Weight")
Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
State = tuple[np.ndarray, np.ndarray]  # an LSTM's output and cell


def beneath(arrays: dict[str, Weight], name: str) -> dict[str, Weight]:
    """Return the weights of one part, by the names that they have in it."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def is_same(weights: Mapping[str, Any], others: Arrays) -> bool:
    """Whether two policies have the same weights."""
    return weights.keys() == others.keys() and all(
        np.array_equal(weights[name], array) for name, array in others.items()
    )


def normalise(weights: Arrays, name: str, rows: np.ndarray, least_deviation: float) -> np.ndarray:
    """Apply a `Normaliser`."""
    deviation = np.maximum(np.sqrt(weights[f"{name}.variance"]), least_deviation)
    return np.minimum(np.maximum((rows - weights[f"{name}.mean"]) / deviation, -5), 5)


def linear(weights: Arrays, name: str, rows: np.ndarray) -> np.ndarray:
    """Apply a `Linear`."""
    return rows @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def mlp(weights: Arrays, name: str, rows: np.ndarray) -> np.ndarray:
    """Apply an `mlp`."""
    return linear(weights, f"{name}.2", np.tanh(linear(weights, f"{name}.0", rows)))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Normalise the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def lstm_inputs(weights: Arrays, name: str, rows: np.ndarray) -> np.ndarray:  # [..., 4 H]
    """Return the part of an LSTM's gates that does not depend on its state."""
    biases = weights[f"{name}.bias_ih_l0"] + weights[f"{name}.bias_hh_l0"]
    return rows @ weights[f"{name}.weight_ih_l0"].T + biases


def lstm_step(recurrent: np.ndarray, inputs: np.ndarray, state: State) -> State:
    """Advance an LSTM, given its `weight_hh` and a row of `lstm_inputs`."""
    gates, size = inputs + state[0] @ recurrent.T, recurrent.shape[1]
    opened = 0.5 + 0.5 * np.tanh(0.5 * gates)  # the sigmoid, with no overflow
    proposal = np.tanh(gates[..., 2 * size : 3 * size])
    cell = opened[..., size : 2 * size] * state[1] + opened[..., :size] * proposal
    return opened[..., 3 * size :] * np.tanh(cell), cell


def lstm(weights: Arrays, name: str, rows: np.ndarray) -> np.ndarray:  # [N, F] -> [N, H]
    """Run an LSTM over a sequence."""
    recurrent = weights[f"{name}.weight_hh_l0"]
    outputs = np.zeros((len(rows), recurrent.shape[1]), np.float32)
    state = outputs[0].copy(), outputs[0].copy()
    for place, inputs in enumerate(lstm_inputs(weights, name, rows)):
        state = lstm_step(recurrent, inputs, state)
        outputs[place] = state[0]
    return outputs


def normaliser_shapes(name: str, size: int) -> Shapes:
    """Return those of a `Normaliser`'s weights."""
    return {f"{name}.mean": (size,), f"{name}.variance": (size,)}


def linear_shapes(name: str, inputs: int, outputs: int) -> Shapes:
    """Return those of a `Linear`."""
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def mlp_shapes(name: str, inputs: int, hidden: int, outputs: int) -> Shapes:
    """Return those of an `mlp`."""
    return linear_shapes(f"{name}.0", inputs, hidden) | linear_shapes(f"{name}.2", hidden, outputs)


def lstm_shapes(name: str, inputs: int, hidden: int) -> Shapes:
    """Return those of an LSTM."""
    shapes: Shapes = {f"{name}.bias_{part}_l0": (4 * hidden,) for part in ("ih", "hh")}
    shapes[f"{name}.weight_ih_l0"] = 4 * hidden, inputs
    shapes[f"{name}.weight_hh_l0"] = 4 * hidden, hidden
    return shapes
