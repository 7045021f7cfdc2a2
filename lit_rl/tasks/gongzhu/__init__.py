"""The card game Gongzhu, learned by self-play."""

from lit_rl.tasks.gongzhu.names import score
from lit_rl.tasks.gongzhu.player import Player
from lit_rl.tasks.gongzhu.task import Gongzhu

__all__ = ["Gongzhu", "Player", "score"]
