"""Finding config files, and checking them before the parser sees them."""

import ast
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonargparse import get_loader, set_loader

from lit_rl.configs import packaged
from lit_rl.errors import InputError, require
from lit_rl.utils.files import read_text

MOST_BYTES = 100_000
MOST_VALUES = 1000  # jsonargparse copies a list once for each of its items
MOST_DEPTH = 32  # of lists and mappings
_load_yaml = get_loader("yaml")


class Config(NamedTuple):
    """A file that holds a mapping."""

    path: Path
    text: str
    content: dict[str, Any]


def keep_nested_nulls() -> None:
    """jsonargparse hands `--a.b.c=null` down as Python's `None`, which YAML reads as a word."""

    def load(text: str) -> Any:
        if len(text) > MOST_DEPTH:
            # Flags, and the files that they name. libyaml would overflow the stack.
            require(
                len(text) <= 2 * MOST_BYTES, f"a value has at most {2 * MOST_BYTES:,} characters"
            )
            with suppress(yaml.YAMLError):
                _require_within_limits(text, max(MOST_VALUES, len(text)))
        if "None" in text:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(text)
        return _load_yaml(text)

    set_loader("yaml", load, (yaml.YAMLError,))


def read_config(name: str) -> Config:
    """Read a config file by its path, or a packaged one by its name."""
    path = _find(name)
    require(path.stat().st_size <= MOST_BYTES, f"{path}: a config has at most {MOST_BYTES:,} bytes")
    text = read_text(path)
    try:
        _require_within_limits(text, MOST_VALUES)
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    require(isinstance(content, dict), f"{path}: expected sections such as task, model and data")
    trainer = content.get("trainer")
    require(
        not isinstance(trainer, dict) or not isinstance(trainer.get("max_time"), int),
        f'{path}: write trainer.max_time as "DD:HH:MM:SS", in quotes: YAML took it for a number',
    )
    # jsonargparse takes a text that is only `key:` for the name of a file.
    return Config(path, f"{text}\n#", content)


class _Loader(yaml.SafeLoader):
    """Refuses what would pass in silence, such as a second `trainer:` that replaces the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value:
            name, problem = str(key.value), None
            if name in seen:
                problem = "is given twice"
            elif name == "init_args" and not isinstance(value, yaml.MappingNode):
                problem = "needs keys, indented beneath it"
            elif name == "class_path" and value.tag != self.DEFAULT_SCALAR_TAG:
                problem = "needs the name of a class"
            if problem:
                raise yaml.MarkedYAMLError(problem=f"{name} {problem}", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


@dataclass
class _Node:
    """A list or mapping, or a scalar, with each alias written out."""

    anchor: str | None = None
    is_mapping: bool = False
    values: int = 1  # itself, and all beneath it but the keys
    depth: int = 0
    children: int = 0


def _require_within_limits(text: str, most_values: int) -> None:
    """Measure YAML without building it, which a few aliases could make take for ever."""
    unfinished, anchored = [_Node(values=0)], dict[str | None, _Node]()
    too_deep = f"a config is nested at most {MOST_DEPTH} deep"
    too_many = f"a config has at most {most_values:,} values, with each alias written out"
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(
                _Node(event.anchor, isinstance(event, yaml.MappingStartEvent), depth=1)
            )
            require(len(unfinished) - 1 <= MOST_DEPTH, too_deep)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = unfinished.pop()
            anchored[node.anchor] = node
        elif isinstance(event, yaml.AliasEvent):
            require(all(event.anchor != one.anchor for one in unfinished), too_many)
            node = anchored.get(event.anchor, _Node())
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node()
        else:
            continue
        parent = unfinished[-1]
        is_key = parent.is_mapping and parent.children % 2 == 0
        parent.values += node.values - is_key
        parent.depth, parent.children = max(parent.depth, node.depth + 1), parent.children + 1
        require(node.depth <= MOST_DEPTH, too_deep)
        require(parent.values <= most_values, too_many)


def _find(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    found = packaged().get(name)
    if found is None:
        known = ", ".join(packaged())
        raise InputError(f"--config {name}: no such file, and not a packaged config ({known})")
    return found
