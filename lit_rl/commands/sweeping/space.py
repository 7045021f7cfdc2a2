"""A sweep's space: a range or a list of values for each config key."""

import json
import math
import re
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from lit_rl.commands.parsing.configs import read_config
from lit_rl.errors import require

MOST_KEYS, MOST_CHOICES = 32, 32
_FORMS = "write a list of values, or {low: A, high: B} with an optional log: true"
_NOT_SEARCHED = ("help", "print_config", "trust", "trainer.default_root_dir")
Space = dict[str, BaseDistribution]


def read_space(path: Path) -> dict[str, Any]:
    """Read a space's file. `distributions` checks its keys and values."""
    require(path.is_file(), f"--space {path}: no such file")
    written = read_config(str(path), "config keys, such as model.lr").content
    require(0 < len(written) <= MOST_KEYS, f"{path}: a space has 1 to {MOST_KEYS} keys")
    return written


def distributions(written: dict[str, Any]) -> Space:
    """Return what Optuna draws from. A choice is the text of its flag, so it can be any value."""
    space: Space = {}
    for key, value in written.items():
        require(re.fullmatch(r"\w+(\.\w+)*", str(key)), f"{key!r} is not a config key")
        require(key not in _NOT_SEARCHED, f"{key} cannot be searched")
        if isinstance(value, list):
            require(0 < len(value) <= MOST_CHOICES, f"{key} needs 1 to {MOST_CHOICES} values")
            space[key] = CategoricalDistribution(list(dict.fromkeys(map(_as_text, value))))
        else:
            space[key] = _range(key, value)
    return space


def extremes(distribution: BaseDistribution) -> list[Any]:
    """Return each choice, or both ends of a range."""
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return [distribution.low, distribution.high]
    assert isinstance(distribution, CategoricalDistribution)
    return list(distribution.choices)


def as_flags(values: dict[str, Any]) -> list[str]:
    """Spell a trial's values for `fit`."""
    return [f"--{key}={value}" for key, value in values.items()]


def _range(key: str, value: Any) -> BaseDistribution:
    is_range = isinstance(value, dict) and value.keys() - {"log"} == {"low", "high"}
    require(is_range and isinstance(value.get("log", False), bool), f"{key}: {_FORMS}")
    low, high = _number(key, value["low"]), _number(key, value["high"])
    log = value.get("log", False)
    require(low < high, f"{key}: the range from {low} to {high} is empty")
    require(low > 0 or not log, f"{key}: a logarithmic range must lie above 0")
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=log)
    return FloatDistribution(low, high, log=log)


def _number(key: str, value: Any) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    require(is_number and math.isfinite(value), f"{key}: {value!r} is not a finite number")
    return value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
