"""Finding config files, and making jsonargparse's complaints short."""

import ast
import re
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import get_loader, set_loader

from lit_rl.errors import InputError, require

_load_yaml = get_loader("yaml")


def keep_nested_nulls() -> None:
    """jsonargparse hands `--a.b.c=null` down as Python's `None`, which YAML reads as a word."""

    def load(text: str) -> Any:
        if "None" in text:
            with suppress(ValueError, SyntaxError, TypeError):
                return ast.literal_eval(text)
        return _load_yaml(text)

    set_loader("yaml", load, (yaml.YAMLError,))


def checked_config(name: str) -> Path:
    """Return a config file by its path, or a packaged one by its name, if it holds YAML."""
    path = _find(name)
    try:
        with path.open("rb") as file:
            content = yaml.safe_load(file)
    except (yaml.YAMLError, OSError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    require(isinstance(content, dict), f"{path}: expected sections such as task, model and data")
    trainer = content.get("trainer")
    require(
        not isinstance(trainer, dict) or not isinstance(trainer.get("max_time"), int),
        f'{path}: write trainer.max_time as "DD:HH:MM:SS", in quotes: YAML took it for a number',
    )
    return path


def _find(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    packaged = {p.stem: p for p in Path(str(resources.files("lit_rl.configs"))).glob("*.yaml")}
    if name.removesuffix(".yaml") not in packaged:
        known = ", ".join(sorted(packaged))
        raise InputError(f"--config {name}: no such file, and not a packaged config ({known})")
    return packaged[name.removesuffix(".yaml")]


def concise(error: Exception) -> InputError:
    """Keep the lines of a parser's error that say what is wrong, and drop its echo of values."""
    if "Not a valid subclass of" in str(error) and 'Parser key "task"' in str(error):
        return InputError(
            "task has no class_path: an overlay goes after --config cutsel or the like"
        )
    lines = [line.strip(" -") for line in str(error).splitlines()]
    noise = re.compile(
        r"(Given value|Does not validate against|Subtypes:|Errors:|Expected a <class 'NoneType'>|$)"
    )
    return InputError(
        " ".join(dict.fromkeys(line for line in lines if not noise.match(line)))[:600]
    )


def root_cause(error: BaseException) -> InputError:
    """Find a constructor's own complaint under the parser's wrapping."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, InputError):
        cause = cause.__cause__ or cause.__context__
    return cause or InputError(str(error))
