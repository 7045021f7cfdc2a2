"""A game with a known solution: take one to three stones, and the last stone wins a point.

The mover loses exactly when the stones are a multiple of four, and otherwise wins by leaving one.
"""

import os
import signal
from pathlib import Path

import numpy as np

from lit_rl.collectors.streams import StreamTask
from lit_rl.policies.search import SearchPolicy
from lit_rl.search.env import GameEnv
from lit_rl.search.self_play import SelfPlay
from lit_rl.search.simulator import Simulator
from tests.toy import ToyTask

MOST = 15


class Nim(Simulator):
    actions, longest, scale = 3, MOST, 1.0
    features = public_features = MOST + 1

    def start(self, count, rng):
        return heaps(rng.integers(2, MOST + 1, count), rng.integers(2, size=count))

    def legal(self, states):
        return np.arange(3) < states[:, :1]

    def step(self, states, actions):
        return heaps(states[:, 0] - actions - 1, 1 - states[:, 1])

    def team(self, states):
        return states[:, 1]

    def lead(self, states):
        return (states[:, 0] == 0) * (2 * states[:, 1] - 1)

    def observe(self, states):
        return np.arange(MOST + 1) == states[:, :1]


def heaps(stones, team=0):
    return np.column_stack(np.broadcast_arrays(stones, team))


def nim_policy(**options):
    return SearchPolicy({"game": "tests.search.nim.Nim"}, widths=[32], blocks=1, **options)


class NimTask(StreamTask, ToyTask):
    envs_per_worker = 32

    def __init__(self, stalls_once: Path | None = None):
        super().__init__()
        self.stalls_once = stalls_once

    def stream(self):
        return SelfPlay.of(Nim(), self.envs_per_worker)

    def make_env(self):
        env = StallingEnv(Nim(), self.envs_per_worker)
        env.mark = self.stalls_once
        return env


class StallingEnv(GameEnv):
    mark, jobs = None, 0

    def _set_seed(self, seed):
        super()._set_seed(seed)
        self.jobs += 1
        if self.mark and self.jobs == 3 and not self.mark.exists():
            self.mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
