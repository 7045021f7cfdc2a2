"""Importing what a config names."""

import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_rl.errors import InputError, require

_own_folders: set[str] = set()  # those that a module of the user's has been found in
_keeps_own_folders = False


def import_for_good(name: str) -> ModuleType:
    """Import a module that brings torch, and hide all that exists by then from the collector.

    Its walks over those objects take a third of the time to start and exit, and would make each
    fork copy every page.
    """
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]


def keep_own_folders() -> None:
    """Leave such a folder on `sys.path` from then on, as a command may and a library may not."""
    global _keeps_own_folders
    _keeps_own_folders = True


def share_own_folders() -> None:
    """Let workers find the user's modules: last, so that they shadow nothing."""
    sys.path.extend(sorted(_own_folders - set(sys.path)))


def library_path() -> str:
    """Return the PYTHONPATH on which a new interpreter finds this one's libraries, and no more."""
    return os.pathsep.join(folder for folder in sys.path if folder not in _own_folders)


@contextmanager
def current_folder_searched() -> Iterator[None]:
    """Let the imports of a block find the user's modules, and note whether one did.

    At other times the folder is off the path, since libraries try to import modules that they can
    do without, and would run a file of the user's that has such a name.
    """
    if (here := str(Path.cwd())) in sys.path:
        yield
        return
    before = set(sys.modules)
    sys.path.append(here)
    try:
        yield
    finally:
        sys.path.remove(here)
    if any(_lies_in(here, name) for name in sys.modules.keys() - before if "." not in name):
        _own_folders.add(here)
        if _keeps_own_folders:
            share_own_folders()


def _lies_in(folder: str, name: str) -> bool:
    found, loaded = (
        PathFinder.find_spec(name, [folder]),
        getattr(sys.modules[name], "__spec__", None),
    )
    return bool(found and loaded and found.origin == loaded.origin)


def import_module(name: str, option: str) -> ModuleType:
    """Import a module that is installed, or lies in the current folder."""
    package = name.partition(".")[0]
    try:
        if package in sys.modules or find_spec(package):
            return importlib.import_module(name)
        with current_folder_searched():  # also for the neighbours that it imports
            return importlib.import_module(name)
    except Exception as error:  # a user's module may raise anything
        raise InputError(f"{option}: cannot import {name!r}: {error!r}") from None


def import_class(path: str, base: type, option: str) -> Any:
    """Return the subclass of `base` that `module.Class` names."""
    module, _, name = path.rpartition(".")
    require(module, f"{option}: expected module.Class, not {path!r}")
    kind = getattr(import_module(module, option), name, None)
    require(kind is not None, f"{option}: {module} has no {name}")
    require(
        isinstance(kind, type) and issubclass(kind, base),
        f"{option}: {path} is not a {base.__name__}",
    )
    return kind
