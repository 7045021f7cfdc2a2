"""Stable-Baselines3's DQN on CartPole as a whole command: `dqn_peer.py SEED THREADS`.

It has RL Zoo's settings, stops by the rule of `fit`, and prints its best checkpoint's test mean.
"""

import copy
import sys
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ZOO_CARTPOLE: dict[str, Any] = {
    "device": "cpu",
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
_VALIDATE_EVERY_FRAMES = 1024  # about a second of training, as in `fit`
_GOAL, _T_OF_32_EPISODES = 475, 2.04


def returns(model: DQN, count: int, seed: int) -> np.ndarray:
    envs = make_vec_env("CartPole-v1", count, seed)
    return np.array(evaluate_policy(model, envs, count, return_episode_rewards=True)[0])


def main(seed: int, threads: int) -> None:
    torch.set_num_threads(threads)
    model, best_mean, weights = DQN("MlpPolicy", "CartPole-v1", seed=seed, **ZOO_CARTPOLE), 0.0, {}

    def goes_on(*args: Any) -> bool:
        nonlocal best_mean, weights
        if model.num_timesteps % _VALIDATE_EVERY_FRAMES:
            return True
        found = returns(model, 32, 200_000)
        if found.mean() >= best_mean:
            best_mean, weights = found.mean(), copy.deepcopy(model.policy.state_dict())
        return found.mean() - _T_OF_32_EPISODES * found.std(ddof=1) / len(found) ** 0.5 < _GOAL

    model.learn(50_000, goes_on)
    model.policy.load_state_dict(weights)
    print(returns(model, 100, 100_000).mean())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
