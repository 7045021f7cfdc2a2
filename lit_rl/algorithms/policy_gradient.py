"""The mathematics of REINFORCE (Williams, 1992). E episodes, S steps."""

import torch
from torch import Tensor

from lit_rl.policies.base import Likelihood


def episode_returns(reward: Tensor, episode: Tensor, episodes: int) -> Tensor:  # [S], [S] -> [E]
    """Sum the rewards of each episode."""
    return reward.new_zeros(episodes).index_add_(0, episode, reward)


def returns_to_go(reward: Tensor, episode: Tensor, episodes: int) -> Tensor:  # [S], [S] -> [S]
    """Sum each step's reward with the later ones of its episode. Steps come episode by episode."""
    # In double precision, since the sums run across the whole batch.
    totals = episode_returns(reward.double(), episode, episodes).cumsum(0)
    return (totals[episode] - reward.double().cumsum(0) + reward).to(reward.dtype)


def leave_one_out(returns: Tensor, group: Tensor) -> Tensor:  # [E], [E] -> [E]
    """Return, for each episode, the mean return of the other episodes of its group."""
    sums = torch.zeros_like(returns).index_add_(0, group, returns)[group]
    sizes = torch.bincount(group)[group]
    if (sizes < 2).any():
        raise ValueError("a leave-one-out baseline needs at least two episodes in each group")
    return (sums - returns) / (sizes - 1)


def reinforce_loss(
    likelihood: Likelihood,
    advantage: Tensor,  # [S]
    episodes: float,  # how many these steps stand for; with several ranks, their mean
    entropy_bonus: float,
) -> Tensor:
    """Return the loss whose gradient is the policy gradient, as a mean over episodes."""
    if advantage.shape != likelihood.log_prob.shape:
        # An [S, 1] advantage would broadcast to [S, S] and still appear to train.
        raise ValueError(f"advantage must have shape {list(likelihood.log_prob.shape)}")
    gain = advantage.detach() * likelihood.log_prob + entropy_bonus * likelihood.entropy
    return -gain.sum() / (episodes or 1)
