"""A solve that can be stepped.

SCIP calls the plugin, but TorchRL wants to call `step`. So the solve runs in a thread: the plugin
posts a question and waits, and `step` posts the answer and waits.
"""

import threading
import time
from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from pyscipopt import Model

from lit_rl.task import Row
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.component import Answer, Component, Part, Question
from lit_rl.tasks.cutsel.runtime.days import Days
from lit_rl.tasks.cutsel.training.solving import attempt, failed


class Request(NamedTuple):
    """A question, and who asks it."""

    component: Component
    question: Question


class _Abandoned(Exception):
    """Unwinds the plugin of a solve that nobody wants any more."""


class ThreadedSolve:
    """A solve in its thread. It is every component's decider, and passes each question on.

    Args:
        model: What to solve. It is freed on `close`.
        components: Who asks.
        limit_s: The limit on its CPU time.
        forfeits: Whether to fail once the opening questions are answered, without solving.
        is_deadline: Whether the limit is a deadline, on the wall clock.
        days: What is remembered of earlier solves.
    """

    attachment: Attachment  # from the first question on

    def __init__(
        self,
        model: Model,
        components: Sequence[Component],
        limit_s: float | None,
        forfeits: bool,
        is_deadline: bool = False,
        days: Days | None = None,
    ) -> None:
        self._is_deadline, self._days = is_deadline, days
        self.model, self.limit_s, self._forfeits = model, limit_s, forfeits
        self.row: Row | None = None  # once the solve has ended
        self._parts = [Part(one, partial(self._ask, one)) for one in components]
        self._stepping_s = 0.0
        self._questions: SimpleQueue[Request | BaseException | None] = SimpleQueue()
        self._answers: SimpleQueue[Answer | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def next_question(self) -> Request | None:
        """Wait for the solver, or raise its error. None is the end of the solve."""
        asked = self._questions.get()
        if isinstance(asked, BaseException):
            raise asked
        return asked

    def answer(self, answer: Answer) -> None:
        """Let the solver go on."""
        self._answers.put(answer)

    def close(self) -> None:
        """End the solve, and free the model."""
        self._answers.put(None)
        while self._thread.is_alive():
            self.model.interruptSolve()  # repeated, since the start of a solve clears the flag
            self._thread.join(0.01)
        self.model.free()

    def _ask(self, component: Component, question: Question) -> Answer:
        started = time.process_time()
        self._questions.put(Request(component, question))
        if (answer := self._answers.get()) is None:
            raise _Abandoned
        if not component.is_slow(question):  # a step through TorchRL is no cost once deployed
            self._stepping_s += time.process_time() - started
        return answer

    def _attach(self, model: Model) -> Attachment:
        self.attachment = Attachment(model, self._parts, days=self._days)
        return self.attachment

    def _run(self) -> None:
        try:
            if self._forfeits:
                self._attach(self.model).begin(self.model)
                row = failed()
            else:
                row = attempt(self.model, self._attach, self.limit_s, self._is_deadline)
            if row["finished"] and not self._is_deadline:
                row["time"] -= self._stepping_s
            self.row = row
            self._questions.put(None)
        except BaseException as error:
            self._questions.put(error)
