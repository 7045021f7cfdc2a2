"""OpenSpiel's deterministic two-player games of perfect information."""

import difflib
from typing import Any

import numpy as np

from lit_rl.errors import InputError, missing_extra, require
from lit_rl.parallel.heartbeat import beat
from lit_rl.tasks.game.interface import Game

PREFIX = "open_spiel:"
_UCT_CONSTANT = 2.0  # the default of OpenSpiel's MCTS example, for results from -1 to 1
_MCTS_MEMORY_MB = 1000


class OpenSpielGame(Game):
    """A state is a `pyspiel.State`.

    Args:
        name: As `pyspiel.load_game` takes it, such as `hex(board_size=7)`.
        parameters: More of the game's parameters.
    """

    def __init__(self, name: str, parameters: dict[str, Any]) -> None:
        self._game = game = _load(name, parameters)
        from open_spiel.python.observation import make_observation

        self.num_actions, self.max_moves = game.num_distinct_actions(), game.max_game_length()
        shape = game.observation_tensor_shape()
        self._observer = make_observation(game)  # which fills one array in place, and so is quick
        self._tensor = self._observer.tensor.reshape(shape if len(shape) == 3 else -1)
        self._span = game.max_utility() - game.min_utility()

    def initial_state(self) -> Any:
        return self._game.new_initial_state()

    def legal_actions(self, state: Any) -> list[int]:
        return state.legal_actions()

    def next_state(self, state: Any, action: int) -> Any:
        return state.child(action)  # which does not check it, and may crash on an illegal one

    def to_play(self, state: Any) -> int:
        return state.current_player()

    def result(self, state: Any) -> float:
        first, second = state.returns()
        return (first - second) / self._span

    def observe(self, state: Any) -> np.ndarray:
        """Give each player channels of their own, and a last one that tells who moves.

        Most of these games show the board from no side, and many do not say whose turn it is.
        """
        player, size = state.current_player(), len(self._tensor)
        self._observer.set_from(state, player)
        observation = np.zeros((2 * size + 1, *self._tensor.shape[1:]), np.float32)
        observation[player * size : (player + 1) * size] = self._tensor
        observation[-1] = player
        return observation

    def board_text(self, state: Any) -> str:
        return str(state).rstrip()

    def move_text(self, state: Any, action: int) -> str:
        return state.action_to_string(action)

    def mcts_actions(self, states: list[Any], simulations: int, seed: int) -> list[int]:
        """Ask OpenSpiel's own MCTS: one random rollout a leaf, with proven results backed up."""
        import pyspiel

        evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
        exploration = _UCT_CONSTANT * self._span / 2
        # Its first simulation only evaluates the root, and leaves it with no move to choose.
        options = exploration, max(simulations, 2), _MCTS_MEMORY_MB, True, seed, False
        bot, actions = pyspiel.MCTSBot(self._game, evaluator, *options), []
        for state in states:
            actions.append(bot.step(state))
            beat()
        return actions


def _load(name: str, parameters: dict[str, Any]) -> Any:
    try:
        import pyspiel
    except ImportError:
        raise InputError(missing_extra(f"task.game={PREFIX}{name}", "open_spiel")) from None
    short_name, known = name.partition("(")[0], pyspiel.registered_names()
    if short_name not in known:
        close = difflib.get_close_matches(short_name, known)
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        raise InputError(f"task.game: OpenSpiel has no game {short_name!r}{hint}")
    try:
        given = pyspiel.game_parameters_from_string(name) | parameters
        game = pyspiel.load_game(short_name, {k: v for k, v in given.items() if k != "name"})
    except (RuntimeError, TypeError, ValueError, LookupError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"task.game: OpenSpiel cannot load {name}: {reason}") from None
    kind, kinds = game.get_type(), pyspiel.GameType
    faults = {
        f"the number of its players is {game.num_players()}": game.num_players() != 2,
        "its players do not move in turn": kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        "it has chance": kind.chance_mode != kinds.ChanceMode.DETERMINISTIC,
        "it has hidden information": kind.information != kinds.Information.PERFECT_INFORMATION,
        "it is not zero-sum": kind.utility
        not in (kinds.Utility.ZERO_SUM, kinds.Utility.CONSTANT_SUM),
        "it has no observation tensor": not kind.provides_observation_tensor,
    }
    reasons = ", and ".join(reason for reason, applies in faults.items() if applies)
    require(
        not reasons,
        f"task.game: {PREFIX}{name} cannot be learned here, since {reasons}. A game needs two "
        "opposed players who move in turn, with no chance and nothing hidden",
    )
    return game
