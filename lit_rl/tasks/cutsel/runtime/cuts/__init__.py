"""Cut selection at the root, after HEM (Wang et al., ICLR 2023), and when to stop separating."""

from lit_rl.tasks.cutsel.runtime.cuts.component import Cuts

__all__ = ["Cuts"]
