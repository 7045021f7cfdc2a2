"""95% intervals for a mean. The same values always give the same interval."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

_RESAMPLES = 5000
_MOST_DRAWS = 2_000_000  # of cases in memory at once
_NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)
Interval = tuple[float, float]


def mean_with_interval(
    values: np.ndarray, counts: np.ndarray, bounds: Interval | None
) -> tuple[float, float, float]:
    """Weigh each value by how often its case came up, but take it as one piece of evidence."""
    low, high = _bootstrap(_ratio, values * counts, counts)
    # Resampling fails near a bound, and where all values are equal. Elsewhere it is the tighter.
    if bounds is not None and not (np.ptp(values) and bounds[0] < low and high < bounds[1]):
        low, high = bounded_interval(values, counts, bounds)
    return float(np.average(values, weights=counts)), low, high


def bounded_interval(values: np.ndarray, weights: np.ndarray, bounds: Interval) -> Interval:
    """Return Gaffke's interval: a Bayesian bootstrap with one more case, at either bound.

    It stays within the bounds, and allows for an outcome that has not come up yet. For wins and
    losses alone, it is Clopper and Pearson's.
    """
    kinds, counts = np.unique(np.column_stack([values, weights]), axis=0, return_counts=True)
    rng, means, batch = np.random.default_rng(0), [], max(1, _MOST_DRAWS // len(kinds))
    for done in range(0, _RESAMPLES, batch):
        size = min(batch, _RESAMPLES - done)
        seen = rng.gamma(counts, size=(size, len(counts))) * kinds[:, 1]
        unseen = rng.exponential(weights.mean(), size)
        means.append((seen @ kinds[:, 0] + np.outer(bounds, unseen)) / (seen.sum(1) + unseen))
    lows, highs = np.hstack(means).clip(*bounds)  # against rounding
    return float(np.quantile(lows, 0.025)), float(np.quantile(highs, 0.975))


def log_ratio_of_sums(above: np.ndarray, below: np.ndarray) -> tuple[float, float, float]:
    """Return the logarithms of the ratio and of its interval."""

    def log_ratio(above: np.ndarray, below: np.ndarray, axis: int) -> np.ndarray:
        return np.log(_ratio(above, below, axis))

    return float(log_ratio(above, below, -1)), *_bootstrap(log_ratio, above, below)


def t_quantile(freedom: int) -> float:
    """Return how many standard errors a 95% interval of Student's t reaches to each side."""
    from scipy.special import stdtrit  # late, as is all of SciPy: no worker needs it

    return float(stdtrit(freedom, 0.975))


def _ratio(above: np.ndarray, below: np.ndarray, axis: int) -> np.ndarray:
    return above.sum(axis) / below.sum(axis)


def _bootstrap(statistic: Callable[..., Any], *samples: np.ndarray) -> Interval:
    """Return the percentile interval of a statistic of paired samples, each with a value a case."""
    count, centre = len(samples[0]), float(statistic(*samples, axis=-1))
    if count == 1:
        return centre, centre
    from scipy.stats import bootstrap  # late: it takes most of a second, unless Lightning has it

    low, high = bootstrap(
        samples,
        statistic,
        n_resamples=_RESAMPLES,
        batch=max(1, _MOST_DRAWS // count),
        vectorized=True,
        paired=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    # Resampling understates the spread of a few cases, so it is widened as Student's t would be.
    widening = (count / (count - 1)) ** 0.5 * t_quantile(count - 1) / _NORMAL_QUANTILE
    return float(centre + widening * (low - centre)), float(centre + widening * (high - centre))
