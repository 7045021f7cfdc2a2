"""Elo ratings of a run's checkpoints, fitted to all its validation games at once."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lit_rl.verdict import Comparison

_ELO_PER_LOGIT = 400 / math.log(10)
_NORMAL_QUANTILE = 1.96
_MOST_ITERATIONS = 200
Match = tuple[str, str, float, float]  # two players, the first one's points, and the games played
Curve = list[dict[str, Any]]  # as a checkpoint holds it


def name_of(step: int) -> str:
    """Name a checkpoint as a player."""
    return f"step {step}"


def games_of(met: Mapping[str, Comparison], games_per_case: int) -> dict[str, list[float]]:
    """Turn mean leads over opponents into the points won and the games played."""
    return {
        name: [games_per_case * one.cases * (1 + one.estimate) / 2, games_per_case * one.cases]
        for name, one in met.items()
        if one.estimate is not None
    }


def anchor_of(curve: Curve) -> str:
    """Return the opponent whose rating is 0: the first that was played."""
    return next(name for point in curve for name in point.get("games", ()))


def with_ratings(curve: Curve) -> Curve:
    """Give each point that has `games` its `elo`: the rating, and the ends of its interval."""
    matches = [
        (name_of(point["step"]), other, points, games)
        for point in curve
        for other, (points, games) in point.get("games", {}).items()
    ]
    rated = elo(matches, anchor_of(curve))
    return [p | {"elo": rated[name_of(p["step"])]} if "games" in p else p for p in curve]


def elo(matches: Sequence[Match], anchor: str) -> dict[str, list[float]]:
    """Fit a Bradley-Terry model. Return each rating above the anchor's, with its 95% interval.

    Each match counts one more game, a draw, so that a clean sweep gives a finite rating.
    """
    names = sorted({name for match in matches for name in match[:2]} - {anchor})
    design = np.array([[(n == a) - (n == b) for n in names] for a, b, _, _ in matches], float)
    points, games = (np.array([match[2:] for match in matches], float) + np.array([0.5, 1])).T
    strengths = np.zeros(len(names))
    for _ in range(_MOST_ITERATIONS):  # Newton's method, with bounded steps
        expected = 1 / (1 + np.exp(-design @ strengths))
        information = design.T * (games * expected * (1 - expected)) @ design
        covariance = np.linalg.pinv(information, hermitian=True)
        step = covariance @ design.T @ (points - games * expected)
        strengths += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-9:
            break
    margins = _NORMAL_QUANTILE * np.sqrt(np.diag(covariance))
    ends = _ELO_PER_LOGIT * np.column_stack([strengths, strengths - margins, strengths + margins])
    return dict(zip(names, ends.tolist(), strict=True))
