"""What each actor of a stream is asked to play next."""

from typing import Any

import numpy as np
from tensordict import TensorDict

from lit_rl.collectors.streams import History, SegmentJob, Stream

_MOST_REMEMBERED = 1_000_000  # frames: replaying them takes as long as playing them did


class JobFactory:
    """Makes jobs. An actor's seed moves on only when its job is done.

    Args:
        rngs: One for each actor.
        remembers: Whether to keep the one actor's actions. Environments cannot be saved without
            pickling, but a deterministic one can be brought back by replaying them.
    """

    def __init__(
        self, stream: Stream, steps: int, rngs: list[np.random.Generator], remembers: bool
    ) -> None:
        self._stream, self._steps, self._rngs = stream, steps, rngs
        self._seeds = [int(rng.integers(2**63)) for rng in rngs]
        self._first_seed, self._frames = self._seeds[0], 0
        self._actions: list[np.ndarray] | None = None  # each [T, N]; the first row is a reset's
        if remembers and stream.can_be_replayed:
            self._actions = []
        self._to_replay: History | None = None

    def job(self, actor: int, epsilons: np.ndarray, frames: int) -> SegmentJob:
        """Return an actor's next job, given its environments' epsilons and the run's frames."""
        name, seed = f"actor {actor}", self._seeds[actor]
        return SegmentJob(name, self._stream, self._steps, epsilons, seed, frames, self._to_replay)

    def done(self, actor: int, segment: TensorDict) -> None:
        """Take note of a result."""
        self._seeds[actor], self._to_replay = int(self._rngs[actor].integers(2**63)), None
        if self._actions is not None:
            self._actions.append(segment["rows", "action"].numpy().copy())
            self._frames += segment["rows"].numel()
            if self._frames > _MOST_REMEMBERED:
                self._actions = None

    def state_dict(self) -> dict[str, Any]:
        """Return what goes into a snapshot."""
        return {
            "streams": [rng.bit_generator.state for rng in self._rngs],
            "seeds": list(self._seeds),
            "first_seed": self._first_seed,
            "actions": np.concatenate(self._actions) if self._actions else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a snapshot. Without its actions, the environments start new episodes."""
        for rng, saved in zip(self._rngs, state["streams"], strict=True):
            rng.bit_generator.state = saved
        self._seeds, self._first_seed = state["seeds"], state["seeds"][0]
        if self._actions is not None and (actions := state["actions"]) is not None:
            self._first_seed, self._frames = state["first_seed"], len(actions) * self._stream.envs
            self._actions = [actions.copy()]
            self._to_replay = History(self._first_seed, actions[1:])
