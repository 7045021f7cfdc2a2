"""A solve that can be stepped.

SCIP calls the plugin, but TorchRL wants to call `step`. So the solve runs in a thread: the plugin
posts a question and waits, and `step` posts the answer and waits.
"""

import threading
import time
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import numpy as np
from pyscipopt import Model

from lit_rl.tasks.cutsel.policy.terms import (
    CONTEXT_FEATURES,
    CUT_FEATURES,
    PROBLEM_FEATURES,
    TREE_FEATURES,
    Question,
    Schedule,
    SettingsTable,
)
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.training.solving import Solved, attempt, failed


@dataclass
class Request:
    """A question, with zeros for the figures that it does not come with."""

    question: Question = Question.NOTHING
    context: np.ndarray = field(default_factory=lambda: np.zeros(len(CONTEXT_FEATURES), "f4"))
    cuts: np.ndarray = field(default_factory=lambda: np.zeros((0, len(CUT_FEATURES)), "f4"))
    share: float = 0.0
    max_selected: int = 0
    problem: np.ndarray = field(default_factory=lambda: np.zeros(len(PROBLEM_FEATURES), "f4"))
    tree: np.ndarray = field(default_factory=lambda: np.zeros(len(TREE_FEATURES), "f4"))


class _Abandoned(Exception):
    """Unwinds the plugin of a solve that nobody wants any more."""


class ThreadedSolve:
    """A solve in its thread. It is the plugin's decider, and passes each question on.

    Args:
        model: What to solve. It is freed on `close`.
        table: The settings to ask for, if any.
        rounds: How many root rounds to ask about.
        limit_s: The limit on its CPU time.
        forfeits: Whether to fail once the settings have been chosen, without solving.
    """

    attachment: Attachment  # from the first answer on

    def __init__(
        self,
        model: Model,
        table: SettingsTable | None,
        rounds: int | None,
        limit_s: float | None,
        forfeits: bool,
    ) -> None:
        self.model, self.table = model, table
        self.solved: Solved | None = None
        self._rounds, self._limit_s, self._forfeits = rounds, limit_s, forfeits
        self._stepping_s = 0.0
        self._questions: SimpleQueue[Request | BaseException] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def settings(self, problem: np.ndarray) -> list[int]:
        return self._ask(Request(Question.SETTINGS, problem=problem))

    def escalate(self, problem: np.ndarray, tree: np.ndarray) -> list[int]:
        return self._ask(Request(Question.ESCALATE, problem=problem, tree=tree))

    def plan(self, context: np.ndarray, at_start: bool) -> Schedule:
        return self._ask(Request(Question.START if at_start else Question.PLAN, context))

    def pick(
        self, context: np.ndarray, cuts: np.ndarray, share: float, max_selected: int
    ) -> list[int]:
        return self._ask(Request(Question.PICK, context, cuts, share, max_selected))

    def next_question(self) -> Request:
        """Wait for the solver, or raise its error."""
        asked = self._questions.get()
        if isinstance(asked, BaseException):
            raise asked
        return asked

    def answer(self, answer: Schedule | list[int]) -> None:
        """Let the solver go on."""
        self._answers.put(answer)

    def close(self) -> None:
        """End the solve, and free the model."""
        self._answers.put(None)
        while self._thread.is_alive():
            self.model.interruptSolve()  # repeated, since the start of a solve clears the flag
            self._thread.join(0.01)
        self.model.free()

    def _ask(self, asked: Request) -> Any:
        started = time.process_time()
        self._questions.put(asked)
        if (answer := self._answers.get()) is None:
            raise _Abandoned
        # Once deployed, only the pointer takes anything like the time of a step through TorchRL.
        if asked.question != Question.PICK:
            self._stepping_s += time.process_time() - started
        return answer

    def _attach(self, model: Model) -> Attachment:
        self.attachment = Attachment(model, self, self._rounds)
        return self.attachment

    def _run(self) -> None:
        try:
            if self._forfeits:
                self._attach(self.model)
                solved = failed()
            else:
                solved = attempt(self.model, self._attach, self._limit_s)
            if solved.row["finished"]:
                solved.row["time"] -= self._stepping_s
            self.solved = solved
            self._questions.put(Request())
        except BaseException as error:
            self._questions.put(error)
