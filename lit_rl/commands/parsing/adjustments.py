"""Where the commands depart from jsonargparse's reading of values."""

import re
from copy import deepcopy
from itertools import pairwise
from typing import Any

import yaml
from jsonargparse import _typehints, get_loader, set_loader

_SWITCH = re.compile(r"\b(on|off|yes|no)\b", re.IGNORECASE)
_stock_loader = get_loader("yaml")


def adjust_jsonargparse() -> None:
    """Call this before parsing. Its nested parsers take no options, so it holds for the process."""
    set_loader("yaml", load_yaml, (yaml.YAMLError,))
    vars(_typehints)["deepcopy"] = _copy_for_item


def load_yaml(text: str) -> Any:
    """Read a value as the parser does."""
    return _stock_loader(with_named_keys(text))


def with_named_keys(text: str) -> str:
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


def _copy_for_item(state: Any) -> Any:
    """It copies its state for each item of a list, and so the whole list, which it only reads."""
    wholes = [state.get("orig_val"), state.get("prev_val")] if isinstance(state, dict) else []
    return deepcopy(state, {id(whole): whole for whole in wholes})
