"""What a policy sees: cheap figures on the root, and on each cut."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np
from pyscipopt import Model
from pyscipopt.scip import Row

from lit_rl.tasks.cutsel.runtime.problem import bounded_gap

CUT_FEATURES = (
    "objective_parallelism",
    "efficacy",
    "support",
    "integral_support",
    "normalised_violation",
    "coefficient_mean",
    "coefficient_max",
    "coefficient_min",
    "coefficient_deviation",
    "objective_mean",
    "objective_max",
    "objective_min",
    "objective_deviation",
)
CONTEXT_FEATURES = (
    # The shape of the problem's first LP.
    "size",
    "rows_per_column",
    "row_length",
    "binary_share",
    "continuous_share",
    "equality_share",
    "covering_share",
    "fractional_share",
    # The progress of the solve.
    "round",
    "candidates",
    "gap",
    "gap_closed",
    "gap_closed_last_round",
    "restarted",
)
LEAST_CONTEXT_DEVIATION, LEAST_CUT_DEVIATION = 0.25, 0.01
_SAMPLED_ROWS = 128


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


def _normalised_violation(
    activity: np.ndarray, lhs: np.ndarray, rhs: np.ndarray, constant: np.ndarray
) -> np.ndarray:
    above, below = activity - rhs, lhs - activity
    side = np.abs(np.where(above >= below, rhs, lhs) - constant)
    return np.maximum(above, below).clip(min=0) / np.where(side > 1e-6, side, 1.0)
