"""A TorchRL environment around one real SCIP solve."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase

from lit_rl.episodes import Outcome
from lit_rl.task import Case, Measure
from lit_rl.tasks.cutsel.runtime.component import STOCK_CHOICE, Component
from lit_rl.tasks.cutsel.runtime.layers import Arrays
from lit_rl.tasks.cutsel.training.journal import Journal
from lit_rl.tasks.cutsel.training.measures import COLUMNS, failure_reward, final_reward
from lit_rl.tasks.cutsel.training.solving import open_case
from lit_rl.tasks.cutsel.training.threaded import Request, ThreadedSolve


class SolveEnv(EnvBase):
    """Each step answers one component's question. The reward comes at the end.

    Args:
        parameters: SCIP's parameters.
        components: Who asks.
        measure: What is rewarded.
        blind_share: The share of seeds for which the problem's features are all 0.
        journal: Of the series, if the cases are one.
    """

    is_deadline = False

    def __init__(
        self,
        parameters: dict[str, Any],
        components: Sequence[Component],
        measure: Measure,
        blind_share: float = 0.0,
        journal: Journal | None = None,
    ) -> None:
        super().__init__(device="cpu")
        self._journal = journal
        self._scip_parameters, self._components, self._measure = parameters, components, measure
        self._blind_share, self._is_blind = blind_share, False
        self._case: Case | None = None
        self._solve: ThreadedSolve | None = None
        self._asked: Request | None = None
        self._forfeits = self._has_asked = False
        self._started = self._system_s = 0.0
        self._blanks = {key: a for one in components for key, a in one.observations().items()}
        actions = {key: a for one in components for key, a in one.actions().items()}
        ragged = [key for one in components for key in one.ragged]
        self.observation_spec, self.action_spec = (
            _spec(self._blanks, ragged),
            _spec(actions, ragged),
        )
        self.reward_spec = Unbounded((1,))

    def assign(self, case: Case, seed: int) -> None:
        """Choose the case of the next `reset`. Its SCIP seed is shifted by `seed`."""
        self._case, self._forfeits = replace(case, seed=case.seed + seed), False
        # By the seed, so that samples which are compared with each other have seen the same.
        self._is_blind = random.Random(seed).random() < self._blind_share

    def forfeit(self) -> None:
        """End the assigned episode as a failure, once its opening questions are answered."""
        self._forfeits = True

    def finish(self, episode: TensorDict) -> Outcome:
        """Report on the solve that has just ended, and free it."""
        assert self._running.row is not None
        row, attachment = self._running.row, self._running.attachment
        measures = {name: row.get(name, math.nan) for name in COLUMNS if name != "objective"}
        offered = row.get("cuts_offered")
        measures["share_kept"] = row["cuts_kept"] / offered if offered else math.nan
        measures["unfinished"] = not row["finished"]
        for name, component in attachment.components.items():
            measures[f"used_{name}"] = set(component.report().values()) != {STOCK_CHOICE}
        if self._journal and self._case and row["status"] != "error":
            self._journal.add(self._case, self._running.model)
        started = time.perf_counter()
        self._free()
        system_s = self._system_s + time.perf_counter() - started - attachment.seconds
        skip = None if self._has_asked else "in which no component asks anything"
        return Outcome(measures, skip=skip, system_s=system_s, truncated=not row["finished"])

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._free()
        super().close(raise_if_closed=raise_if_closed)

    @property
    def _running(self) -> ThreadedSolve:
        if self._solve is None:
            raise RuntimeError("assign a case, and reset, before stepping")
        return self._solve

    def _reset(self, tensordict: TensorDict | None = None, **kwargs: Any) -> TensorDict:
        self._free()
        self._asked = None
        # A collector resets once as it is built, before any case is assigned.
        if (case := self._case) is not None:
            self._started = time.perf_counter()
            model = open_case(case, self._scip_parameters)
            days = self._journal.before(case, model) if self._journal else None
            self._solve = ThreadedSolve(
                model, self._components, case.time_limit_s, self._forfeits, self.is_deadline, days
            )
            self._wait()
        self._has_asked = self._asked is not None
        # TorchRL refuses an episode that is over at reset, so such a solve takes one empty step.
        return self._observe(done=False)

    def _step(self, tensordict: TensorDict) -> TensorDict:
        if self._asked is not None:
            keys = self._asked.component.actions()
            self._running.answer({key: tensordict[key].tolist() for key in keys})
            self._wait()
        row = self._running.row
        reward = self._penalty() if row and row["status"] == "error" else self._reward()
        return self._observe(done=self._asked is None).set("reward", torch.tensor([reward]))

    def _set_seed(self, seed: int | None) -> None:
        """Do nothing: the seed comes with each case."""

    def _wait(self) -> None:
        self._asked = self._running.next_question()
        self._system_s = time.perf_counter() - self._started

    def _reward(self) -> float:
        row = self._running.row
        return 0.0 if row is None else final_reward(row, self._measure)

    def _penalty(self) -> float:
        return failure_reward(self._measure, self._running.limit_s)

    def _observe(self, done: bool) -> TensorDict:
        given = dict(self._asked.question if self._asked else {})
        if self._is_blind:
            given.pop("problem", None)
        tensors = {
            key: torch.from_numpy(np.array(given.get(key, blank), blank.dtype))
            for key, blank in self._blanks.items()
        }
        ends = {"done": torch.tensor([done]), "terminated": torch.tensor([done])}
        return TensorDict(tensors | ends, device="cpu")

    def _free(self) -> None:
        if self._solve is not None:
            self._solve.close()
            self._solve = None


def _spec(blanks: Arrays, ragged: Sequence[str]) -> Composite:
    spec = Composite()
    for key, blank in blanks.items():
        shape = (-1, *blank.shape[1:]) if key in ragged else blank.shape
        spec[key] = Unbounded(torch.Size(shape), dtype=torch.from_numpy(blank).dtype)
    return spec
