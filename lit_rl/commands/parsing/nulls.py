"""Refusing a null for a key that needs a value, which jsonargparse lets through."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from types import NoneType
from typing import Any, get_args

from jsonargparse import Namespace

from lit_rl.errors import InputError

_LINKED = "data.task", "model.policy.spaces"  # filled in once the task has been built


def refuse_nulls(config: Namespace, sections: Mapping[str, type]) -> None:
    """`sections` are those of a fixed class. The others name their own."""
    for name, value in vars(config).items():
        if name in sections:
            _check_arguments(name, value, sections[name])
        else:
            _check_value(name, value)


def _check_value(key: str, value: Any) -> None:
    if isinstance(value, list):
        for item in value:
            _check_value(key, item)
    elif isinstance(value, Namespace) and "class_path" in value:
        _check_arguments(key, value.get("init_args", Namespace()), resolve_name(value.class_path))


def _check_arguments(key: str, arguments: Namespace | None, kind: type) -> None:
    if arguments is None:
        raise InputError(f"{key} is empty: give its keys, or leave it out")
    for name, value in vars(arguments).items():
        if value is None and f"{key}.{name}" not in _LINKED and not _takes_none(kind, name):
            raise InputError(f"{key}.{name} needs a value, not null")
        _check_value(f"{key}.{name}", value)


def _takes_none(kind: type, name: str) -> bool:
    # A class may hand its **kwargs on to its bases.
    for init in (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)):
        if parameter := inspect.signature(init).parameters.get(name):
            hint = parameter.annotation
            is_unclear = isinstance(hint, str) or hint in (Any, parameter.empty)
            return is_unclear or parameter.default is None or NoneType in get_args(hint)
    return True
