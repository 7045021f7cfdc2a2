"""Large-neighbourhood search, in turn with SCIP's tree, for a solve that has a deadline."""

from lit_rl.tasks.cutsel.runtime.search.component import Search

__all__ = ["Search"]
