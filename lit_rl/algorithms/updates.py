"""What the algorithms share: one optimiser step, and the figures of a batch of episodes."""

from lightning import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from tensordict import TensorDict
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from lit_rl.algorithms.policy_gradient import episode_returns
from lit_rl.errors import InputError


def descend(
    module: LightningModule,
    optimiser: LightningOptimizer,
    loss: Tensor,
    lr: float,
    max_grad_norm: float | None,
) -> Tensor:
    """Take one clipped step, and return the gradient's norm before clipping.

    The rate is assigned at each step. It then follows from the config and a counter, so a new
    value given on resume takes effect, where a scheduler's saved state would override it.
    """
    optimiser.zero_grad()
    module.manual_backward(loss)
    parameters = [p for group in optimiser.param_groups for p in group["params"]]
    norm = get_total_norm([p.grad for p in parameters if p.grad is not None], foreach=True)
    if not (loss.detach() + norm).isfinite():
        raise InputError(
            f"the loss or its gradient is NaN or infinite at step {module.global_step}: "
            "check the rewards and observations, or lower the learning rate"
        )
    if max_grad_norm is not None and norm > max_grad_norm:
        clip_grads_with_norm_(parameters, max_grad_norm, norm, foreach=True)
    for group in optimiser.param_groups:
        group["lr"] = lr
    optimiser.step()
    return norm


def lowered(start: float, end: float | None, share: float) -> float:
    """Return a value that falls linearly until the share reaches 1, or never."""
    return start if end is None else start + (end - start) * min(share, 1)


def faded(start: float, batches: int, half_life_batches: float | None) -> float:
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
