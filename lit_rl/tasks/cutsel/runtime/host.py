"""What the components in one model share."""

import time
import weakref
from collections.abc import Callable, Collection, Sequence
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
from pyscipopt import Model

from lit_rl.tasks.cutsel.runtime.days import Days
from lit_rl.tasks.cutsel.runtime.overrides import Overrides
from lit_rl.tasks.cutsel.runtime.problem import problem_features


class Solution(NamedTuple):
    """A point outside SCIP."""

    objective: float
    names: Sequence[str]  # [N]
    values: np.ndarray  # [N]


class Host:
    """Runs their callbacks, and keeps track of the parameters that they change.

    PySCIPOpt turns an error in a plugin into a printed traceback and "SCIP: unspecified error!".
    Inside a `with` block on this object, the error is raised as itself when the block ends.

    Args:
        model: Where they are plugged in.
        keep: Parameters that they must leave alone.
        days: What is remembered of earlier solves.
        threads: How many they may use, with the tree's.
    """

    def __init__(self, model: Model, keep: Collection[str], days: Days, threads: int) -> None:
        self.overrides, self.days, self.threads = Overrides(keep), days, threads
        self.seconds = 0.0  # spent in callbacks, the policy included
        self.users_limit_s: float | None = None  # where `limits/time` is only a safety net
        # Python cannot see SCIP's memory, so a cycle through the model could hold gigabytes.
        self._model = weakref.ref(model)
        self._error: BaseException | None = None
        self.in_block = False
        self.unseen: Solution | None = None  # another thread's, until the tree has taken it
        self.shared: dict[str, Any] = {}  # what several would each work out, for one solve
        self._problem: dict[tuple[int, int], np.ndarray] = {}

    def __enter__(self) -> Self:
        self.in_block = True
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        kept, self._error, self.in_block = self._error, None, False
        if kept is not None:
            raise kept

    def call(self, callback: Callable[..., Any], *args: Any) -> Any:
        """Return `callback(model, *args)`, or None once one has failed."""
        started, model = time.perf_counter(), self._model()
        try:
            return None if self._error or model is None else callback(model, *args)
        except BaseException as error:
            if not self.in_block or model is None:
                raise
            self._error = error
            model.interruptSolve()
            return None
        finally:
            self.seconds += time.perf_counter() - started

    def deadline_s(self, model: Model) -> float:
        """Return the user's limit on the solve's time, which is 1e20 if there is none."""
        return self.users_limit_s or model.getParam("limits/time")

    def problem(self, model: Model) -> np.ndarray:
        """Return the `PROBLEM_FEATURES`. They are computed again if the model has grown."""
        size = model.getNVars(transformed=False), model.getNConss(transformed=False)
        if size not in self._problem:
            self._problem = {size: problem_features(model)}
        return self._problem[size]
