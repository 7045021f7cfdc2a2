"""From the value of `task.game` to the game that it names."""

import inspect
from numbers import Integral
from typing import Any

from lit_rl.errors import InputError, require
from lit_rl.tasks.game import open_spiel
from lit_rl.tasks.game.interface import BatchedGame, Game
from lit_rl.utils.imports import import_module

_LIMITS = {"num_actions": 100_000, "max_moves": 100_000}


def imports_of(name: object) -> list[str]:
    """List the user's code that loading this game would run."""
    return [] if not name or str(name).startswith(open_spiel.PREFIX) else [str(name)]


def load_game(name: str, kwargs: dict[str, Any]) -> Game | BatchedGame:
    """Build `module:Class` or `open_spiel:NAME` with these options."""
    if name.startswith(open_spiel.PREFIX):
        return open_spiel.OpenSpielGame(name.removeprefix(open_spiel.PREFIX), kwargs)
    module, _, class_name = name.partition(":")
    require(
        all(part.isidentifier() for part in (*module.split("."), class_name))
        and not module.endswith(".py"),
        f"task.game: expected module:Class, such as my_game:MyGame for my_game.py in this folder, "
        f"or open_spiel:NAME, not {name!r}",
    )
    kind = getattr(import_module(module, "task.game"), class_name, None)
    require(kind is not None, f"task.game: {module} has no {class_name}")
    if not (isinstance(kind, type) and issubclass(kind, Game | BatchedGame)):
        raise InputError(
            f"task.game: {name} is no subclass of lit_rl.tasks.game.Game or BatchedGame"
        )
    if inspect.isabstract(kind):
        missing = ", ".join(sorted(kind.__abstractmethods__))
        raise InputError(f"task.game: {name} does not define {missing}")
    try:
        game = kind(**kwargs)
    except Exception as error:  # a user's constructor may raise anything
        raise InputError(f"task.game_kwargs: cannot make {name} with {kwargs}: {error}") from None
    for attribute, most in _LIMITS.items():
        value: Any = getattr(game, attribute, None)
        require(
            isinstance(value, Integral) and 1 <= int(value) <= most,
            f"task.game: {name} must set {attribute} to an int from 1 to {most:,}, not {value!r}",
        )
    return game
