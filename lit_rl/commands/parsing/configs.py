"""Finding config files, and checking them before the parser sees them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lit_rl.commands.parsing.adjustments import with_named_keys
from lit_rl.configs import packaged
from lit_rl.errors import InputError, require
from lit_rl.utils.files import read_text

MOST_CHARACTERS = 200_000  # of one value, and so of a flag
MOST_BYTES, MOST_VALUES = 2_000_000, 110_000  # the config.yaml of the longest flag fits in these
MOST_DEPTH = 32  # of lists and mappings
TOO_DEEP = f"a config is nested at most {MOST_DEPTH} deep"


class Config(NamedTuple):
    """A file that holds a mapping."""

    path: Path
    text: str
    content: dict[str, Any]


def require_safe_to_load(value: Any, depth: int = 0) -> None:
    """Check each text in a value. jsonargparse loads them as YAML, and libyaml could overflow."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            require_safe_to_load(item, depth)
    elif isinstance(value, str) and len(value) > MOST_DEPTH:
        require(
            len(value) <= MOST_CHARACTERS, f"a value has at most {MOST_CHARACTERS:,} characters"
        )
        require(depth <= MOST_DEPTH, TOO_DEEP)
        with suppress(yaml.YAMLError):  # then it is plain text
            texts = _require_within_limits(value)
            require_safe_to_load([text for text in texts if text != value], depth + 1)


def read_config(name: str, expected: str = "sections such as task, model and data") -> Config:
    """Read a config file by its path, or a packaged one by its name."""
    path = _find(name)
    require(path.stat().st_size <= MOST_BYTES, f"{path}: a config has at most {MOST_BYTES:,} bytes")
    text = read_text(path)
    try:
        require_safe_to_load(_require_within_limits(text))
        content = yaml.load(with_named_keys(text), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    require(isinstance(content, dict), f"{path}: expected {expected}")
    trainer = content.get("trainer")
    require(
        not isinstance(trainer, dict) or not isinstance(trainer.get("max_time"), int),
        f'{path}: write trainer.max_time as "DD:HH:MM:SS", in quotes: YAML took it for a number',
    )
    # jsonargparse takes a text that is only `key:` for the name of a file.
    return Config(path, f"{text}\n#", content)


def read_sub_config(path: Path) -> str:
    """Read a file that stands for one key's value, as in `--data=mine.yaml`."""
    require(path.stat().st_size <= MOST_CHARACTERS, f"{path}: too large to be a config")
    text = read_text(path)
    try:
        require_safe_to_load(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return text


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


def _require_within_limits(text: str) -> list[str]:
    """Measure YAML without building it, which aliases could make endless. Return its scalars."""
    unfinished, anchored = [_Node(values=0)], dict[str | None, _Node]()
    scalars = []
    too_many = f"a config has at most {MOST_VALUES:,} values, with each alias written out"
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(
                _Node(event.anchor, isinstance(event, yaml.MappingStartEvent), depth=1)
            )
            require(len(unfinished) - 1 <= MOST_DEPTH, TOO_DEEP)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node = unfinished.pop()
            anchored[node.anchor] = node
        elif isinstance(event, yaml.AliasEvent):
            require(all(event.anchor != one.anchor for one in unfinished), too_many)
            node = anchored.get(event.anchor, _Node())
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node()
            scalars.append(event.value)
        else:
            continue
        parent = unfinished[-1]
        is_key = parent.is_mapping and parent.children % 2 == 0
        parent.values += node.values - is_key
        parent.depth, parent.children = max(parent.depth, node.depth + 1), parent.children + 1
        require(node.depth <= MOST_DEPTH, TOO_DEEP)
        require(parent.values <= MOST_VALUES, too_many)
    return scalars


def _find(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    found = packaged().get(name)
    if found is None:
        known = ", ".join(packaged())
        raise InputError(f"--config {name}: no such file, and not a packaged config ({known})")
    return found
