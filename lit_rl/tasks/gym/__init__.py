"""Gymnasium environments, and Atari."""

from lit_rl.tasks.gym.agent import Agent
from lit_rl.tasks.gym.task import Gym

__all__ = ["Agent", "Gym"]
