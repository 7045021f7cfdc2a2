"""SCIP's settings, escalation and cuts."""

from typing import TYPE_CHECKING, Any

from lit_rl.errors import require_extra, require_full_package

require_extra(__name__, "scip", "pyscipopt")

from lit_rl.tasks.cutsel.runtime.selector import CutSelector

if TYPE_CHECKING:
    from lit_rl.tasks.cutsel.task import CutSelection

__all__ = ["CutSelection", "CutSelector"]


def __getattr__(name: str) -> Any:
    """Import the task on first use: it brings torch, which a user of the selector does not need."""
    if name != "CutSelection":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_full_package(name)
    from lit_rl.tasks.cutsel.task import CutSelection

    return CutSelection
