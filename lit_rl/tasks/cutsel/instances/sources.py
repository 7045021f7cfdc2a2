"""Finding instances, and dealing them into training, validation and test cases."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from pyscipopt import Model

from lit_rl.errors import InputError, require
from lit_rl.evaluation.paired import LEAST_CASES
from lit_rl.parallel.processes import Processes
from lit_rl.task import Split
from lit_rl.tasks.cutsel.instances.functions import is_function
from lit_rl.tasks.cutsel.instances.generators import ASSORTED, FAMILIES, MIX
from lit_rl.tasks.cutsel.instances.reading import (
    collect_inspections,
    inspect_instance,
    instance_format,
    new_model,
    read_instance,
)
from lit_rl.tasks.cutsel.instances.syntax import Insertions
from lit_rl.utils.files import cache_folder, digest, replacing, visible_files
from lit_rl.utils.logs import get_logger, printable

log = get_logger(__name__)
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
_GENERATOR_VERSION = 1  # raise it with any change to what a generator builds
_ASSORTED_SCALES = (0.8, 0.5, 1.0, 0.65, 1.25)  # in turn, so that sizes vary too
_FOLDER_NAMES = {"train": "train(ing)?", "validation": "val(id(ation)?)?", "test": "test(ing)?"}


@dataclass(frozen=True)
class Instance:
    """A problem in a file."""

    name: str
    path: str
    content: str  # a hash, which follows the problem through renaming and zipping
    family: str = ""
    recipe: tuple[float, int, int, int] | None = None  # scale, split seed, split, number
    insertions: Insertions = ()

    def file(self) -> Path:
        """Return the file. A generated one is written when it is missing, or was cut short."""
        path = Path(self.path)
        if self.recipe is not None and not (path.exists() and b"ENDATA" in path.read_bytes()[-10:]):
            scale, *seed = self.recipe
            model = FAMILIES[self.family](np.random.default_rng(seed), scale)
            model.hideOutput()
            with replacing(path) as scratch:
                model.writeProblem(str(scratch), verbose=False)
            model.free()
        return path

    def open(self, parameters: dict[str, Any]) -> Model:
        """Return a silent model that holds it."""
        model, path = new_model(parameters), self.file()
        try:
            read_instance(model, path, self.insertions)
        except OSError:
            model.free()
            raise InputError(f"{path}: could be read at the start, but no longer") from None
        return model


def families(source: str) -> Sequence[str] | None:
    """Return the generators that a source names, or None if it is a path."""
    names = {"mix": MIX, "assorted": ASSORTED}.get(source) or source.split("+")
    return names if all(name in FAMILIES for name in names) else None


def generate(
    names: Sequence[str], scale: float, seed: int, split: Split, count: int
) -> list[Instance]:
    """Describe instances of the families in turn. No two splits share a random stream."""
    instances = []
    for index in range(count):
        number, family = index // len(names), names[index % len(names)]
        size = _ASSORTED_SCALES[number % len(_ASSORTED_SCALES)] if names is ASSORTED else 1
        recipe = float(scale * size), seed, SPLITS.index(split), number
        content = digest(_GENERATOR_VERSION, family, recipe)
        # Another NumPy may draw another instance. It keeps the identity, or no run could resume.
        path = cache_folder() / "instances" / f"{digest(content, np.__version__)}.mps"
        instances.append(Instance(f"{family}-{split}-{number}", str(path), content, family, recipe))
    return instances


def split_folders(source: str) -> dict[Split, str]:
    """Return a folder's train, validation and test subfolders, if it has more than one of them."""
    children = sorted(child for child in Path(source).expanduser().glob("*") if child.is_dir())
    found = {
        split: str(child)
        for split in SPLITS
        for child in children
        if re.fullmatch(_FOLDER_NAMES[split], child.name, re.IGNORECASE)
    }
    return found if len(found) > 1 else {}


def absolute(source: str | None) -> str | None:
    """Return a path as it would be meant from anywhere, and any other source as it is."""
    if not source or families(source) or is_function(source):
        return source
    return str(Path(source).expanduser().absolute())


def find(source: str, option: str, workers: int | None = None) -> list[Instance]:
    """Check every instance in a folder, or one file. Copies of one problem count once."""
    root = Path(source).expanduser()
    if not source or not root.exists():
        known = ["mix", "assorted", *FAMILIES]
        hint = ", ".join(get_close_matches(source, known, 1) or known)
        raise InputError(
            f"{option}: {source!r} is no file, folder, module:function or generator ({hint})"
        )
    paths = list(filter(instance_format, visible_files(root))) if root.is_dir() else [root]
    require(paths, f"{root}: no .mps, .lp or .cip file in this folder")
    with closing(Processes(workers)) as pool:
        futures = [pool.call(inspect_instance, path) for path in paths]
        inspections = collect_inspections(paths, (future.result() for future in futures))
    instances: dict[str, Instance] = {}
    for path, (content, insertions) in zip(paths, inspections, strict=True):
        name = printable(path.relative_to(root).as_posix() if root.is_dir() else path.name)
        if content in instances:
            log.info(f"{printable(path)} is a copy of {instances[content].name}, and is left out.")
        else:
            instances[content] = Instance(
                name, str(path.absolute()), content, insertions=insertions
            )
    return list(instances.values())


def shuffled(instances: Sequence[Instance], seed: int) -> list[Instance]:
    """Order instances by seed and content, whatever their names and wherever they lie."""
    return sorted(instances, key=lambda instance: digest(seed, instance.content))


def by_name(instances: Sequence[Instance]) -> list[Instance]:
    """Order instances as people would, with `day9` before `day10`."""

    def key(instance: Instance) -> list[int | str]:
        parts = re.split(r"(\d+)", instance.name)
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    return sorted(instances, key=key)


def deal(
    instances: Sequence[Instance], counts: dict[Split, int | None]
) -> dict[Split, list[Instance]]:
    """Give each split its count. By default the held-out ones get a quarter each."""
    rest, dealt = list(instances), {}
    # Up to a third, if that makes enough cases for a verdict.
    held_out = max(len(instances) // 4, min(len(instances) // 3, LEAST_CASES))
    for split in reversed(SPLITS):
        default = len(rest) if split == "train" else held_out
        count = counts[split] or default
        dealt[split], rest = rest[:count], rest[count:]
    if not dealt["train"]:
        raise InputError(
            f"task.validation_cases and task.test_cases leave none of the {len(instances)} "
            "instances for training"
        )
    return dealt
