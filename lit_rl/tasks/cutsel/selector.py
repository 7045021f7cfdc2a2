"""A trained selector in a user's own program."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pyscipopt import Model

from lit_rl import checkpoint
from lit_rl.checkpoint import SavedPolicy
from lit_rl.imports import Trust
from lit_rl.tasks.cutsel.policy.terms import ALL_ROUNDS, Plan
from lit_rl.tasks.cutsel.solver.plugin import Attachment

TASK_CLASS = "lit_rl.tasks.cutsel.task.CutSelection"


def falls_back(fallback: bool, gained: bool | None) -> bool:
    """Whether a selector leaves SCIP alone. One that was never validated does not."""
    return fallback and gained is False


class CutSelector:
    """A trained policy that plugs into any `pyscipopt.Model`. Get one from `load`.

    Attributes:
        settings: The SCIP parameters it was trained under, ready for `model.setParams`.
        validated: Whether these weights were ever scored on validation cases.
        falls_back: Whether it leaves every round to SCIP, since validation showed no gain.
    """

    def __init__(
        self, saved: SavedPolicy, rounds: int | None, settings: dict[str, Any], fallback: bool
    ) -> None:
        self.settings = dict(settings)
        self.validated = saved.gained is not None
        self.falls_back = falls_back(fallback, saved.gained)
        self._decider = None if self.falls_back else _PolicyDecider(saved)
        self._rounds = rounds or ALL_ROUNDS

    @classmethod
    def load(
        cls, run: str | os.PathLike[str], *, fallback: bool | None = None, trust: Sequence[str] = ()
    ) -> "CutSelector":
        """Load a run folder's best checkpoint, or a checkpoint file.

        Args:
            run: The folder or file.
            fallback: Whether to leave SCIP alone if validation showed no gain. The default is the
                run's `task.fallback`.
            trust: Modules of your own that it may import.
        """
        content = checkpoint.read(run, TASK_CLASS)
        state = content["lit_rl"]["task"]["state"]
        return cls(
            SavedPolicy.from_checkpoint(content, run, Trust.of(trust)),
            state["rounds"],
            state["settings"] | state["parameters"],
            state["fallback"] if fallback is None else fallback,
        )

    def attach(self, model: Model) -> Attachment:
        """Plug into a model before `optimize`. Its parameters stay as they are.

        Put the call in a `with` statement around `optimize` to have an error in the selector
        raised as itself.
        """
        return Attachment(model, self._decider, self._rounds)


class _PolicyDecider:
    """Calls the policy's parts with bare tensors: a TensorDict would cost as much as they do."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._policy: Any = saved.build()

    def plan(self, context: np.ndarray, at_start: bool) -> Plan:
        with torch.inference_mode():
            return self._policy.plan(torch.from_numpy(context), at_start, explore=False)[0]

    def pick(self, context: np.ndarray, cuts: np.ndarray, share: float, room: int) -> list[int]:
        with torch.inference_mode():
            order = self._policy.pick(torch.from_numpy(cuts), share, room, explore=False)[0]
        return order.tolist()
