"""`solve --start`: reading a solution, completing it, and giving it to SCIP."""

import math
import re
import time
from dataclasses import dataclass
from pathlib import Path

from pyscipopt import Model

from lit_rl.errors import InputError, require
from lit_rl.tasks.cutsel.runtime.problem import is_integer, name_of
from lit_rl.utils.files import read_text
from lit_rl.utils.logs import get_logger, printable

log = get_logger(__name__)
_OBJECTIVE = re.compile(r"objective value:|=obj=", re.IGNORECASE)  # SCIP's and MIPLIB's
_IGNORED = re.compile(r"#|solution status:|no solution available|$", re.IGNORECASE)
_VALUE = re.compile(r"(.+?)\s+(\S+)(?:\s+\(obj:\S*\))?")
_COMPLETION = {"limits/nodes": 500, "limits/gap": 0.01, "misc/catchctrlc": False}
_COMPLETION_SHARE, _COMPLETION_S = 0.25, 60.0  # of the time limit, and at most
Point = dict[int, float]  # by a variable's place in the model


@dataclass(frozen=True)
class Start:
    """A `.sol` file."""

    path: Path
    values: dict[str, float]  # NaN where it says `unknown`
    omits_zeros: bool  # as solvers do. Otherwise what it leaves out is unknown

    @classmethod
    def read(cls, path: Path) -> "Start":
        """Parse it. SCIP's own reader skips unknown names, and stops silently at a bad line."""
        values, omits_zeros = dict[str, float](), False
        lines = read_text(path, errors="surrogateescape").splitlines()
        for number, line in enumerate(map(str.strip, lines), 1):
            if _OBJECTIVE.match(line):
                omits_zeros = True
            elif not _IGNORED.match(line):
                name, value = _entry(line, place := f"{path}, line {number}")
                require(name not in values, f"{place}: {printable(name)} has a value already")
                values[name] = value
        require(values or omits_zeros, f"{path}: holds no solution")
        return cls(path, values, omits_zeros)

    def point(self, model: Model, file: Path) -> Point:
        """Return the values that it gives a model's variables, unless it is for another model."""
        places = {name_of(one): place for place, one in enumerate(model.getVars())}
        if strange := [printable(name) for name in self.values if name not in places]:
            lacks = f"{printable(file)} lacks {len(strange)} of its variables, such as {strange[0]}"
            require(2 * len(strange) < len(self.values), f"{self.path}: for another model: {lacks}")
            log.warning(f"warning: {printable(self.path)}: {lacks}")
        rest = 0.0 if self.omits_zeros else math.nan
        values = {place: self.values.get(name, rest) for name, place in places.items()}
        return {place: value for place, value in values.items() if not math.isnan(value)}

    def offer(self, model: Model, point: Point) -> None:
        """Add it to the model, or say why not. The time for that comes off the model's limit."""
        started, variables = time.monotonic(), model.getVars()
        if len(point) < len(variables) or not _add(model, point):
            # Another day's decisions may hold, though its continuous values hardly ever do.
            is_whole = len(point) == len(variables)
            kept = {at: v for at, v in point.items() if not is_whole or is_integer(variables[at])}
            completed, status = _completed(model, kept)
            if completed is None or not _add(model, completed):
                cause = (
                    _violation(model, kept)
                    or _violation(model, point)
                    or (
                        "no values of the other variables make it feasible"
                        if status == "infeasible"
                        else "a short search could not complete it"
                    )
                )
                if self.omits_zeros and len(self.values) < len(variables):
                    cause += (
                        ". What it leaves out is 0; for a partial start, drop the objective line"
                    )
                log.warning(f"warning: {printable(self.path)} is not used: {cause}")
        left_s = model.getParam("limits/time") - (time.monotonic() - started)
        model.setParam("limits/time", max(left_s, 0))


def _entry(line: str, place: str) -> tuple[str, float]:
    if match := _VALUE.fullmatch(line):
        name, text = match.groups()
        if text.lower() == "unknown":
            return name, math.nan
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2}|e-\d+)?", text, re.IGNORECASE):
            return name, float(text)
    raise InputError(f"{place}: expected a name and a number, not {printable(line[:80])!r}")


def _add(model: Model, point: Point) -> bool:
    solution, variables = model.createSol(), model.getVars()
    for place, value in point.items():
        model.setSolVal(solution, variables[place], value)
    if is_feasible := model.checkSol(solution, printreason=False, original=True):
        model.addSol(solution)
    else:
        model.freeSol(solution)
    return is_feasible


def _completed(model: Model, point: Point) -> tuple[Point | None, str]:
    """Solve a copy briefly, with these values fixed. `completesol` would give no reason."""
    copy, variables = Model(sourceModel=model, origcopy=True), model.getVars()
    try:
        copy.hideOutput()
        limit_s = min(_COMPLETION_SHARE * model.getParam("limits/time"), _COMPLETION_S)
        copy.resetParams()  # the model's limits are for its whole solve
        copy.setParams(_COMPLETION | {"limits/time": limit_s, "numerics/feastol": model.feastol()})
        by_name = {name_of(one): one for one in copy.getVars()}
        twins = [by_name[name_of(one)] for one in variables]
        for place, value in point.items():
            copy.addCons(twins[place] == value)
        copy.optimizeNogil()
        found = dict(enumerate(map(copy.getVal, twins))) if copy.getNSols() else None
        return found, copy.getStatus()
    finally:
        copy.free()


def _violation(model: Model, point: Point) -> str | None:
    """Name a bound or a linear constraint that these values break, whatever the others are."""
    variables = model.getVars()
    for place, value in point.items():
        one = variables[place]
        is_fractional = is_integer(one) and not model.isFeasIntegral(value)
        if is_fractional or _is_outside(model, one.getLbOriginal(), value, one.getUbOriginal()):
            return f"it is infeasible, since {printable(name_of(one))} cannot be {value:g}"
    known = {variables[place].ptr(): value for place, value in point.items()}
    for row in (one for one in model.getConss() if one.isLinear()):
        terms = zip(model.getConsVars(row), model.getConsVals(row), strict=True)
        activity = sum(factor * known.get(one.ptr(), math.nan) for one, factor in terms)
        if not math.isnan(activity) and _is_outside(
            model, model.getLhs(row), activity, model.getRhs(row)
        ):
            return f"it is infeasible, since it breaks the constraint {printable(name_of(row))}"
    return None


def _is_outside(model: Model, low: float, value: float, high: float) -> bool:
    return model.isFeasLT(value, low) or model.isFeasGT(value, high)
