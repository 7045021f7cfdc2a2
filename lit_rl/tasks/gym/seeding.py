"""The global generators of Python, NumPy and torch, which some environments draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed them all, and put them back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def global_state() -> object:
    """Return a value that changes when any of them is drawn from."""
    _, words, *place = np.random.get_state()
    return random.getstate(), np.array(words).tobytes(), place, torch.get_rng_state().tolist()
