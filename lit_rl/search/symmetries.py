"""Showing a network each position under one of the game's symmetries. Shapes: B batch."""

import zlib

import numpy as np

from lit_rl.search.cache import Network
from lit_rl.search.simulator import Symmetries


def under_symmetries(network: Network, symmetries: Symmetries) -> Network:
    """Vary the symmetry from leaf to leaf, as AlphaGo Zero does (Silver et al., 2017).

    A network errs in the same way on all the similar leaves of a tree, but otherwise on their
    mirror images. So the search averages some of the error away, with no more evaluations.
    """

    def run(observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # By a hash rather than a draw, so that a position always gets the same answer.
        hashes = [zlib.crc32(row.tobytes()) for row in observations]
        picks = np.array(hashes) % len(symmetries.features)  # [B]
        moved, values = network(np.take_along_axis(observations, symmetries.features[picks], 1))
        logits = np.empty_like(moved)
        np.put_along_axis(logits, symmetries.actions[picks], moved, 1)
        return logits, values

    return run
