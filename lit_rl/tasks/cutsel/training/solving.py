"""One measured solve, alike for training and evaluation."""

import math
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyscipopt
from pyscipopt import SCIP_EVENTTYPE, SCIP_STAGE, Eventhdlr, Model

from lit_rl.evaluation.anytime import INCUMBENTS
from lit_rl.task import Case, Row
from lit_rl.tasks.cutsel.instances.functions import FunctionInstance
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.runtime.parameters import Parameters, changed
from lit_rl.tasks.cutsel.training.journal import Journal
from lit_rl.tasks.cutsel.training.measures import FULL_GAP, found_nothing, measure_solve
from lit_rl.tasks.cutsel.training.statistics import read_statistics

ROW_VERSION = 3  # raise it with any change to what a row holds, as rows are cached
_SEED_RANGE = 2**30  # SCIP adds its plugins' own seeds to this one
# SCIP's wall clock ends a solve after so many times its limit: LPs and sub-MIPs ignore interrupts.
_WALL_FACTOR = 3
_OVERRUN_S = 0.5  # a solution that comes later than this after the deadline does not count
STARVED = "wall_timelimit"  # that happened, on a busy machine, before the CPU time was used


def open_case(case: Case, parameters: Parameters) -> Model:
    """Return a model that holds the case. Its seed shifts the user's."""
    model = case.source.open(parameters)
    for name in ("randomization/randomseedshift", "randomization/permutationseed"):
        # The permutation seed does nothing unless the user's settings permute the problem.
        if name.endswith("shift") or model.getParam("randomization/permutevars"):
            model.setParam(name, (model.getParam(name) + case.seed) % _SEED_RANGE)
    return model


@contextmanager
def inspected(model: Model) -> Iterator[Model]:
    """Free a model that is only looked at."""
    try:
        yield model
    finally:
        if model.getParam("constraints/benders/active"):  # PySCIPOpt cannot free that untransformed
            model.setParam("limits/time", 0)
            model.optimize()
        model.free()


def own_parameters(instance: FunctionInstance) -> Parameters:
    """Return the parameters that a user's function changes."""
    with inspected(instance.open({})) as model:
        model.resetParam("misc/catchctrlc")  # `open` has set it
        return changed(model.getParams())


def solve(model: Model, attach: Callable[[Model], Attachment], limit_s: float | None = None) -> Row:
    """Solve within a limit on CPU time, or the model's own if that is lower, and measure it.

    The time is CPU time, the selector's own included.
    """
    users_limit_s = model.getParam("limits/time")
    with _cpu_limit(model, limit_s) as limit_s:
        started, wall_started = time.process_time(), time.perf_counter()
        with attach(model) as attachment:
            attachment.users_limit_s = users_limit_s
            model.optimizeNogil()  # plain `optimize` would freeze every other thread
        seconds, wall_s = time.process_time() - started, time.perf_counter() - wall_started
    row = measure_solve(model, read_statistics(model))
    row |= {"time": seconds, "selector_time": attachment.seconds}
    row["primal_dual_integral"] *= min(seconds / wall_s, 1)  # SCIP integrates over its wall clock
    if limit_s is not None and row["status"] in ("userinterrupt", "timelimit"):
        if seconds > 0.9 * limit_s:
            row["status"] = "timelimit"
        elif row["status"] == "timelimit" and wall_s > limit_s:  # else it was `limits/softtime`
            row["status"] = STARVED
        row["time"] = max(seconds, limit_s)  # a solve that was cut short must not look fast
    if limit_s is not None:
        # Or a solve that found nothing would win by stopping a little sooner.
        integral = math.inf if found_nothing(row) else row["primal_dual_integral"]
        row["primal_dual_integral"] = min(integral, FULL_GAP * limit_s)
    if attachment.components:
        row["choices"] = attachment.report()
    return row


def solve_by(model: Model, attach: Callable[[Model], Attachment], deadline_s: float) -> Row:
    """Solve until a deadline, by the wall clock as a user would, and note each new solution."""
    model.setParam("limits/time", deadline_s)
    model.includeEventhdlr(log := _IncumbentLog(), "incumbents", "notes each new solution")
    with attach(model) as attachment:
        model.optimizeNogil()
    seconds = time.perf_counter() - log.started
    row = measure_solve(model, read_statistics(model)) | in_time(log.found, deadline_s)
    row |= {"time": seconds, "selector_time": attachment.seconds}
    return row | {"choices": attachment.report()} if attachment.components else row


def in_time(found: list[tuple[float, float]], deadline_s: float) -> Row:
    """Return a row's keys for solutions that came with these seconds and costs."""
    kept = [[seconds, cost] for seconds, cost in found if seconds <= deadline_s + _OVERRUN_S]
    return {INCUMBENTS: kept, "deadline_s": deadline_s}


class _IncumbentLog(Eventhdlr):
    def __init__(self) -> None:
        self.started, self.found = time.perf_counter(), list[tuple[float, float]]()

    def eventinit(self) -> None:
        self.model.catchEvent(SCIP_EVENTTYPE.BESTSOLFOUND, self)

    def eventexec(self, event: object) -> None:
        sign = -1 if self.model.getObjectiveSense() == "maximize" else 1
        cost = sign * self.model.getSolObjVal(self.model.getBestSol())
        self.found.append((time.perf_counter() - self.started, cost))


def attempt(
    model: Model,
    attach: Callable[[Model], Attachment],
    limit_s: float | None,
    is_deadline: bool = False,
) -> Row:
    """Solve. A failure of SCIP's own, such as numerical trouble, is a result too."""
    try:
        if is_deadline and limit_s:
            return solve_by(model, attach, limit_s)
        return solve(model, attach, limit_s)
    except Exception as error:
        if not str(error).startswith("SCIP: "):  # PySCIPOpt has no error class of its own
            raise
        return failed()


def failed() -> Row:
    """Return the result of a solve that gave none."""
    return {"status": "error", "finished": False}


def score_case(
    case: Case,
    parameters: Parameters,
    attach: Callable[..., Attachment],
    is_deadline: bool = False,
    journal: Journal | None = None,
) -> Row:
    """Open, solve and free a case. With a journal, `attach` is also given the `days` before it."""
    model = open_case(case, parameters)
    try:
        if journal is not None:
            attach = partial(attach, days=journal.before(case, model))
        row = attempt(model, attach, case.time_limit_s, is_deadline)
        if journal is not None and row["status"] != "error":
            journal.add(case, model)
        return row
    finally:
        model.free()


@contextmanager
def _cpu_limit(model: Model, limit_s: float | None) -> Iterator[float | None]:
    """Interrupt the solve from a thread: SCIP's CPU clock (`timing/clocktype`) would slow it."""
    if limit_s is None:
        yield None
        return
    limit_s = min(limit_s, model.getParam("limits/time"))
    model.setParam("limits/time", min(_WALL_FACTOR * limit_s + 1, 1e20))
    deadline, has_ended = time.process_time() + limit_s, threading.Event()

    def watch() -> None:
        while not has_ended.wait(min(max(deadline - time.process_time(), 0.005), 3600)):
            # SCIP refuses an interrupt in that stage, which may also begin just after the look.
            if time.process_time() >= deadline and model.getStage() != SCIP_STAGE.INITSOLVE:
                with suppress(Exception):
                    model.interruptSolve()

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield limit_s
    finally:
        has_ended.set()
        thread.join()


def versions() -> dict[str, str]:
    """Name the solver."""
    model = Model()
    scip = model.getMajorVersion(), model.getMinorVersion(), model.getTechVersion()
    return {"SCIP": ".".join(map(str, scip)), "PySCIPOpt": pyscipopt.__version__}


@cache
def machine() -> tuple[Any, ...]:
    """Name all that a measurement holds for. NumPy's random streams make generated instances."""
    info = Path("/proc/cpuinfo")
    # A cache in a container's home folder can outlive the machine behind a host name.
    lines = info.read_text().splitlines() if info.exists() else []
    processor = next((line for line in lines if line.startswith("model name")), platform.machine())
    return versions(), np.__version__, platform.node(), processor
