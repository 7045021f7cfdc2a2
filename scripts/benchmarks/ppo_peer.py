"""Stable-Baselines3's PPO with RL Zoo's settings, as one command. It prints its test mean.

Like `fit`, it validates on 32 episodes, stops once the whole 95% interval reaches the goal, and
tests its best weights on 100. It does so every 25,000 frames, with all episodes in one batch,
and for HalfCheetah, whose episodes are long and which has no goal, every 200,000.
"""

import argparse
import copy
import importlib
import time
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

_LANDER = {"n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
# By environment: how many copies, whether they are normalised, and PPO's arguments.
ZOO: dict[str, tuple[int, bool, dict[str, Any]]] = {
    "LunarLander-v3": (16, False, _LANDER),
    "LunarLanderContinuous-v3": (16, False, _LANDER),
    "Pendulum-v1": (
        4,
        False,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True}
        | {"sde_sample_freq": 4},
    ),
    "MiniGrid-DoorKey-5x5-v0": (8, True, {"n_steps": 128, "learning_rate": 2.5e-4}),
    "HalfCheetah-v5": (
        1,
        True,
        {
            "n_steps": 512,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.92,
            "clip_range": 0.1,
            "learning_rate": 2.0633e-05,
            "ent_coef": 0.000401762,
            "vf_coef": 0.58096,
            "max_grad_norm": 0.8,
            "policy_kwargs": {
                "log_std_init": -2,
                "ortho_init": False,
                "activation_fn": torch.nn.ReLU,
                "net_arch": [256, 256],
            },
        },
    ),
}


def environments(name: str, count: int, seed: int) -> Any:
    def make() -> gymnasium.Env[Any, Any]:
        if not name.startswith("MiniGrid"):
            return gymnasium.make(name)
        return importlib.import_module("minigrid.wrappers").FlatObsWrapper(gymnasium.make(name))

    envs = make_vec_env(make, count, seed)
    return VecNormalize(envs, gamma=ZOO[name][2].get("gamma", 0.99)) if ZOO[name][1] else envs


def returns(policy: Any, trained: Any, name: str, count: int, seed: int) -> np.ndarray:
    envs = environments(name, count, seed)
    if isinstance(envs, VecNormalize):
        sync_envs_normalization(trained, envs)
        envs.training = envs.norm_reward = False
    return np.array(evaluate_policy(policy, envs, count, return_episode_rewards=True)[0])


def main(env: str, seed: int, threads: int, limit_s: float, goal: float) -> None:
    torch.set_num_threads(threads)
    envs = environments(env, ZOO[env][0], 2**30 + 1000 * seed)
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **ZOO[env][2])
    deadline, best_mean = time.monotonic() + limit_s, -np.inf
    while time.monotonic() < deadline:
        model.learn(
            200_000 if env == "HalfCheetah-v5" else 25_000,
            lambda *args: time.monotonic() < deadline,
            reset_num_timesteps=False,
        )
        found = returns(model.policy, envs, env, 32, 200_000)
        if found.mean() >= best_mean:
            best_mean, weights = found.mean(), copy.deepcopy(model.policy.state_dict())
            statistics = copy.deepcopy(getattr(envs, "obs_rms", None))
        if found.mean() - 2.04 * found.std(ddof=1) / len(found) ** 0.5 >= goal:
            break
    model.policy.load_state_dict(weights)
    envs.obs_rms = statistics
    print(model.num_timesteps, returns(model.policy, envs, env, 100, 100_000).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument, kind in (("env", str), ("seed", int), ("threads", int), ("limit_s", float)):
        parser.add_argument(argument, type=kind)
    parser.add_argument("--goal", type=float, required=True)
    main(**vars(parser.parse_args()))
