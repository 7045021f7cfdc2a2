"""Cut selection inside SCIP."""

from lit_rl.tasks.cutsel.selector import CutSelector
from lit_rl.tasks.cutsel.task import CutSelection

__all__ = ["CutSelection", "CutSelector"]
