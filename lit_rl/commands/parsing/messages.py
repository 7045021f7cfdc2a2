"""Saying in one line what jsonargparse says in dozens."""

import re
import textwrap
from argparse import ArgumentError
from difflib import get_close_matches
from traceback import extract_tb
from typing import Any

import yaml

from lit_rl.errors import InputError

_KEY = re.compile(r'Parser key "(?!config")(.+?)":')
# With no class_path, the parser tries the base class itself.
_NO_CLASS = re.compile(r"Not a valid subclass of Task|class_path '[\w.]+\.Lightning(Data)?Module'")
_UNKNOWN = re.compile(
    r"Option '(.+)' is not accepted|Group '(.+)' does not accept option '(.+)'"
    r"|unrecognized arguments: --([^= ]+)"
)
_EXPECTED = re.compile(r"Expected a (<class .+?>|typing\..+?)(?:\. Got value|$)", re.MULTILINE)
_VALUE = re.compile(r"(?:Got|Given) value: (.*)")
_CONTAINER = re.compile(r"(list|tuple|dict|Sequence)\[")
_NULL_CONTAINER = re.compile(r"(list|tuple|dict|Sequence)'>. Got value: None")
_PARSERS_OWN = ArgumentError, AttributeError, ImportError, KeyError, TypeError, ValueError


class Refusal(ArgumentError):
    """A parser's error, with the keys that the parser has, and their types."""

    def __init__(self, message: str, keys: dict[str, Any]) -> None:
        super().__init__(None, message)
        self.keys = keys


def explain(error: BaseException) -> str:
    """Name the key, as a flag spells it, and what is wrong with it.

    Each nested parser wraps the error of the next in one that names its own part of the key.
    """
    causes = _causes(error)
    wrappers = [str(one) for one in causes if type(one) is TypeError and _KEY.match(str(one))]
    path = list(dict.fromkeys(_KEY.findall(text)[0] for text in wrappers))
    key, root = ".".join(path), str(causes[-1])
    if path and _NO_CLASS.search(wrappers[0]):
        return f"{path[0]} has no class_path: an overlay goes after --config cutsel or the like"
    keys = next((one.keys for one in reversed(causes) if isinstance(one, Refusal)), {})
    if unknown := _UNKNOWN.match(root):
        return _unknown_key(path, ".".join(filter(None, unknown.groups())), list(keys))
    if wrappers and _EXPECTED.match(root):
        value, hint = _one_line(_VALUE.findall(wrappers[-1])[-1], 100), str(keys.get(path[-1]))
        if _CONTAINER.search(hint) and not _NULL_CONTAINER.search(root):  # it may speak of an item
            hint, value = re.sub(r"\b(\w+\.)+", "", hint), re.sub(r"\bNone\b", "null", value)
            return f"{key} must be {hint}: {value} does not fit"
        if value == "None":
            return f"{key} needs a value, not null"
        kinds = dict.fromkeys(map(_type_name, _EXPECTED.findall(wrappers[-1])))
        return f"{key} must be {' or '.join(kinds)}, not {value}"
    frames = (frame.name for one in causes for frame in extract_tb(one.__traceback__))
    if isinstance(last := causes[-1], yaml.MarkedYAMLError) and last.problem_mark:
        root = f"line {last.problem_mark.line + 1}: {last.problem}"
    elif "<module>" in frames or not isinstance(last, _PARSERS_OWN):
        root = f"cannot import its class: {last!r}"
    return _one_line(f"{key}: {_KEY.sub('', root)}" if key else root, 300)


def root_cause(error: BaseException) -> InputError:
    """Find a constructor's own complaint under the parser's wrapping."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__ or cause.__context__
    return cause or InputError(str(error))


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error.__cause__ else [error]


def _unknown_key(path: list[str], given: str, keys: list[str]) -> str:
    """Cut a key at its first unknown part, and offer the nearest that could stand there."""
    known, parts = [key.split(".") for key in keys], given.split(".")
    for depth, part in enumerate(parts):
        names = {key[depth] for key in known if len(key) > depth and key[:depth] == parts[:depth]}
        if part not in names:
            break
    message = f"{'.'.join([*path, *parts[: depth + 1]])}: no such key"
    nearest = get_close_matches(part, sorted(names), 1, 0.75)
    return f"{message}; did you mean {nearest[0]}?" if nearest else message


def _type_name(text: str) -> str:
    name = re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", text).replace("NoneType", "null")
    return re.sub(r"typing\.Literal\[|[]']", "", name).replace(", ", " or ")


def _one_line(text: str, width: int) -> str:
    """Shorten text between words, so that a password stays in a form that is recognised."""
    return textwrap.shorten(text, width, placeholder=" ...", break_on_hyphens=False)
