"""Tic-tac-toe in the plain form. See docs/game_tutorial.md."""

import numpy as np

from lit_rl.tasks.game import Game

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


class TicTacToe(Game):
    """A state is a string of nine cells, each X, O or a dot. An action is a cell."""

    num_actions = 9
    max_moves = 9

    def initial_state(self):
        return "." * 9

    def legal_actions(self, state):
        if self.result(state) != 0:
            return []
        return [cell for cell in range(9) if state[cell] == "."]

    def next_state(self, state, action):
        if state[action] != ".":
            raise ValueError("that cell is taken")
        return state[:action] + "XO"[self.to_play(state)] + state[action + 1 :]

    def to_play(self, state):
        return state.count("X") - state.count("O")

    def result(self, state):
        for a, b, c in LINES:
            if state[a] == state[b] == state[c] != ".":
                return 1 if state[a] == "X" else -1
        return 0

    def observe(self, state):
        marks = "OX." if self.to_play(state) else "XO."  # the mover's own come first
        return np.reshape([[cell == mark for cell in state] for mark in marks], (3, 3, 3))

    # The rest is optional.

    def symmetries(self, observation, policy):
        for turns in range(4):
            planes = np.rot90(observation, turns, axes=(1, 2))
            cells = np.rot90(policy.reshape(3, 3), turns)
            yield planes, cells.ravel()
            yield planes[:, ::-1], cells[::-1].ravel()

    def board_text(self, state):
        rows = [f"{row + 1} {' '.join(state[3 * row : 3 * row + 3])}" for row in range(3)]
        return "\n".join(["  a b c", *rows])

    def move_text(self, state, action):
        return "abc"[action % 3] + str(action // 3 + 1)
