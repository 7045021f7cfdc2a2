"""AlphaZero for any game of two players with nothing hidden."""

from lit_rl.tasks.game.interface import BatchedGame, Game
from lit_rl.tasks.game.player import GamePlayer
from lit_rl.tasks.game.task import GameTask

__all__ = ["BatchedGame", "Game", "GamePlayer", "GameTask"]
