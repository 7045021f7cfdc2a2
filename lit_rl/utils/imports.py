"""Importing what a config names."""

import gc
import importlib
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_rl.errors import InputError, require

_own_folders: set[str] = set()  # those that a module of the user's has been found in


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


def search_current_folder() -> None:
    """Let a command's imports find the user's own modules: last, so that they shadow nothing."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # workers inherit it


def share_own_folders() -> None:
    """Let workers find the modules that `import_module` took from the current folder."""
    sys.path.extend(sorted(_own_folders - set(sys.path)))


def import_module(name: str, option: str) -> ModuleType:
    """Import a module that is installed, or lies in the current folder, and restore `sys.path`."""
    package = name.partition(".")[0]
    try:
        if package in sys.modules or find_spec(package):
            return importlib.import_module(name)
        sys.path.append(here := str(Path.cwd()))  # also for the neighbours that it imports
        try:
            module = importlib.import_module(name)
        finally:
            sys.path.remove(here)
        _own_folders.add(here)
        return module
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
