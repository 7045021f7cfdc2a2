"""What the type of a constructor's option lets jsonargparse make of a saved value."""

import inspect
import os
from collections import abc
from dataclasses import dataclass, is_dataclass
from enum import Enum
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, NewType, Union, get_args, get_origin, get_type_hints

_SCALARS = str, bytes, int, float, NoneType, os.PathLike, Enum
_MAPPINGS = dict, abc.Mapping, abc.MutableMapping
_CONTAINERS = *_MAPPINGS, list, tuple, set, frozenset, abc.Sequence, abc.Iterable


@dataclass(frozen=True)
class Hint:
    """The types that a value may have. One that is not known could be any class."""

    kinds: tuple[Any, ...] = (type,)

    @classmethod
    def of(cls, *annotations: Any) -> "Hint":
        """Flatten unions."""
        kinds: list[Any] = []
        for one in annotations:
            is_union = get_origin(one) in (Union, UnionType)
            kinds += cls.of(*get_args(one)).kinds if is_union else [_unaliased(one)]
        return cls(tuple(kinds))

    @classmethod
    def of_option(cls, owner: type, name: str) -> "Hint":
        """Look an option up, also in the bases that a class may hand its **kwargs on to."""
        for init in (vars(base)["__init__"] for base in owner.__mro__ if "__init__" in vars(base)):
            if (parameter := inspect.signature(init).parameters.get(name)) is None:
                continue
            if parameter.annotation is parameter.empty:
                has_default = parameter.default is not parameter.empty
                return cls.of(type(parameter.default), Any) if has_default else cls.of(Any)
            # This annotation alone, since another may name what only a type checker imports.
            holder = SimpleNamespace(__annotations__={name: parameter.annotation})
            try:
                return cls.of(get_type_hints(holder, inspect.unwrap(init).__globals__)[name])
            except (NameError, TypeError, AttributeError):
                break
        return cls()

    @property
    def takes_code(self) -> bool:
        """Whether text could stand for a class, a function or a file of their settings."""
        return not all(_is_scalar(kind) or _origin(kind) in _CONTAINERS for kind in self.kinds)

    @property
    def takes_text(self) -> bool:
        """Whether text is a value in its own right, rather than YAML for a list or mapping."""
        return any(kind is not NoneType and _origin(kind) not in _CONTAINERS for kind in self.kinds)

    def of_item(self, key: Any = None) -> "Hint":
        """Return the hint for an entry of a mapping, or for a list's items."""
        found: list[Any] = []
        for kind in self.kinds:
            if _origin(kind) in _CONTAINERS:
                arguments = [one for one in get_args(kind) if one is not ...] or [Any]
                found += arguments[-1:] if _origin(kind) in _MAPPINGS else arguments
            elif isinstance(kind, type) and is_dataclass(kind):
                found += Hint.of_option(kind, str(key)).kinds
            else:
                found.append(kind if _is_scalar(kind) else type)
        return Hint.of(*found)


def _unaliased(kind: Any) -> Any:
    return kind.__supertype__ if isinstance(kind, NewType) else kind


def _origin(kind: Any) -> Any:
    return get_origin(kind) or kind


def _is_scalar(kind: Any) -> bool:
    """`Any` counts: only a `class_path`, which is looked for everywhere, makes it name code."""
    origin = _origin(kind)
    return origin in (Any, Literal) or (isinstance(origin, type) and issubclass(origin, _SCALARS))
