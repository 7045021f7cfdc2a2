"""Reading YAML: a config file, or the value of a flag."""

import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

import yaml
from jsonargparse import get_loader

from lit_rl.errors import require

MOST_DEPTH = 32  # of lists and mappings
TOO_DEEP = f"a config is nested at most {MOST_DEPTH} deep"
_SWITCH = re.compile(r"\b(on|off|yes|no)\b", re.IGNORECASE)
_stock_loader = get_loader("yaml")  # it reads 3e-4 as a number, and limits what aliases may add


def load_yaml(text: str) -> Any:
    """Read a value, as the parser is told to."""
    require_shallow(text)
    value = _stock_loader(_with_named_keys(text))
    require_shallow(value)  # which aliases can make deeper
    return value


def require_shallow(value: Any, depth: int = 0) -> None:
    """Refuse nesting that would overflow libyaml's stack. The parser may load any text in it."""
    require(depth <= MOST_DEPTH, TOO_DEEP)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            require_shallow(item, depth + 1)
    elif isinstance(value, str) and len(value) > MOST_DEPTH:
        with suppress(yaml.YAMLError):  # then it is plain text
            for event in yaml.parse(value):
                depth += isinstance(event, yaml.CollectionStartEvent)
                depth -= isinstance(event, yaml.CollectionEndEvent)
                require(depth <= MOST_DEPTH, TOO_DEEP)
                if isinstance(event, yaml.ScalarEvent) and event.value != value:
                    require_shallow(event.value, depth + 1)


def _with_named_keys(text: str) -> str:
    """Quote each key such as `off` or `no`. YAML 1.1 would make both the one key False."""
    parts, done = [], 0
    if _SWITCH.search(text):
        for before, token in pairwise(yaml.scan(text)):
            if not (isinstance(before, yaml.KeyToken) and isinstance(token, yaml.ScalarToken)):
                continue
            if token.plain and _SWITCH.fullmatch(token.value):
                parts += [text[done : token.start_mark.index], f"'{token.value}'"]
                done = token.end_mark.index
    return "".join([*parts, text[done:]])
