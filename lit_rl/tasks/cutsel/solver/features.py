"""What a policy sees: cheap figures on the problem, the root, each cut and the tree."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from pyscipopt import Model
from pyscipopt.scip import Row

_SAMPLED_ROWS = 128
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


def tree_features(model: Model, look: int, open_moves: Sequence[bool]) -> np.ndarray:
    """Describe the search so far, in the order of `TREE_FEATURES`."""
    primal, dual, root = model.getPrimalbound(), model.getDualbound(), model.getDualboundRoot()
    gap, root_gap = (bounded_gap(primal, bound, model.infinity()) for bound in (dual, root))
    nodes, iterations = max(model.getNNodes(), 1), model.getNLPIterations() + 1
    estimate = model.getTreesizeEstimation()  # negative until SCIP has one
    figures = [
        look,
        gap**0.25,
        abs(primal) < model.infinity(),
        max(1 - gap / max(root_gap, 1e-9), 0),
        min(math.log10(max(estimate / nodes, 1)), 3) if estimate > 0 else 1,
        min(model.getNNodesLeft() / nodes, 1),
        math.log10(iterations / model.getNTotalNodes() + 1),
        math.log10(1 + model.getDepth()),
        *open_moves,
    ]
    return np.array(figures, dtype=np.float32)


def objective_statistics(model: Model) -> np.ndarray:  # [4]
    """Return the mean, maximum, minimum and deviation of the LP's objective coefficients."""
    costs = np.array([column.getObjCoeff() for column in model.getLPColsData()])
    return np.array([costs.mean(), costs.max(), costs.min(), costs.std()])


def cut_features(model: Model, cuts: Sequence[Row], objective: np.ndarray) -> np.ndarray:  # [N, 13]
    """Describe each cut, in the order of `CUT_FEATURES`."""
    parallelism, efficacy, integers, activity, lhs, rhs, constant = np.array(
        [
            (
                model.getRowObjParallelism(cut),
                model.getCutEfficacy(cut),
                model.getRowNumIntCols(cut),
                model.getRowLPActivity(cut),
                cut.getLhs(),
                cut.getRhs(),
                cut.getConstant(),
            )
            for cut in cuts
        ]
    ).T
    # One flat array and `reduceat`: NumPy calls for each cut would cost six times as much.
    rows = [cut.getVals() or [0.0] for cut in cuts]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    values = np.fromiter(chain.from_iterable(rows), np.float64, lengths.sum())
    starts = lengths.cumsum() - lengths
    mean = np.add.reduceat(values, starts) / lengths
    variance = np.add.reduceat((values - mean.repeat(lengths)) ** 2, starts) / lengths
    columns = [
        parallelism,
        efficacy,
        lengths / model.getNLPCols(),
        integers / lengths,
        _normalised_violation(activity, lhs, rhs, constant),
        mean,
        np.maximum.reduceat(values, starts),
        np.minimum.reduceat(values, starts),
        np.sqrt(variance),
        *np.broadcast_to(objective[:, None], (4, len(cuts))),
    ]
    return np.stack(columns, 1).astype(np.float32)


def normalised_violations(model: Model, cuts: Sequence[Row]) -> np.ndarray:  # [N]
    """Return that one feature alone."""
    parts = [(model.getRowLPActivity(c), c.getLhs(), c.getRhs(), c.getConstant()) for c in cuts]
    return _normalised_violation(*np.array(parts).T)


def shape_features(model: Model) -> list[float]:
    """Describe the first LP. Most figures are shares, which carry over to larger instances."""
    rows = model.getLPRowsData()
    # At random, since any fixed stride can fall in step with the way the rows were written.
    sampled = np.random.default_rng(0).permutation(len(rows))[:_SAMPLED_ROWS].tolist()
    sample = [(rows[i].getNNonz(), rows[i].getLhs(), rows[i].getRhs()) for i in sampled]
    length, lhs, rhs = np.array(sample or [(1, 0, 1)]).T
    columns, variables = model.getNLPCols(), model.getNVars()
    return [
        math.log10(columns) / 2,
        math.log10(max(len(rows), 1) / columns),
        math.log10(max(length.mean(), 1)),
        model.getNBinVars() / variables,
        model.getNContVars() / variables,
        float((lhs == rhs).mean()),
        float((rhs >= model.infinity()).mean()),
        model.getNLPBranchCands() / columns,
    ]


def progress_features(model: Model, bounds: Sequence[float], candidates: int) -> list[float]:
    """Describe the solve, given the dual bound at the start of each root round so far."""
    primal, first = model.getPrimalbound(), bounds[0]
    has_incumbent = abs(primal) < model.infinity()
    whole = max(abs(primal - first) if has_incumbent else abs(first), 1e-9)
    return [
        math.log10(len(bounds)),
        math.log10(1 + candidates) / 2,
        bounded_gap(primal, bounds[-1], model.infinity()) ** 0.5,
        min(abs(bounds[-1] - first) / whole, 1) ** 0.5,
        min(abs(bounds[-1] - bounds[-2:][0]) / whole, 1) ** 0.5,
        float(model.getNRuns() > 1),
    ]


def bounded_gap(primal: float, dual: float, infinity: float) -> float:
    """Return the primal-dual gap between 0 and 1. SCIP's own is infinite with no incumbent."""
    if max(abs(primal), abs(dual)) >= infinity:
        return 1.0
    return min(abs(primal - dual) / max(abs(primal), abs(dual), 1e-9), 1.0)


def _normalised_violation(
    activity: np.ndarray, lhs: np.ndarray, rhs: np.ndarray, constant: np.ndarray
) -> np.ndarray:
    above, below = activity - rhs, lhs - activity
    side = np.abs(np.where(above >= below, rhs, lhs) - constant)
    return np.maximum(above, below).clip(min=0) / np.where(side > 1e-6, side, 1.0)
