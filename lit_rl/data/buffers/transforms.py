"""TorchRL's transforms from a config. jsonargparse cannot build them, as it has no `NestedKey`."""

from collections.abc import Sequence
from typing import Any

from tensordict import TensorDict
from torchrl.envs import Compose, Transform

from lit_rl.errors import InputError, require
from lit_rl.utils.imports import import_class


class BatchTransforms(Compose):
    """Names the transform that fails, which most often was given a key that no batch has."""

    def forward(self, batch: TensorDict) -> TensorDict:
        for transform in self.transforms:
            try:
                batch = transform(batch)
            except Exception as error:  # a transform may raise anything
                raise _failure(transform, batch, error) from None
        return batch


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


def _failure(transform: Transform, batch: TensorDict, error: Exception) -> InputError:
    start = f"data.transforms: {type(transform).__name__}"
    missing = [key for key in transform.in_keys if batch.get(key, None) is None]
    if not missing:
        return InputError(f"{start} failed on a batch: {error!r}")
    known = sorted(map(_as_yaml, batch.keys(include_nested=True, leaves_only=True)))
    return InputError(
        f"{start} reads {_as_yaml(missing[0])}, which no batch has. "
        f"Choose its in_keys among {', '.join(known)}"
    )


def _as_yaml(key: str | tuple[str, ...]) -> str:
    return key if isinstance(key, str) else f"[{', '.join(key)}]"


def _with_tuples(name: str, value: Any) -> Any:
    """A nested key is a tuple, which YAML can only write as a list."""
    if "_keys" not in name or not isinstance(value, list):
        return value
    return [tuple(key) if isinstance(key, list) else key for key in value]
