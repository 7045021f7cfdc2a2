"""A TorchRL environment around one real SCIP solve.

SCIP calls the plugin, but TorchRL wants to call `step`. So the solve runs in a thread: the plugin
posts a question and waits, and `step` posts the answer and waits.
"""

import math
import threading
import time
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from pyscipopt import Model
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from lit_rl.episodes import Outcome
from lit_rl.task import Case, Measure, Row
from lit_rl.tasks.cutsel.policy.terms import CONTEXT_FEATURES, CUT_FEATURES, Plan, Question, Ranker
from lit_rl.tasks.cutsel.solver.measures import (
    COLUMNS,
    NO_OPTIMUM,
    bound_gain,
    final_reward,
    root_bound,
)
from lit_rl.tasks.cutsel.solver.plugin import Attachment
from lit_rl.tasks.cutsel.solver.solving import open_case, solve


@dataclass
class _Asked:
    question: Question = Question.NOTHING
    context: np.ndarray = field(default_factory=lambda: np.zeros(len(CONTEXT_FEATURES), "f4"))
    cuts: np.ndarray = field(default_factory=lambda: np.zeros((0, len(CUT_FEATURES)), "f4"))
    share: float = 0.0
    room: int = 0


class _Abandoned(Exception):
    """Unwinds the plugin of a solve that nobody wants any more."""


class _Solve:
    """A solve in its thread. It is the plugin's decider, and passes each question on."""

    def __init__(self, model: Model, rounds: int) -> None:
        self.model = model
        self.attachment = Attachment(model, self, rounds)
        self.row: Row | None = None
        self._questions: SimpleQueue[_Asked | BaseException] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def plan(self, context: np.ndarray, at_start: bool) -> Plan:
        return self._ask(_Asked(Question.START if at_start else Question.PLAN, context))

    def pick(self, context: np.ndarray, cuts: np.ndarray, share: float, room: int) -> list[int]:
        return self._ask(_Asked(Question.PICK, context, cuts, share, room))

    def next_question(self) -> _Asked:
        asked = self._questions.get()
        if isinstance(asked, BaseException):
            raise asked
        return asked

    def answer(self, answer: Plan | list[int]) -> None:
        self._answers.put(answer)

    def close(self) -> None:
        self._answers.put(None)
        while self._thread.is_alive():
            self.model.interruptSolve()  # repeated, since the start of a solve clears the flag
            self._thread.join(0.01)
        self.model.free()

    def _ask(self, asked: _Asked) -> Any:
        self._questions.put(asked)
        if (answer := self._answers.get()) is None:
            raise _Abandoned
        return answer

    def _run(self) -> None:
        try:
            self.row, _ = solve(self.model, lambda model: self.attachment)
            self._questions.put(_Asked())
        except BaseException as error:
            self._questions.put(error)


class CutSelectionEnv(EnvBase):
    """Each step answers one `Question`: with `plan`, or with `order`, an ordered subset of `cuts`.

    Args:
        parameters: SCIP's parameters.
        rounds: How many root rounds the policy decides.
        measure: What is rewarded. A bound gain comes after each step, and all else at the end.
    """

    def __init__(self, parameters: dict[str, Any], rounds: int, measure: Measure) -> None:
        super().__init__(device="cpu")
        self._scip_parameters, self._rounds, self._measure = parameters, rounds, measure
        self._case: Case | None = None
        self._solve: _Solve | None = None
        self._asked, self._round = _Asked(), 0
        self._started = self._system_s = 0.0
        self.observation_spec = Composite(
            question=Categorical(len(Question)),
            context=Unbounded((len(CONTEXT_FEATURES),)),
            cuts=Unbounded((-1, len(CUT_FEATURES))),
            share=Unbounded(()),
            room=Unbounded((), dtype=torch.long),
        )
        # `plan` holds the fields of a `Plan`, in order.
        self.action_spec = Composite(plan=Unbounded((4,)), order=Unbounded((-1,), dtype=torch.long))
        self.reward_spec = Unbounded((1,))

    def assign(self, case: Case, seed: int) -> None:
        """Choose the case of the next `reset`. Its SCIP seed is shifted by `seed`."""
        self._case = replace(case, seed=case.seed + seed)

    def finish(self, episode: TensorDict) -> Outcome:
        """Report on the solve that has just ended, and free it."""
        assert self._solve is not None and self._solve.row is not None
        row, attachment = self._solve.row, self._solve.attachment
        measures = {name: row[name] for name in COLUMNS if name != "objective"}
        offered = row["cuts_offered"]
        measures["share_kept"] = row["cuts_kept"] / offered if offered else math.nan
        measures["rounds"] = len(attachment.bounds) - attachment.stopped
        measures["unfinished"] = not row["finished"]
        skip = NO_OPTIMUM.get(row["status"])
        if skip is None and not attachment.bounds:
            skip = "with no fractional LP" if row["finished"] else "out of time before any cut"
        elif skip is None and attachment.most_candidates < 2 and not attachment.stopped:
            skip = "with under two candidate cuts"
        started = time.perf_counter()
        self._free()
        system_s = self._system_s + time.perf_counter() - started - attachment.seconds
        return Outcome(measures, skip, attachment.most_candidates < 2, system_s)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._free()
        super().close(raise_if_closed=raise_if_closed)

    def _reset(self, tensordict: TensorDict | None = None, **kwargs: Any) -> TensorDict:
        self._free()
        self._asked, self._round = _Asked(), 0
        # A collector resets once as it is built, before any case is assigned.
        if self._case is not None:
            self._case.source.file()  # generating it is not time spent inside SCIP
            self._started = time.perf_counter()
            self._solve = _Solve(open_case(self._case, self._scip_parameters), self._rounds)
            self._wait()
        # TorchRL refuses an episode that is over at reset, so such a solve takes one empty step.
        return self._observe(done=False)

    def _step(self, tensordict: TensorDict) -> TensorDict:
        if self._solve is None:
            raise RuntimeError("assign a case, and reset, before stepping")
        asked_in_round = self._round
        if self._asked.question == Question.PICK:
            self._solve.answer(tensordict["order"].tolist())
        elif self._asked.question != Question.NOTHING:
            rounds, stop, ranker, share = tensordict["plan"].tolist()
            self._solve.answer(Plan(int(rounds), bool(stop), Ranker(int(ranker)), share))
        if self._asked.question != Question.NOTHING:
            self._wait()
        observation = self._observe(done=self._asked.question == Question.NOTHING)
        return observation.set("reward", torch.tensor([self._reward(asked_in_round)]))

    def _set_seed(self, seed: int | None) -> None:
        """Do nothing: the seed comes with each case."""

    def _wait(self) -> None:
        assert self._solve is not None
        self._asked = self._solve.next_question()
        self._round = len(self._solve.attachment.bounds) - 1
        self._system_s = time.perf_counter() - self._started

    def _reward(self, asked_in_round: int) -> float:
        assert self._solve is not None
        row, attachment = self._solve.row, self._solve.attachment
        is_over = self._asked.question == Question.NOTHING
        if self._measure.column != "bound_gain":
            return final_reward(row, self._measure) if is_over and row else 0.0
        if not (bounds := attachment.bounds):
            return 0.0
        # The last step earns the rest of the policy's rounds, and none of those left to SCIP.
        until = attachment.last_decided_round + 1 if is_over else self._round
        after = bounds[until] if until < len(bounds) else root_bound(self._solve.model)
        return bound_gain(bounds[asked_in_round], after, bounds[0])

    def _observe(self, done: bool) -> TensorDict:
        asked = self._asked
        return TensorDict(
            question=torch.tensor(int(asked.question)),
            context=torch.from_numpy(asked.context),
            cuts=torch.from_numpy(asked.cuts),
            share=torch.tensor(asked.share),
            room=torch.tensor(asked.room),
            done=torch.tensor([done]),
            terminated=torch.tensor([done]),
            device="cpu",
        )

    def _free(self) -> None:
        if self._solve is not None:
            self._solve.close()
            self._solve = None
