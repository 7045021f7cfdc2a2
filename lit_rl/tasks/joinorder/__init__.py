"""Join ordering in PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lit_rl.errors import require_extra, require_full_package

require_extra(__name__, "postgres", "pglast", "psycopg2")

from lit_rl.tasks.joinorder.serving.plan import Plan
from lit_rl.tasks.joinorder.serving.store import PlanStore

if TYPE_CHECKING:
    from lit_rl.tasks.joinorder.serving.planner import JoinPlanner
    from lit_rl.tasks.joinorder.task import JoinOrdering

__all__ = ["JoinOrdering", "JoinPlanner", "Plan", "PlanStore"]
_HEAVY = {"JoinOrdering": "task", "JoinPlanner": "serving.planner"}


def __getattr__(name: str) -> Any:
    """Import on first use what brings torch and Numba, which a user of the store does not need."""
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_full_package(name)
    return getattr(import_module(f"{__name__}.{_HEAVY[name]}"), name)
