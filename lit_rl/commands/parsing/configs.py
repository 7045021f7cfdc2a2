"""Finding config files, and checking them before the parser sees them."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lit_rl.commands.parsing.values import load_yaml
from lit_rl.configs import packaged
from lit_rl.errors import InputError, require
from lit_rl.utils.files import read_text

MOST_BYTES = 2_000_000


class Config(NamedTuple):
    """A file that holds a mapping."""

    path: Path
    text: str
    content: dict[str, Any]


def read_config(name: str, expected: str = "sections such as task, model and data") -> Config:
    """Read a config file by its path, or a packaged one by its name."""
    path = _find(name)
    require(path.stat().st_size <= MOST_BYTES, f"{path}: a config has at most {MOST_BYTES:,} bytes")
    # jsonargparse takes a text that is only `key:` for the name of a file.
    text = f"{read_text(path)}\n#"
    try:
        content = load_yaml(text)
        yaml.load(text, _Checker)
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
    return Config(path, text, content)


class _Checker(yaml.SafeLoader):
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


def _find(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    found = packaged().get(name)
    if found is None:
        known = ", ".join(packaged())
        raise InputError(f"--config {name}: no such file, and not a packaged config ({known})")
    return found
