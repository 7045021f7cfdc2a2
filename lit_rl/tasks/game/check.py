"""Playing random games by a user's rules, to name a fault before training meets it."""

import traceback
from collections.abc import Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lit_rl.errors import InputError, require
from lit_rl.tasks.game.interface import BatchedGame, Game
from lit_rl.tasks.game.open_spiel import OpenSpielGame
from lit_rl.tasks.game.rules import RESULT_FAULT, symmetries_of

_MOST_GAMES, _ENOUGH_MOVES = 30, 1000
_ILLEGAL_TRIES = 8  # in each position
_SHOWN_MOVES = 40


class _Facts(NamedTuple):
    """All that the rules say of a state. States themselves need not be comparable."""

    legal: list[int]
    player: int | None = None
    observation: bytes | None = None
    result: float | None = None


def check(game: Game | BatchedGame, name: str) -> int:
    """Raise an `InputError` for the first fault. Return the length of the longest game played."""
    checker, lengths = _Checker(game, name), list[int]()
    while len(lengths) < _MOST_GAMES and sum(lengths) < _ENOUGH_MOVES:
        lengths.append(checker.play_one())
    require(
        len(checker.players) == 2,
        f"task.game: {name}: only player {min(checker.players)} moved in {len(lengths)} random "
        "games. A game needs two opposed players: write a puzzle as a Gymnasium environment",
    )
    return max(lengths)


class _Checker:
    def __init__(self, game: Game | BatchedGame, name: str) -> None:
        self._game, self._name, self._is_batched = game, name, isinstance(game, BatchedGame)
        self._rng, self._moves = np.random.default_rng(0), list[int]()
        self._example: np.ndarray | None = None  # the first observation
        self.players = set[int]()  # who have moved

    def play_one(self) -> int:
        states = [self._start()]
        seen = [self._facts(states[0])]
        while (facts := seen[-1]).legal:
            state = states[-1]
            if len(self._moves) == self._game.max_moves:
                self._fail(f"the game has not ended after max_moves ({len(self._moves)}) moves")
            if self._facts(state) != facts:
                self._fail("legal_actions, to_play or observe changes its input, or is random")
            action = int(self._rng.choice(facts.legal))
            self._call("board_text", state)  # or `play` would be the first to meet their faults
            self._call("move_text", state, action)
            states.append(self._next(state, action))
            if self._facts(state) != facts:
                self._fail("next_state changes the state that it is given: return a changed copy")
            if not isinstance(self._game, OpenSpielGame):
                self._try_illegal_actions(state, facts.legal)
            self._moves.append(action)
            seen.append(self._facts(states[-1]))
        moves = self._moves
        if all(len(facts.legal) < 2 for facts in seen):
            self._fail("the game ends before any player has had a choice")
        if self._is_batched:
            self._try_together(np.stack(states), np.array(moves))
        self._replay(moves, seen)
        self._try_symmetries(moves, seen)
        return len(moves)

    def _start(self) -> Any:
        self._moves = []
        state = self._call("initial_state")
        if self._is_batched and (not isinstance(state, np.ndarray) or state.dtype == object):
            self._fail(f"initial_state must return an array of numbers, not {state!r}")
        return state

    def _next(self, state: Any, action: int) -> Any:
        after = self._ask("next_state", state, action)
        if after is None:
            self._fail("next_state returns None, not the new state")
        if self._is_batched and (after.shape, after.dtype) != (state.shape, state.dtype):
            self._fail(
                f"next_state returns states of shape {after.shape} and type {after.dtype}, "
                f"but was given {state.shape} and {state.dtype}"
            )
        return after

    def _facts(self, state: Any) -> _Facts:
        if not (legal := self._legal(state)):
            result = self._ask("result", state)
            # A `False` would be scored as a draw.
            is_number = isinstance(result, Real) and not isinstance(result, bool)
            if not (is_number and -1 <= float(result) <= 1):
                self._fail(RESULT_FAULT.format(result))
            return _Facts(legal, result=float(result))
        player = self._ask("to_play", state)
        if not (isinstance(player, Integral | np.bool_) and player in (0, 1)):
            self._fail(f"to_play must be 0 or 1, not {player!r}")
        self.players.add(int(player))
        return _Facts(legal, int(player), self._observation(state).tobytes())

    def _legal(self, state: Any) -> list[int]:
        legal, count = self._ask("legal_actions", state), self._game.num_actions
        if self._is_batched:
            if legal.shape != (count,) or legal.dtype != bool:
                found = f"shape {legal.shape} and type {legal.dtype}"
                self._fail(f"legal_actions must give each state {count} booleans, not {found}")
            return np.flatnonzero(legal).tolist()
        if not isinstance(legal, Iterable):
            self._fail(f"legal_actions must return a list of ints, not {legal!r}")
        actions = self._guarded("legal_actions", list, legal)
        for action in actions:
            is_int = isinstance(action, Integral) and not isinstance(action, bool)
            if not (is_int and 0 <= action < count):
                self._fail(f"legal_actions lists {action!r}, not an int from 0 to {count - 1}")
        return sorted(set(map(int, actions)))

    def _observation(self, state: Any) -> np.ndarray:
        seen = self._guarded("observe", np.asarray, self._ask("observe", state))
        if seen.dtype.kind not in "biuf" or not np.isfinite(seen).all():
            self._fail("observe must return booleans or finite numbers")
        if not (1 <= seen.ndim <= 3 and seen.size):
            self._fail(f"observe must return a vector or planes, not the shape {seen.shape}")
        self._example = first = seen if self._example is None else self._example
        if seen.shape != first.shape:
            self._fail(f"observe returns the shape {seen.shape}, but at the start {first.shape}")
        if first.dtype == bool != seen.dtype:
            self._fail(f"observe returns {seen.dtype}, but at the start booleans")
        return seen.astype(np.float32)

    def _try_illegal_actions(self, state: Any, legal: list[int]) -> None:
        illegal = np.setdiff1d(np.arange(self._game.num_actions), legal)
        for action in self._rng.permutation(illegal)[:_ILLEGAL_TRIES].tolist():
            arguments: Any = (
                (state[None], np.array([action])) if self._is_batched else (state, action)
            )
            try:
                self._game.next_state(*arguments)
            except Exception:  # whatever it raises, it has refused
                continue
            self._fail(
                f"next_state accepts the illegal action {action}, which legal_actions leaves out: "
                "list it there, or raise ValueError for it"
            )

    def _try_together(self, states: np.ndarray, moves: np.ndarray) -> None:
        """Ask about a whole game's positions in one batch."""
        live = states[:-1]
        for method, *batch in (
            ("legal_actions", states),
            ("next_state", live, moves),
            ("to_play", live),
            ("observe", live),
            ("result", states[[-1, -1]]),
        ):
            singly = [self._ask(method, *row) for row in zip(*batch, strict=True)]
            together = self._call(method, *(array.copy() for array in batch))
            if np.shape(together) != np.shape(singly) or not np.allclose(together, singly):
                self._fail(f"{method} answers otherwise for a batch than for each state alone")

    def _replay(self, moves: list[int], seen: list[_Facts]) -> None:
        state = self._start()
        for action, facts in zip([*moves, None], seen, strict=True):
            if self._facts(state) != facts:
                self._fail(
                    "the same moves led to another position the second time. A game must have no "
                    "chance, and keep all that changes in the state"
                )
            if action is not None:
                state = self._next(state, action)
                self._moves.append(action)

    def _try_symmetries(self, moves: list[int], seen: list[_Facts]) -> None:
        """Play the game's image under each symmetry, which must look like its images."""
        assert self._example is not None
        shape, self._moves = self._example.shape, []
        found = self._guarded("symmetries", symmetries_of, self._game, shape)
        for features, actions in zip(*(found or ((), ())), strict=True):
            if any((np.sort(one) != np.arange(len(one))).any() for one in (features, actions)) or (
                len(actions) != self._game.num_actions
            ):
                self._fail("symmetries must only rearrange the observation and the policy")
            state, image = self._start(), np.argsort(actions)
            for action, facts in zip(moves, seen, strict=False):
                moved = np.frombuffer(facts.observation or b"", np.float32)[features].tobytes()
                now = self._facts(state)
                if now.observation != moved and not self._moves:
                    break  # it may hold for the rules, though not for where they start
                if (now.observation, now.legal) != (moved, sorted(image[facts.legal].tolist())):
                    self._fail("symmetries rearranges the policy otherwise than the observation")
                state = self._next(state, int(image[action]))
                self._moves.append(int(image[action]))

    def _ask(self, method: str, *arguments: Any) -> Any:
        """Call a method for one position, in either form."""
        if not self._is_batched:
            return self._call(method, *arguments)
        batch = [np.array([argument]) for argument in arguments]
        answer = self._call(method, *batch)
        if not np.array_equal(batch[0][0], arguments[0]):
            self._fail(f"{method} changes the states that it is given: work on a copy")
        if not isinstance(answer, np.ndarray) or answer.shape[:1] != (1,):
            found = f"the shape {answer.shape}" if isinstance(answer, np.ndarray) else repr(answer)
            self._fail(f"{method} must return an array with a row for each state, not {found}")
        return answer[0]

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._guarded(method, getattr(self._game, method), *arguments)

    def _guarded(self, method: str, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:  # a user's code may raise anything
            frames = traceback.extract_tb(error.__traceback__)
            place = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}"
            self._fail(f"{method} raised {error!r} ({place})")

    def _fail(self, fault: str) -> NoReturn:
        shown = ", ".join(map(str, self._moves[:_SHOWN_MOVES]))
        more = ", ..." if len(self._moves) > _SHOWN_MOVES else ""
        where = f"after the actions [{shown}{more}]" if self._moves else "at the start"
        raise InputError(f"task.game: {self._name}, {where}: {fault}") from None
