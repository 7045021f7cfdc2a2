"""Following configs and flags through the signatures of the classes that they name.

jsonargparse decides what is valid. This prepares its input, and explains its refusals, which name
no file and can run to dozens of lines.
"""

import argparse
import inspect
import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonargparse import ArgumentParser, Namespace

from lit_rl.commands.parsing.adjustments import adjust_jsonargparse, load_yaml
from lit_rl.commands.parsing.configs import TOO_DEEP, Config, read_sub_config, require_safe_to_load
from lit_rl.commands.parsing.messages import one_line, unknown_key, wrong_type
from lit_rl.errors import InputError
from lit_rl.utils.imports import current_folder_searched, import_class
from lit_rl.utils.type_hints import Hint

_NEED_A_CLASS = "task", "model", "data"
_PARSERS_OWN = "config", "print_config", "help", "dict_kwargs"


def parse(
    parser: ArgumentParser,
    words: list[str],
    saved: dict[str, Any] | None,
    options: "Options",
    configs: Mapping[int, Config],
) -> Namespace:
    """Parse a command line on top of a checkpoint's config, or raise an `InputError`."""
    adjust_jsonargparse()
    try:
        require_safe_to_load(saved)
        options.add(saved or {}, "the checkpoint's config")
        words = list(options.add_command_line(words, configs))
        with current_folder_searched():  # for the classes that a list names
            return parser.parse_args(words, namespace=parser.parse_object(saved) if saved else None)
    except argparse.ArgumentError as error:
        raise InputError(options.first_problem() or one_line(str(error))) from None
    except RecursionError:  # each dot in a key is a level too
        raise InputError(TOO_DEEP) from None


class _Given(NamedTuple):
    """One option's value, or else what is wrong with its key."""

    origin: str  # a file, or nothing for a flag
    key: str  # as a flag spells it, without `init_args`
    value: Any = None
    hint: Hint = Hint()
    problem: str | None = None


class Options:
    """The options given so far. `groups` are top-level keys of a fixed class, such as `trainer`."""

    def __init__(self, types: Mapping[str, Any], groups: Mapping[str, type]) -> None:
        self._types, self._groups = {**types, **groups}, groups
        self._classes = dict(groups)  # by key, as last chosen
        self._mappings: dict[str, dict[str, Any]] = {}  # by key, as last given
        self._given: list[_Given] = []

    def add(self, content: dict[str, Any], origin: str) -> None:
        """Take a config's content."""
        self._add_options(origin, "", None, content)

    def add_command_line(self, words: list[str], configs: Mapping[int, Config]) -> Iterator[str]:
        """Take configs and flags in their order, and yield the words to hand the parser."""
        require_safe_to_load([word for index, word in enumerate(words) if index not in configs])
        remaining = deque(enumerate(words))
        while remaining:
            _, word = remaining.popleft()
            flag, has_value, text = word.partition("=")
            if remaining and remaining[0][0] in configs:
                index, text = remaining.popleft()
                self.add(_load(text), str(configs[index].path))
                yield from (word, text)
            elif flag.startswith("--") and has_value:
                yield from self._add_flag(flag[2:], text) or [word]
            elif flag.startswith("--") and remaining and not remaining[0][1].startswith("-"):
                _, text = remaining.popleft()
                yield from self._add_flag(flag[2:], text) or [word, text]
            else:
                yield word

    def first_problem(self) -> str | None:
        """Name the first unknown key or class, or value of a wrong type, with its file."""
        for origin, key, value, hint, problem in self._given:
            if problem is None and value is not None and hint != Hint():
                # A flag's 5 can be text, but a file's cannot.
                is_text = not origin and str in hint.kinds
                problem = None if is_text else wrong_type(key, value, hint)
            if problem:
                return f"{origin}: {problem}" if origin else problem
        return None

    def _add_flag(self, key: str, text: str) -> list[str] | None:
        """Return a config to stand for the flag, if the parser would misread the flag itself.

        It hands a nested option's value down as Python writes it, and YAML reads `None` as a word.
        """
        require_safe_to_load(text)
        section, _, rest = key.partition(".")
        is_nested = "." in rest if section in self._groups else bool(rest)
        value = None if is_nested and text == "None" else _load(text)
        self._add_options("", "", None, {key: value})
        if not is_nested or not _holds_null(value) or section not in self._types:
            return None
        content = self._as_config(section, Hint.of(self._types[section]), rest, value)
        return ["--config", yaml.safe_dump({section: content}, sort_keys=False)]

    def _as_config(self, key: str, hint: Hint, rest: str, value: Any) -> Any:
        """Write out the value of `key` in which the dotted key `rest` is `value`."""
        if not rest:
            return value
        if (kind := self._class_at(key, hint)) is None:
            if key not in self._mappings:  # such as the last item of a list
                problem = f"{key}.{rest}: give this null in a config file"
                raise InputError(self.first_problem() or problem)
            return self._mappings[key]
        name, _, rest = rest.removeprefix("init_args.").partition(".")
        if name in ("class_path", "init_args", "dict_kwargs"):
            return {name: {rest: value} if rest else value}
        inner = self._as_config(f"{key}.{name}", Hint.of_option(kind, name), rest, value)
        is_flat = key in self._groups or (is_dataclass(kind) and key not in self._classes)
        return {name: inner} if is_flat else {"init_args": {name: inner}}

    def _add_options(
        self, origin: str, key: str, kind: type | None, values: dict[Any, Any]
    ) -> None:
        """Take the options of the class at `key`, or with no class the top-level keys."""
        known = list(self._types) if kind is None else _parameters(kind)
        for dotted, value in values.items():
            name, _, rest = str(dotted).partition(".")
            name = name.removesuffix("+")  # which appends to a list
            inner = f"{key}.{name}" if key else name
            if rest:
                value = {rest: value}
            if name == "init_args" and isinstance(value, dict):
                self._add_options(origin, key, kind, value)
            elif name in known and not str(dotted).endswith("+"):
                hint = Hint.of(self._types[name]) if kind is None else Hint.of_option(kind, name)
                self._add_value(origin, inner, hint, value, is_partial=bool(rest))
            elif name not in (*known, "class_path", *_PARSERS_OWN):
                self._given.append(_Given(origin, inner, problem=unknown_key(inner, known)))

    def _add_value(self, origin: str, key: str, hint: Hint, value: Any, is_partial: bool) -> None:
        if isinstance(value, str) and not hint.takes_plain_text and hint != Hint():
            if os.path.isfile(value):  # noqa: PTH113 (Path's fails on long text)
                origin, value = value, _load(read_sub_config(Path(value)))
            elif hint.classes and not isinstance(_load(value), dict | list):
                value = {"class_path": value}
        if hint.classes and isinstance(value, dict) and not hint.takes_mapping:
            if isinstance(path := value.get("class_path"), str):
                self._choose_class(origin, key, hint, path)
            if kind := self._class_at(key, hint):
                self._add_options(origin, key, kind, value)
            elif key in _NEED_A_CLASS:
                problem = (
                    f"{key} has no class_path: an overlay goes after --config cutsel or the like"
                )
                self._given.append(_Given(origin, key, problem=problem))
            return
        if hint.takes_mapping:
            earlier = self._mappings.pop(key, {})
            if isinstance(value, dict):
                self._mappings[key] = earlier | value if is_partial else value
        self._given.append(_Given(origin, key, value, hint))

    def _choose_class(self, origin: str, key: str, hint: Hint, path: str) -> None:
        by_name = {kind.__name__: kind for kind in _with_subclasses(*hint.classes)}
        try:
            base = hint.classes[0] if len(hint.classes) == 1 else object
            self._classes[key] = by_name.get(path) or import_class(path, base, key)
        except InputError as error:
            self._given.append(_Given(origin, key, problem=str(error)))

    def _class_at(self, key: str, hint: Hint) -> type | None:
        """Return the class that was chosen, or else the only one that the type allows."""
        if key in self._classes or key in _NEED_A_CLASS:
            return self._classes.get(key)
        others = [kind for kind in hint.kinds if kind is not type(None)]
        return hint.classes[0] if len(others) == 1 and hint.classes else None


def _load(text: str) -> Any:
    """Read a value as the parser would."""
    if text.strip():
        with suppress(yaml.YAMLError, ValueError):
            return load_yaml(text)
    return text


def _holds_null(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_null, value.values() if isinstance(value, dict) else value))
    return value is None


def _parameters(kind: type) -> list[str]:
    """List a class's options, with those of the bases that it hands its **kwargs on to."""
    names = []
    for init in (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)):
        _, *parameters = inspect.signature(init).parameters.values()
        names += [one.name for one in parameters if one.kind is not one.VAR_KEYWORD]
        if all(one.kind is not one.VAR_KEYWORD for one in parameters):
            break
    return names


def _with_subclasses(*bases: type) -> list[type]:
    return [
        kind for base in bases for kind in (base, *_with_subclasses(*type.__subclasses__(base)))
    ]
