"""jsonargparse as the commands use it: with null checked, and an error in one line."""

import ast
import copy
import json
from argparse import Action, ArgumentError
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, NoReturn

import yaml
from jsonargparse import ArgumentParser, Namespace, _typehints, set_loader

from lit_rl.commands.parsing.configs import Config
from lit_rl.commands.parsing.messages import Refusal, explain
from lit_rl.commands.parsing.values import TOO_DEEP, load_yaml, require_shallow
from lit_rl.errors import InputError
from lit_rl.utils.imports import current_folder_searched

_LINKED = "task", "spaces"  # of `data` and `model.policy`: null until the task has been built


class Parser(ArgumentParser):
    """jsonargparse makes one of these for each class that a config names, too."""

    is_outermost = False
    _typed: ClassVar[list[str]]  # the value of the flag that is being read

    def _get_values(self, action: Action, words: list[str]) -> Any:
        """A nested flag's value is read as YAML on its way down, which loses text such as NULL."""
        if self.is_outermost:
            Parser._typed = words
        is_text = getattr(action, "_typehint", None) is str
        return super()._get_values(action, [*(self._typed if is_text else map(_with_nulls, words))])

    def validate(self, namespace: Namespace, *_: Any, **options: Any) -> None:
        """Check a null against its key's type as well, where the default lets any through."""
        given = namespace.clone()
        for key in _LINKED:
            if given.get(key) is None:
                given.pop(key)
        super().validate(given, **options | {"skip_unset": False})

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        keys = {action.dest: getattr(action, "_typehint", None) for action in self._actions}
        raise Refusal(message, keys) from ex


def parse(
    parser: Parser, words: list[str], saved: dict[str, Any] | None, configs: Mapping[int, Config]
) -> Namespace:
    """Parse a command line on top of a checkpoint's config, or raise an `InputError`."""
    set_loader("yaml", load_yaml, (yaml.YAMLError,))  # for the process, and so for nested parsers
    vars(_typehints)["deepcopy"] = _copy_for_item
    try:
        return _parse(parser, words, saved)
    except InputError as error:
        origin = _origin(str(error), parser, words, saved, configs)
        raise InputError(f"{origin}: {error}" if origin else str(error)) from None


def _origin(
    problem: str,
    parser: Parser,
    words: list[str],
    saved: dict[str, Any] | None,
    configs: Mapping[int, Config],
) -> str | None:
    """Find the file with which a problem first appears. jsonargparse names none."""

    def fails(count: int) -> bool:
        try:
            _parse(parser, [word for word in words[:count] if "--print_config" not in word], saved)
        except InputError as error:
            return str(error) == problem
        return False

    if saved and fails(0):
        return "the checkpoint's config"
    for index, word in enumerate(words):
        if index in configs:
            file, flag = str(configs[index].path), index - 1
        elif word.endswith((".yaml", ".yml", ".json")):  # as in --data=mine.yaml
            file, flag = word.rpartition("=")[2], index if "=" in word else index - 1
        else:
            continue
        if fails(index + 1) and not fails(flag):
            return file
    return None


def _parse(parser: Parser, words: list[str], saved: dict[str, Any] | None) -> Namespace:
    def attempt() -> Namespace:
        fresh = copy.copy(parser)  # a parser remembers --print_config
        fresh.is_outermost = True
        return fresh.parse_args(words, namespace=fresh.parse_object(saved) if saved else None)

    require_shallow(saved)
    try:
        try:
            return attempt()
        except ArgumentError as error:
            if "No module named" not in str(error):
                raise
        with current_folder_searched():  # only now, or libraries would look there too
            return attempt()
    except ArgumentError as error:
        raise InputError(explain(error)) from None
    except RecursionError:  # each dot in a key is a level too
        raise InputError(TOO_DEEP) from None


def _copy_for_item(state: Any) -> Any:
    """jsonargparse copies a whole list for each of its items: 5 s for 2,000. It only reads it."""
    wholes = [state.get("orig_val"), state.get("prev_val")] if isinstance(state, dict) else []
    return copy.deepcopy(state, {id(whole): whole for whole in wholes})


def _with_nulls(text: str) -> str:
    """A nested option's value is handed down as Python writes it, and to YAML `None` is a word."""
    if "None" in text:
        with suppress(SyntaxError, ValueError, TypeError, MemoryError):  # it is not Python's
            return json.dumps(ast.literal_eval(text), ensure_ascii=False)
    return text
