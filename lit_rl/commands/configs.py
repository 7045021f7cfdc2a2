"""Finding config files, and checking them before the parser sees them."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonargparse import get_loader, set_loader

from lit_rl.configs import packaged
from lit_rl.errors import InputError, require
from lit_rl.files import read_text

MOST_BYTES = 100_000
MOST_VALUES = 1000  # jsonargparse copies a list once for each of its items
_load_yaml = get_loader("yaml")


class Config(NamedTuple):
    """A file that holds a mapping."""

    path: Path
    text: str
    content: dict[str, Any]


def keep_nested_nulls() -> None:
    """jsonargparse hands `--a.b.c=null` down as Python's `None`, which YAML reads as a word."""

    def load(text: str) -> Any:
        if "None" in text:
            with suppress(ValueError, SyntaxError, TypeError):
                return ast.literal_eval(text)
        return _load_yaml(text)

    set_loader("yaml", load, (yaml.YAMLError,))


def read_config(name: str) -> Config:
    """Read a config file by its path, or a packaged one by its name."""
    path = _find(name)
    require(path.stat().st_size <= MOST_BYTES, f"{path}: a config has at most {MOST_BYTES:,} bytes")
    text = read_text(path)
    try:
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    require(isinstance(content, dict), f"{path}: expected sections such as task, model and data")
    require(
        not list(islice(_values(content), MOST_VALUES, MOST_VALUES + 1)),
        f"{path}: a config has at most {MOST_VALUES:,} values, with each alias written out",
    )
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


def _values(content: Any) -> Iterator[Any]:
    """Yield every value, lists and mappings too. An alias within itself makes them endless."""
    waiting = [content]
    while waiting:
        yield (value := waiting.pop())
        if isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value


def _find(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    found = packaged().get(name)
    if found is None:
        known = ", ".join(packaged())
        raise InputError(f"--config {name}: no such file, and not a packaged config ({known})")
    return found
