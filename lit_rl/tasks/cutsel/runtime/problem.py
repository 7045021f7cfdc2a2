"""Cheap figures on a model, which any component may show to its policy."""

import math

import numpy as np
from pyscipopt import Constraint, Model, Variable

# The model as it was read. Rows are described by a sample.
PROBLEM_FEATURES = (
    "size",
    "rows_per_variable",
    "binary_share",
    "integer_share",
    "continuous_share",
    "maximises",
    "row_length",
    "longest_row",
    "equality_share",
    "covering_share",
    "unit_row_share",
    "pair_share",
    "coefficient_range",
    "nonlinear_share",
)
_LOGARITHMS = ("size", "rows_per_variable", "row_length", "longest_row")
# Two models are of one kind if no feature differs by more: a factor of 3 to 10 in the logarithms.
KIND_TOLERANCE = np.array(
    [0.5 if name in _LOGARITHMS else 0.2 for name in PROBLEM_FEATURES], np.float32
)
MOST_KINDS = 256  # of model that a policy remembers
# Where to sample constraints: by the golden ratio, which falls in step with no order of writing.
_PLACES = [number * 0.6180339887 % 1 for number in range(1, 41)]


def problem_features(model: Model) -> np.ndarray:
    """Describe the model as it was read, in the order of `PROBLEM_FEATURES`."""
    constraints = model.getConss(transformed=False)
    sample = [constraints[int(place * len(constraints))] for place in _PLACES if constraints]
    linear = [constraint for constraint in sample if constraint.isLinear()]
    # Plain Python: a solve may take 10 ms in all, and NumPy's calls would show in it.
    totals, longest, infinity = [0.0] * 6, 0.0, model.infinity()
    for constraint in linear:
        sizes = [abs(value) for value in model.getConsVals(constraint) if value] or [1.0]
        lhs, rhs, length = (
            model.getLhs(constraint),
            model.getRhs(constraint),
            math.log10(len(sizes)),
        )
        spread = math.log10(max(sizes) / min(sizes))
        row = length, lhs == rhs, rhs >= infinity, spread == 0, len(sizes) == 2, spread / 2
        totals, longest = [a + b for a, b in zip(totals, row, strict=True)], max(longest, length)
    length, *shares = (total / max(len(linear), 1) for total in totals)
    variables = max(model.getNVars(transformed=False), 1)
    figures = [
        math.log10(variables) / 2,
        math.log10(max(len(constraints), 1) / variables),
        model.getNBinVars() / variables,
        model.getNIntVars() / variables,
        model.getNContVars() / variables,
        model.getObjectiveSense() == "maximize",
        length,
        longest,
        *shares,
        (len(sample) - len(linear)) / len(_PLACES),
    ]
    return np.array(figures, dtype=np.float32)


def name_of(part: Variable | Constraint) -> str:
    """Return its name. SCIP takes any bytes for one, but PySCIPOpt decodes only UTF-8."""
    try:
        return part.name
    except UnicodeDecodeError as error:
        return error.object.decode(errors="surrogateescape")


def is_integer(variable: Variable) -> bool:
    """Whether it is declared binary or integer."""
    return variable.vtype() in ("BINARY", "INTEGER")


def bounded_gap(primal: float, dual: float, infinity: float) -> float:
    """Return the primal-dual gap between 0 and 1. SCIP's own is infinite with no incumbent."""
    if max(abs(primal), abs(dual)) >= infinity:
        return 1.0
    return min(abs(primal - dual) / max(abs(primal), abs(dual), 1e-9), 1.0)
