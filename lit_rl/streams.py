"""The layout of endless streams of steps, shared by environments, collectors and replay.

Shapes: T time, N environments, B batch, A actions, n steps of a return.

Each step of each environment is one row, which tells of an arrival:

    the keys of `Layout.state`   where the environment is now
    step_count                   steps since its reset. At 0 the row is a start, and no transition
    action, reward               what led here
    terminated                   whether nothing after this row counts towards the return

An episode of L steps is L + 1 rows. So its last observation is kept like any other, a truncation
needs no flag, and the newest row is already a whole transition.

A batch is a TensorDict [B]:

    the state keys, action
    next     the state keys, up to n steps later; `terminated`; and `reward` [B, n], zero-padded
    steps    how many steps later that is
    weight   the importance weight, if the sampler has one
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lit_rl.task import Task

if TYPE_CHECKING:
    from lit_rl.search.game import Game

MASK = "action_mask"


class Field(NamedTuple):
    """One key of a row."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Layout:
    """What one worker's environments produce."""

    envs: int
    state: dict[str, Field]  # as stored
    # If set, `observation` is the latest so many stored frames, with zeros before a reset.
    stack: int | None = None
    # If set, rewards come after the end: the one environment is a `LateRewards`, and this is the
    # most rows that an episode of it takes.
    longest_episode: int | None = None
    # If set, a job is this many whole games of self-play, laid end to end in one stream.
    games: int | None = None

    @classmethod
    def of_games(cls, game: "Game", games: int) -> "Layout":
        """Describe the self-play of a `GameEnv`, with what the search adds to it."""
        state = {
            "observation": Field((game.features,), "bool"),
            MASK: Field((game.actions,), "bool"),
            "search_policy": Field((game.actions,), "float32"),
            "value_target": Field((), "float32"),
        }
        return cls(1, state, longest_episode=game.longest + 1, games=games)

    def most_rows(self, steps: int) -> int:
        """Return the most rows that a job of so many steps adds to a stream, but for a first."""
        if self.longest_episode is None:
            return steps
        # At worst each step is an episode, with its reset.
        return self.games * self.longest_episode if self.games else 2 * steps + self.longest_episode


class Reckoning(NamedTuple):
    """What an episode came to."""

    rewards: list[float] | None  # of each step; None if the episode must be thrown away
    figures: dict[str, float]  # their recent means are logged


class LateRewards(Protocol):
    """What a TorchRL environment adds, if it can only reward whole episodes.

    Its steps hold `guide`: an action to take in place of the policy's, or -1.
    """

    def begin(self, seed: int, frames: int) -> None:
        """Choose the episode of the next `reset`, given the frames that the run has collected."""

    def finish(self) -> Reckoning:
        """Reward the episode just played."""


class StreamTask(Task):
    """A task whose environment is a batch [N] that resets itself in the step after an end, or
    a batch [1] of `LateRewards`, or a `GameEnv`.

    Its steps hold the state keys, `step_count`, `episode_return`, and optionally `end_of_life`,
    which ends a return but not the episode.
    """

    scores_by_time = False  # then training rests during validation, unless there are cores for both

    @abstractmethod
    def layout(self) -> Layout:
        """Describe the rows, so that a buffer can be sized before any worker starts."""
