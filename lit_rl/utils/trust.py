"""Refusing to import what only a checkpoint names."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from lit_rl.errors import require
from lit_rl.utils.imports import import_class
from lit_rl.utils.type_hints import Hint

# Where the parser would take text for a class, or for the name of a file of settings.
_SECTIONS = {"config", "init_args", "task", "model", "data", "trainer", "policy", "sampler"}
_SECTIONS |= {"target", "epsilon", "weights", "stop", "benchmark", "checkpoint", "replicas"}
_SECTIONS |= {"callbacks", "logger", "plugins", "profiler", "strategy", "accelerator"}
_TAKE_SHORT_NAMES = {"profiler", "strategy", "accelerator"}  # such as `ddp`
_TEXTS = {"name", "ckpt_path", "init_from", "default_root_dir"}  # of `fit`, which no class declares
_OUTERMOST = {"", "values", "trainer"}  # where those stand


@dataclass(frozen=True)
class Trust:
    """What a checkpoint may import from outside this package. An import runs code."""

    modules: tuple[str, ...] = ()  # these, and all beneath them
    own_words: str = ""  # the user's flags and config files: whatever they name in full

    @classmethod
    def of(cls, modules: Sequence[str] | None, own_words: Sequence[str] = ()) -> "Trust":
        """Take `--trust` or `trust=`, where a bare string is one module."""
        names = (modules,) if isinstance(modules, str) else tuple(modules or ())
        return cls(names, "\n".join(own_words))

    def require(self, name: str, origin: object) -> None:
        """Refuse a `module.Class` or `module:Id` that the user has neither named nor trusted."""
        module = _module_of(name)
        require(
            any(f"{module}.".startswith(f"{one}.") for one in ("lit_rl", *self.modules))
            or re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", self.own_words),
            f"{origin}: names {name}, which is not in lit_rl. If you trust that code, add "
            f"--trust {module} (in Python, trust=[{module!r}])",
        )

    def require_all(self, settings: Any, origin: object) -> None:
        """Refuse saved settings that name such a class, or give one of ours such a name."""
        for name in chain(_shorthands(settings, Hint(), origin), _named(settings, origin)):
            self.require(name, origin)


def outside_modules(settings: Any) -> list[str]:
    """List the modules that a user would have to trust, to load these settings again."""
    modules = map(_module_of, _named(settings, "config"))
    return sorted({module for module in modules if not module.startswith("lit_rl.")})


def _named(settings: Any, origin: object) -> Iterator[str]:
    """Yield each name before importing it, so that the caller can still refuse."""
    if isinstance(settings, dict):
        if "class_path" in settings:
            yield (path := str(settings["class_path"]))
            if imports := getattr(import_class(path, object, str(origin)), "imports", None):
                yield from imports(settings.get("init_args") or {})
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        for item in settings:
            yield from _named(item, origin)


def _shorthands(value: Any, hint: Hint, origin: object, key: str = "") -> Iterator[str]:
    """jsonargparse has more ways to name a class than `class_path`. `fit` saves none of them."""
    complaint = (
        f"{origin}: its config holds {key or 'a value'} in a form that could name code to run"
    )
    if isinstance(value, dict) and "class_path" in value:
        options = value.get("init_args") or {}
        require(value.keys() <= {"class_path", "init_args"} and _has_plain_keys(options), complaint)
        yield (path := str(value["class_path"]))
        kind = import_class(path, object, str(origin))
        if path.startswith("lit_rl."):  # whose modules also hold what they have imported
            yield f"{kind.__module__}.{kind.__name__}"
        for name, item in options.items():
            yield from _shorthands(item, Hint.of_option(kind, name), origin, name)
    elif isinstance(value, dict):
        require(not hint.takes_code or _has_plain_keys(value), complaint)
        for name, item in value.items():
            inner = Hint.of(str) if name in _TEXTS and key in _OUTERMOST else hint.of_item(name)
            yield from _shorthands(item, inner, origin, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _shorthands(item, hint.of_item(), origin, key)
    elif isinstance(value, str):
        require(hint.takes_text and not _spells_a_class(value), complaint)
        if not hint.takes_code:
            return
        if re.fullmatch(r"\w+(\.\w+)+", name := value.strip()) and _exists(name.split(".")[0]):
            yield name
        elif key in _SECTIONS:
            require(key in _TAKE_SHORT_NAMES and name.isidentifier(), complaint)
        if key in _SECTIONS or hint != Hint():
            require(not os.path.exists(name), complaint)  # noqa: PTH110 (Path's fails on long text)


def _has_plain_keys(options: Any) -> bool:
    return isinstance(options, dict) and all(
        re.fullmatch(r"(?!dict_kwargs)\w+", str(name)) for name in options
    )


def _spells_a_class(value: Any) -> bool:
    """Whether the parser could read a `class_path` out of some text, however it is escaped."""
    import yaml  # not at the top, which `--help` runs

    if isinstance(value, dict | list | tuple):
        return any(map(_spells_a_class, value.items() if isinstance(value, dict) else value))
    if not isinstance(value, str):
        return False
    for load in (yaml.safe_load, ast.literal_eval):
        with suppress(Exception):  # whatever a parser raises, it has read no class
            if (loaded := load(value)) != value and _spells_a_class(loaded):
                return True
    return "class_path" in value


def _exists(package: str) -> bool:
    """Look for a top-level package, which runs none of it."""
    here = PathFinder.find_spec(package, [str(Path.cwd())])
    return package in sys.modules or bool((here and here.loader) or find_spec(package))


def _module_of(name: str) -> str:
    return name.rpartition(":" if ":" in name else ".")[0]
