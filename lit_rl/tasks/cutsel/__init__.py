"""SCIP's settings, escalation and cuts."""

from typing import TYPE_CHECKING, Any

from lit_rl.tasks.cutsel.runtime.selector import CutSelector

if TYPE_CHECKING:
    from lit_rl.tasks.cutsel.task import CutSelection

__all__ = ["CutSelection", "CutSelector"]


def __getattr__(name: str) -> Any:
    """Import the task on first use: it brings torch, which a user of the selector does not need."""
    if name != "CutSelection":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lit_rl.tasks.cutsel.task import CutSelection

    return CutSelection
