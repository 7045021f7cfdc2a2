"""A user's game as the search sees it. Shapes: B positions, A actions, F features."""

import math
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from lit_rl.errors import InputError
from lit_rl.search.simulator import Simulator, Symmetries, play_forced_moves, sign_of
from lit_rl.tasks.game.interface import BatchedGame, Game
from lit_rl.tasks.game.loading import imports_of, load_game

RESULT_FAULT = (
    "result must be a number from -1 to 1, not {!r}. Divide a score by its greatest value"
)


class Rules(Simulator):
    """States are records: the user's `state`, with its `legal` actions, `player` and `result`.

    So the user's code is asked each question once, and only where it has an answer.

    Args:
        name: `module:Class` or `open_spiel:NAME`.
        kwargs: The game's options.
        longest: Moves after which a game is stopped as a draw; None is the game's `max_moves`.
        opening_moves: A new game starts after up to so many random moves.
    """

    scale = best_result = 1.0

    def __init__(
        self, name: str, kwargs: dict[str, Any], longest: int | None = None, opening_moves: int = 0
    ) -> None:
        self._arguments, self.opening_moves = (name, kwargs, longest, opening_moves), opening_moves
        self.name, self.source = name, load_game(name, kwargs)
        source = self.source
        self._batched = source if isinstance(source, BatchedGame) else _OneByOne(source)
        self.actions, self.longest = int(source.num_actions), longest or int(source.max_moves)
        first = np.asarray(self._batched.initial_state())
        fields = [("legal", bool, self.actions), ("player", np.int64), ("result", float)]
        self._record = np.dtype([("state", first.dtype, first.shape), *fields], align=True)
        self.initial = self._records(first[None])
        observation = np.asarray(self._batched.observe(first[None]))[0]
        self.features = self.public_features = observation.size
        self.dtype = "bool" if observation.dtype == bool else "float32"
        self.planes = None if observation.ndim == 1 else (1, *observation.shape)[-3:]
        self.symmetries = symmetries_of(source, observation.shape)

    @staticmethod
    def imports(options: dict[str, Any]) -> list[str]:
        return imports_of(options.get("name"))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments  # so that a user's game need not pickle

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.openings(rng.integers(self.opening_moves + 1, size=count), rng)

    def openings(self, lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Make so many [B] random moves, but none after which nobody has a choice."""
        states = np.repeat(self.initial, len(lengths))
        play_forced_moves(self, states)
        for move in range(lengths.max()):
            rows = np.flatnonzero(lengths > move)
            after = self.step(states[rows], random_actions(self.legal(states[rows]), rng))
            goes_on = play_forced_moves(self, after).any(1)
            states[rows[goes_on]] = after[goes_on]
        return states

    def legal(self, states: np.ndarray) -> np.ndarray:
        return states["legal"].copy()

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._records(self._batched.next_state(states["state"].copy(), actions))

    def team(self, states: np.ndarray) -> np.ndarray:
        return states["player"].copy()

    def lead(self, states: np.ndarray) -> np.ndarray:
        return states["result"].copy()

    def observe(self, states: np.ndarray) -> np.ndarray:
        observations = np.zeros((len(states), self.features), self.dtype)
        if len(live := np.flatnonzero(states["legal"].any(1))):
            seen = self._batched.observe(states["state"][live])
            observations[live] = np.reshape(seen, (len(live), -1))
        return observations

    def roll_out(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:  # [B]
        """Play unfinished games to the end at random, and score them for the player to move."""
        if isinstance(self.source, Game):
            results = np.array([_roll_out(self.source, one, rng) for one in states["state"]])
            return sign_of(self, states) * self._in_range(results)
        results, rows = np.zeros(len(states)), np.arange(len(states))
        now, legal = states["state"].copy(), states["legal"]
        for _ in range(self.source.max_moves):
            now = self.source.next_state(now, random_actions(legal, rng))
            legal = self.source.legal_actions(now)
            if not (live := legal.any(1)).all():
                results[rows[~live]] = self.source.result(now[~live])
                now, legal, rows = now[live], legal[live], rows[live]
                if not len(rows):
                    break
        return sign_of(self, states) * self._in_range(results)

    def _records(self, states: np.ndarray) -> np.ndarray:
        records = np.zeros(len(states), self._record)
        records["state"] = states
        records["legal"] = legal = self._batched.legal_actions(states)
        if (live := legal.any(1)).any():
            records["player"][live] = self._batched.to_play(states[live])
            if (strange := records["player"] >> 1).any():  # any but 0 and 1
                self._fail(f"to_play must be 0 or 1, not {records['player'][strange != 0][0]}")
        if not live.all():
            records["result"][~live] = self._batched.result(states[~live])
            self._in_range(records["result"])
        return records

    def _in_range(self, results: np.ndarray) -> np.ndarray:
        """Good play may reach a result that the check's random games did not."""
        if not (fits := np.abs(results := np.asarray(results, float)) <= 1).all():
            self._fail(RESULT_FAULT.format(results[~fits][0].item()))
        return results

    def _fail(self, fault: str) -> NoReturn:
        raise InputError(f"task.game: {self.name}: {fault}")


def random_actions(legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:  # [B, A] -> [B]
    """Draw a legal action for each row, uniformly."""
    return (rng.random(legal.shape, np.float32) + legal).argmax(1)


def symmetries_of(game: Game | BatchedGame, shape: tuple[int, ...]) -> Symmetries | None:
    """Find where a game's symmetries move each entry, by giving them the entries' numbers."""
    features, actions = np.arange(math.prod(shape)), np.arange(game.num_actions)
    pairs = [(features, actions), *game.symmetries(features.reshape(shape).copy(), actions.copy())]
    joined = [np.concatenate([np.ravel(one) for one in pair]) for pair in pairs]
    distinct = np.unique(np.array(joined, np.int64), axis=0)  # sorted, so the identity is first
    if len(distinct) == 1:
        return None
    return Symmetries(*(part.copy() for part in np.hsplit(distinct, [len(features)])))


class _OneByOne(BatchedGame):
    """A plain game over arrays [B] of Python objects."""

    def __init__(self, game: Game) -> None:
        self._game = game

    def initial_state(self) -> np.ndarray:
        return _objects([self._game.initial_state()]).reshape(())

    def legal_actions(self, states: np.ndarray) -> np.ndarray:
        legal = np.zeros((len(states), self._game.num_actions), bool)
        for row, state in zip(legal, states, strict=True):
            row[list(self._game.legal_actions(state))] = True
        return legal

    def next_state(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return _objects(map(self._game.next_state, states, actions.tolist()))

    def to_play(self, states: np.ndarray) -> np.ndarray:
        return np.array([self._game.to_play(state) for state in states])

    def result(self, states: np.ndarray) -> np.ndarray:
        return np.array([self._game.result(state) for state in states])

    def observe(self, states: np.ndarray) -> np.ndarray:
        return np.array([self._game.observe(state) for state in states])


def _objects(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, object)  # `np.array` would unpack a state that is a sequence


def _roll_out(game: Game, state: Any, rng: np.random.Generator) -> float:
    for _ in range(game.max_moves + 1):
        if not (actions := list(game.legal_actions(state))):
            return game.result(state)
        state = game.next_state(state, int(actions[int(rng.random() * len(actions))]))
    return 0.0
