"""Join ordering in PostgreSQL."""

from lit_rl.tasks.joinorder.serving.plan import Plan
from lit_rl.tasks.joinorder.serving.planner import JoinPlanner
from lit_rl.tasks.joinorder.task import JoinOrdering

__all__ = ["JoinOrdering", "JoinPlanner", "Plan"]
