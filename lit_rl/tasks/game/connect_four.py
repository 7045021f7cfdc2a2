"""Connect Four on bitboards, compiled by Numba.

A state is three numbers: the mover's stones, all stones, and how many there are. A cell is bit
`column × (rows + 1) + row`, counted from the bottom. The spare bit above each column keeps lines
from wrapping round.
"""

import numpy as np

from lit_rl.tasks.game.interface import BatchedGame
from lit_rl.utils.compiling import compiled

_OWN, _ALL, _COUNT = range(3)
_PLANES = 8


class ConnectFour(BatchedGame):
    """An action is a column, from 0. The first to have four stones in a line wins."""

    def __init__(self, rows: int = 6, columns: int = 7) -> None:
        is_whole = isinstance(rows, int) and isinstance(columns, int)
        if not is_whole or min(rows, columns) < 4 or (rows + 1) * columns > 63:
            raise ValueError("rows and columns must be 4 or more, with (rows + 1) × columns ≤ 63")
        self._rows, self.num_actions, self.max_moves = rows, columns, rows * columns

    def initial_state(self) -> np.ndarray:
        return np.zeros(3, np.int64)

    def legal_actions(self, states: np.ndarray) -> np.ndarray:
        return _legal(states, self._rows, self.num_actions)

    def next_state(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return _drop(states, actions, self._rows, self.num_actions)

    def to_play(self, states: np.ndarray) -> np.ndarray:
        return states[:, _COUNT] % 2

    def result(self, states: np.ndarray) -> np.ndarray:
        return _results(states, self._rows)

    def observe(self, states: np.ndarray) -> np.ndarray:
        return _planes(states, self._rows, self.num_actions)

    def symmetries(
        self, observation: np.ndarray, policy: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(observation[:, :, ::-1], policy[::-1])]

    def board_text(self, state: np.ndarray) -> str:
        own, other = self.observe(np.array([state]))[0, :2]
        marks = ("O", "X") if state[_COUNT] % 2 else ("X", "O")
        cells = np.select([own, other], marks, ".")[::-1]
        return "\n".join(" ".join(map(str, line)) for line in [*cells, range(self.num_actions)])


@compiled
def _has_four(stones: int, rows: int) -> bool:
    for step in (1, rows, rows + 1, rows + 2):
        pairs = stones & (stones >> step)
        if pairs & (pairs >> 2 * step):
            return True
    return False


@compiled
def _completing(stones: int, rows: int) -> int:
    """Return the cells that would make four with these stones, and some off the board."""
    cells = 0
    for step in (1, rows, rows + 1, rows + 2):
        before, after = stones << step, stones >> step
        cells |= before & (before << step) & ((before << 2 * step) | after)
        cells |= after & (after >> step) & ((after >> 2 * step) | before)
    return cells


@compiled
def _legal(states: np.ndarray, rows: int, columns: int) -> np.ndarray:
    legal = np.zeros((len(states), columns), np.bool_)
    for game, state in enumerate(states):
        if not _has_four(state[_OWN] ^ state[_ALL], rows):
            for column in range(columns):
                legal[game, column] = not state[_ALL] >> (column * (rows + 1) + rows - 1) & 1
    return legal


@compiled
def _drop(states: np.ndarray, actions: np.ndarray, rows: int, columns: int) -> np.ndarray:
    after = np.empty((len(states), 3), np.int64)
    for game, state in enumerate(states):
        bottom = actions[game] * (rows + 1)
        if not 0 <= actions[game] < columns or state[_ALL] >> (bottom + rows - 1) & 1:
            raise ValueError("that column is full, or not on the board")
        after[game, _OWN] = state[_OWN] ^ state[_ALL]
        after[game, _ALL] = state[_ALL] | (state[_ALL] + (1 << bottom))
        after[game, _COUNT] = state[_COUNT] + 1
    return after


@compiled
def _results(states: np.ndarray, rows: int) -> np.ndarray:
    results = np.zeros(len(states))
    for game, state in enumerate(states):
        if _has_four(state[_OWN] ^ state[_ALL], rows):  # which the last to move has made
            results[game] = 1.0 if state[_COUNT] % 2 else -1.0
    return results


@compiled
def _planes(states: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Mark each side's stones and winning cells, the empty and the playable cells, and parities.

    The last two planes tell who moves, and which rows fall to them if the board just fills up.
    """
    planes = np.empty((len(states), _PLANES, rows, columns), np.bool_)
    bottoms = odd_rows = 0
    for column in range(columns):
        bottoms |= 1 << column * (rows + 1)
    for row in range(0, rows, 2):
        odd_rows |= bottoms << row
    for game, state in enumerate(states):
        own, other, empty = state[_OWN], state[_OWN] ^ state[_ALL], ~state[_ALL]
        is_second = -(state[_COUNT] % 2)  # every bit, or none
        wins, losses = _completing(own, rows) & empty, _completing(other, rows) & empty
        playable = state[_ALL] + bottoms
        boards = own, other, wins, losses, empty, playable, is_second, odd_rows ^ is_second
        for plane, board in enumerate(boards):
            for row in range(rows):
                for column in range(columns):
                    planes[game, plane, row, column] = board >> (column * (rows + 1) + row) & 1
    return planes
