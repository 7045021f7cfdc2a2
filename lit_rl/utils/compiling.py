"""Compiling with Numba, wherever the package is installed."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call, and cache the code if any folder can be written."""
    try:
        return njit(cache=True)(function)
    except RuntimeError:  # Numba's answer to a read-only install with no writable HOME
        return njit(function)
