"""One measured solve, alike for training, evaluation and `solve`."""

import platform
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyscipopt
from pyscipopt import Model

from lit_rl.errors import InputError
from lit_rl.task import Case, Row
from lit_rl.tasks.cutsel.instances.reading import new_model, read_instance
from lit_rl.tasks.cutsel.solver.measures import measure_solve
from lit_rl.tasks.cutsel.solver.plugin import Attachment

_SEED_RANGE = 2**30  # SCIP adds its plugins' own seeds to this one


def open_case(case: Case, parameters: dict[str, Any]) -> Model:
    """Return a model that holds the case. Its seed shifts the user's, and the lower limit holds."""
    own: dict[str, Any] = {}
    if case.time_limit_s is not None:
        own["limits/time"] = min(case.time_limit_s, parameters.get("limits/time", 1e20))
    for name in ("randomization/randomseedshift", "randomization/permutationseed"):
        # The permutation seed does nothing unless the user's settings permute the problem.
        if name.endswith("shift") or parameters.get("randomization/permutevars"):
            own[name] = (parameters.get(name, 0) + case.seed) % _SEED_RANGE
    model = new_model(parameters | own)
    path = case.source.file()
    try:
        read_instance(model, path)
    except OSError:
        model.free()
        raise InputError(f"{path}: could be read at the start, but no longer") from None
    return model


def solve(model: Model, attach: Callable[[Model], Attachment]) -> tuple[Row, Attachment]:
    """Solve, and return the measures. The time is CPU time, the selector's own included."""
    # SCIP's CPU clock (`timing/clocktype`) would slow the solve, so it keeps its wall clock.
    started = time.process_time()
    with attach(model) as attachment:
        model.optimizeNogil()  # plain `optimize` would freeze every other thread
    return measure_solve(model, time.process_time() - started, attachment.seconds), attachment


def score_case(
    case: Case, parameters: dict[str, Any], attach: Callable[[Model], Attachment]
) -> Row:
    """Solve a case. A failure of SCIP's own, such as numerical trouble, is a result too."""
    model = open_case(case, parameters)
    try:
        return solve(model, attach)[0]
    except Exception as error:
        if not str(error).startswith("SCIP: "):  # PySCIPOpt has no error class of its own
            raise
        return {"status": "error", "finished": False}
    finally:
        model.free()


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
