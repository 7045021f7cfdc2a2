"""What the algorithms share: one optimiser step, and the figures of a batch of episodes."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

import torch
from lightning import LightningModule
from tensordict import TensorDict
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from lit_rl.algorithms.policy_gradient import episode_returns
from lit_rl.errors import InputError, require
from lit_rl.parallel import ranks

_LOOK_EVERY_STEPS = 100
T = TypeVar("T")


def optimiser_step(
    module: LightningModule, loss: Tensor, lr: float, max_grad_norm: float | None, which: int = 0
) -> Tensor:
    """Take one clipped step along the ranks' mean gradient, and return its norm before clipping.

    `which` counts the module's optimisers, if it has several.
    """
    norm = clipped_backward(module, loss, max_grad_norm, which)
    step_at(module, lr, which)
    return norm


def clipped_backward(
    module: LightningModule, loss: Tensor, max_grad_norm: float | None, which: int = 0
) -> Tensor:
    """Leave the ranks' mean gradient in the parameters, and return its norm before clipping."""
    optimiser = module.trainer.optimizers[which]
    optimiser.zero_grad()
    parameters = [p for group in optimiser.param_groups for p in group["params"]]
    _find_gradients(module, loss, parameters)
    norm = get_total_norm([p.grad for p in parameters if p.grad is not None], foreach=True)
    is_broken = ~(loss.detach() + norm).isfinite()
    looks = _is_free_to_read(norm) or not optimiser.defaults.get("fused")
    if not looks:
        # A fused optimiser skips its steps by this flag, on the device, until the host looks.
        flag = vars(optimiser).setdefault("found_inf", is_broken.float())
        flag.masked_fill_(is_broken, 1)
    elif is_broken:
        raise _broken(module)
    if max_grad_norm is not None and (not looks or norm > max_grad_norm):
        clip_grads_with_norm_(parameters, max_grad_norm, norm, foreach=True)
    return norm


def step_at(module: LightningModule, lr: float, which: int = 0) -> None:
    """Step along the gradient that the parameters hold.

    The rate is assigned at each step. It then follows from the config and a counter, so a new
    value given on resume takes effect, where a scheduler's saved state would override it.
    """
    if module.global_step % _LOOK_EVERY_STEPS == 0:
        require_no_skipped_step(module)
    wrapped = module.optimizers()  # Lightning's, which count steps. One alone is in no list
    optimiser = wrapped[which] if isinstance(wrapped, list) else wrapped
    for group in optimiser.param_groups:
        group["lr"] = lr
    optimiser.step()


def require_no_skipped_step(module: LightningModule) -> None:
    """Look at the flag that `clipped_backward` leaves on a GPU, which makes the host wait."""
    if any(getattr(optimiser, "found_inf", False) for optimiser in module.trainer.optimizers):
        raise _broken(module)


def _broken(module: LightningModule) -> InputError:
    return InputError(
        f"the loss or its gradient is NaN or infinite at step {module.global_step}: "
        "check the rewards and observations, or lower the learning rate"
    )


def _is_free_to_read(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _find_gradients(module: LightningModule, loss: Tensor, parameters: list[Tensor]) -> None:
    """DDP's own averaging needs every rank to use the same parameters, or at least some."""
    with getattr(module.trainer.strategy, "block_backward_sync", nullcontext)():
        if loss.requires_grad:
            module.manual_backward(loss)
    if ranks.count() > 1:
        for parameter in parameters:
            if parameter.grad is None and parameter.requires_grad:
                parameter.grad = torch.zeros_like(parameter)
        ranks.average([p.grad for p in parameters if p.grad is not None])


def compiled(function: Callable[..., T], backend: str | None) -> Callable[..., T]:
    """Apply `model.compile_backend`. The policy stays as it is, for workers and checkpoints."""
    if backend is None:
        return function
    known = torch.compiler.list_backends(exclude_tags=())
    require(backend in known, f"model.compile_backend: torch has no backend {backend!r}")
    return torch.compile(function, backend=backend)


def linear_decay(start: float, end: float | None, share: float) -> float:
    """Return a value that falls linearly until the share reaches 1, or never."""
    return start if end is None else start + (end - start) * min(share, 1)


def exponential_decay(start: float, batches: int, half_life_batches: float | None) -> float:
    """Return a value that halves every so many batches, or never."""
    return start if half_life_batches is None else start * 0.5 ** (batches / half_life_batches)


def log_episodes(module: LightningModule, batch: TensorDict) -> None:
    """Log the mean reward, and whatever the environment and the DataModule measured."""
    steps, episodes = batch["steps"], batch["episodes"]
    figures = {f"episode/{name}": value.nanmean() for name, value in episodes["measures"].items()}
    figures |= {f"data/{name}": value for name, value in batch.get("figures", {}).items()}
    figures["data/policy_lag_batches"] = episodes["lag"].float().mean()
    module.log_dict({name: value for name, value in figures.items() if not value.isnan()})
    module.log("step", float(module.global_step))  # or curves would count batches instead
    returns = episode_returns(steps["reward"], steps["episode"], len(episodes))
    if episodes["trains"].any():
        module.log("train/reward", returns[episodes["trains"]].mean(), prog_bar=True)
