"""TorchRL's transforms from a config. jsonargparse cannot build them, as it has no `NestedKey`."""

from collections.abc import Sequence
from typing import Any

from torchrl.envs import Transform

from lit_rl.errors import InputError, require
from lit_rl.utils.imports import import_class


def named(entry: Any) -> list[tuple[str, Any]]:
    """Return the class paths and arguments in `module.Class` or `{module.Class: arguments}`."""
    if isinstance(entry, str):
        return [(entry, {})]
    require(isinstance(entry, dict), f"data.transforms: expected module.Class, not {entry!r}")
    return [(str(path), arguments or {}) for path, arguments in entry.items()]


def build_transforms(entries: Sequence[Any]) -> list[Transform]:
    """Build those that are named, and keep those that are given as objects."""
    transforms = []
    for entry in entries:
        if isinstance(entry, Transform):
            transforms.append(entry)
        else:
            transforms += [_build(path, arguments) for path, arguments in named(entry)]
    return transforms


def _build(path: str, arguments: Any) -> Transform:
    kind = import_class(path, Transform, "data.transforms")
    try:
        return kind(**{name: _with_tuples(name, value) for name, value in arguments.items()})
    except Exception as error:  # a constructor may raise anything
        raise InputError(f"data.transforms: cannot build {path}: {error!r}") from None


def _with_tuples(name: str, value: Any) -> Any:
    """A nested key is a tuple, which YAML can only write as a list."""
    if "_keys" not in name or not isinstance(value, list):
        return value
    return [tuple(key) if isinstance(key, list) else key for key in value]
