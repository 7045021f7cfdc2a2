"""What each actor of a replay run is asked to play next."""

from typing import Any

import numpy as np

from lit_rl.jobs import GamesJob, Past, Segment, SegmentJob, WholeEpisodesJob
from lit_rl.streams import Layout

_MOST_REMEMBERED = 1_000_000  # frames: replaying them takes as long as playing them did


class Orders:
    """Makes jobs. An actor's seed moves on only when its job is done.

    Args:
        streams: One for each actor.
        remembers: Whether to keep the one actor's actions. Environments cannot be saved without
            pickling, but a deterministic one can be brought back by replaying them.
    """

    def __init__(
        self, layout: Layout, steps: int, streams: list[np.random.Generator], remembers: bool
    ) -> None:
        self._layout, self._steps, self._streams = layout, steps, streams
        self._seeds = [int(stream.integers(2**63)) for stream in streams]
        self._first_seed, self._frames = self._seeds[0], 0
        self._actions: list[np.ndarray] | None = None  # each [T, N]; the first row is a reset's
        if remembers and not layout.longest_episode:
            self._actions = []
        self._to_replay: Past | None = None

    def job(self, actor: int, epsilons: np.ndarray, frames: int) -> SegmentJob:
        """Return an actor's next job, given its environments' epsilons and the run's frames."""
        job = f"actor {actor}", self._layout, self._steps, epsilons, self._seeds[actor]
        if self._layout.games:
            return GamesJob(*job)
        if self._layout.longest_episode:
            return WholeEpisodesJob(*job, frames)
        return SegmentJob(*job, past=self._to_replay)

    def done(self, actor: int, segment: Segment) -> None:
        """Take note of a result."""
        self._seeds[actor], self._to_replay = int(self._streams[actor].integers(2**63)), None
        if self._actions is not None:
            self._actions.append(segment.rows["action"].astype(np.int32))
            self._frames += self._actions[-1].size
            self._actions = self._actions if self._frames <= _MOST_REMEMBERED else None

    def state_dict(self) -> dict[str, Any]:
        """Return what goes into a snapshot."""
        return {
            "streams": [stream.bit_generator.state for stream in self._streams],
            "seeds": list(self._seeds),
            "first_seed": self._first_seed,
            "actions": np.concatenate(self._actions) if self._actions else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a snapshot. Without its actions, the environments start new episodes."""
        for stream, saved in zip(self._streams, state["streams"], strict=True):
            stream.bit_generator.state = saved
        self._seeds, self._first_seed = state["seeds"], state["seeds"][0]
        if self._actions is not None and (actions := state["actions"]) is not None:
            self._first_seed, self._frames = state["first_seed"], actions.size
            self._actions, self._to_replay = [actions.copy()], Past(self._first_seed, actions[1:])
