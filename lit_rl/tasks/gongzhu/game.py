"""Gongzhu with all hands open, as the search sees it."""

import numpy as np

from lit_rl.search.simulator import Simulator
from lit_rl.tasks.gongzhu import engine, features

_TEAM_0 = np.array([1, -1, 1, -1])


class GongzhuGame(Simulator):
    """Seats 0 and 2 are team 0. An action is a card."""

    actions = longest = 52
    public_features = features.PUBLIC_FEATURES
    features = features.FEATURES
    scale = 100.0

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        decks = rng.permuted(np.tile(np.arange(52), (count, 1)), axis=1)
        return engine.deal(decks, rng.integers(4, size=count))

    def legal(self, states: np.ndarray) -> np.ndarray:
        return engine.legal(states)

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return engine.step(states, actions)

    def team(self, states: np.ndarray) -> np.ndarray:
        return states[:, engine.MOVER] % 2

    def lead(self, states: np.ndarray) -> np.ndarray:
        return engine.scores(states) @ _TEAM_0

    def observe(self, states: np.ndarray) -> np.ndarray:
        return features.observe(states, 4)

    def observe_public(self, states: np.ndarray) -> np.ndarray:
        return features.observe(states, 1)
