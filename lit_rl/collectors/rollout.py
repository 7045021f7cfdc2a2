"""The loop in which a policy acts and an environment steps."""

from collections.abc import Callable, Iterator

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import EnvBase

Act = Callable[[TensorDict], TensorDict]


def rollout(
    env: EnvBase, act: Act, step: TensorDict, device: torch.device, **inputs: Tensor
) -> Iterator[TensorDict]:
    """Yield each step, with its `next`, for as long as the caller takes them.

    Unlike `EnvBase.rollout` it stacks nothing, so steps may differ in size, and it never resets.

    Args:
        env: What is stepped.
        act: The policy.
        step: Where the environment is now.
        device: The policy's.
        inputs: What the policy gets beside each observation, such as `epsilon`.
    """
    home = env.device or torch.device("cpu")
    while True:
        for key, value in inputs.items():
            step.set(key, value)
        if device == home:
            step = act(step)
        else:
            given = step.to(device)
            before = dict(given.items())
            outputs = {k: v for k, v in act(given).items() if v is not before.get(k)}
            # By default TensorDict waits for the current GPU alone, which may not be the policy's.
            step.update(TensorDict(outputs, step.batch_size).to(home, non_blocking=False))
        yield (step := env.step(step))
        step = env.step_mdp(step)


def until_done(steps: Iterator[TensorDict]) -> list[TensorDict]:
    """Take steps until every environment of the batch has ended its episode."""
    taken = [next(steps)]
    while not taken[-1]["next", "done"].all():
        taken.append(next(steps))
    return taken
