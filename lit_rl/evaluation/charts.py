"""The report's charts, as SVG to be placed in a page."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from lit_rl.evaluation.anytime import INCUMBENTS, gaps_at
from lit_rl.evaluation.paired import by_case
from lit_rl.evaluation.ratings import anchor_of
from lit_rl.task import LEARNED, Measure, Row

_STYLE: Any = {
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,  # a name may hold a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MOST_POINTS = 2000  # in one series, to keep the page small
_LONGEST_LABEL = 32
_LEAST_PERCENT = 0.01  # a logarithmic axis has no zero
Chart = tuple[str, str]  # a caption and its SVG


def draw(
    rows: Sequence[Row], baselines: list[str], measure: Measure, curve: list[dict[str, Any]]
) -> list[Chart]:
    """Return those that there is data for. The scatter and the profile are always there."""
    charts: list[Chart] = []
    with rc_context(_STYLE):
        if improving := [row for row in rows if INCUMBENTS in row]:
            with _chart(charts, "Mean primal gap against time") as axes:
                _gap_curves(axes, improving, baselines)
        if curve:
            with _chart(charts, "Learning curve, on validation cases") as axes:
                _learning_curve(axes, curve, baselines, measure)
        if rated := [one for one in curve if "elo" in one]:
            with _chart(charts, "Rating, from validation games") as axes:
                _ratings(axes, rated)
        with _chart(charts, "Each test case") as axes:
            _scatter(axes, rows, baselines, measure)
        with _chart(charts, "Performance profile (higher is better)") as axes:
            _profile(axes, rows, baselines, measure)
    return charts


@contextmanager
def _chart(charts: list[Chart], caption: str) -> Iterator[Axes]:
    figure, text = Figure(figsize=(4.2, 3.4)), io.StringIO()
    figure.subplots_adjust(0.17, 0.14, 0.97, 0.97)
    yield (axes := figure.add_subplot())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_formatter(NullFormatter())
        if axis.get_scale() == "log":
            decades = np.ptp(np.log10(axis.get_view_interval()))
            steps = (1,) if decades > 2.5 else (1, 2, 5) if decades > 0.8 else np.arange(1, 10)
            axis.set_major_locator(LogLocator(subs=list(steps)))
        else:
            axis.get_major_locator().set_params(nbins=5)  # type: ignore[call-arg]
    axes.legend(loc="best")
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    charts.append((caption, "<svg" + text.getvalue().partition("<svg")[2]))


def _gap_curves(axes: Axes, rows: Sequence[Row], baselines: list[str]) -> None:
    seconds = np.linspace(0, max(row["deadline_s"] for row in rows), 200)
    for number, name in enumerate([LEARNED, *baselines]):
        if gaps := [gaps_at(r, r["best_cost"], seconds) for r in rows if r["policy"] == name]:
            percent = (100 * np.mean(gaps, 0)).clip(_LEAST_PERCENT)
            axes.plot(seconds, percent, color=f"C{number}", label=_short(name))
    axes.set(xlabel="seconds", ylabel="gap to the best solution found, %", yscale="log")


def _learning_curve(
    axes: Axes, curve: list[dict[str, Any]], baselines: list[str], measure: Measure
) -> None:
    for name in curve[-1]["against"]:
        number = 1 + [*baselines, *curve[-1]["against"]].index(name)  # as in the other charts
        points = [[one["step"], *one["against"][name]] for one in curve if name in one["against"]]
        steps, estimate, low, high = np.array(points, float).T  # None is NaN, and not drawn
        low, high = np.clip([low, high], *measure.bounds or (-np.inf, np.inf))  # of an older run
        style: Any = {"color": f"C{number}", "label": f"against {_short(name)}"}
        axes.errorbar(steps, estimate, np.abs([estimate - low, high - estimate]), fmt=".-", **style)
    axes.axhline(float(measure.scale == "ratio"), color="grey", linewidth=0.8)
    direction = "higher" if measure.higher_is_better else "lower"
    axes.set_xlabel("optimiser steps")
    axes.set_ylabel(f"{measure.column} {measure.scale} ({direction} is better)")
    axes.set_xlim(left=0)


def _ratings(axes: Axes, curve: list[dict[str, Any]]) -> None:
    steps, elo, low, high = np.array([[one["step"], *one["elo"]] for one in curve]).T
    axes.errorbar(steps, elo, [elo - low, high - elo], fmt=".-", label="checkpoints")
    axes.axhline(0, color="grey", linewidth=0.8, label=_short(anchor_of(curve)))
    axes.set(xlabel="optimiser steps", ylabel="Elo")
    axes.set_xlim(left=0)


def _scatter(axes: Axes, rows: Sequence[Row], baselines: list[str], measure: Measure) -> None:
    for number, name in enumerate(baselines, 1):
        pairs = np.array(list(by_case(rows, LEARNED, name, measure).values()))
        own, theirs = _in_units(pairs[:: 1 + len(pairs) // _MOST_POINTS], measure).T
        across = np.arange(len(own)) if measure.head_to_head else theirs
        axes.scatter(across, own, 12, f"C{number}", alpha=0.6, linewidths=0, label=_short(name))
    if measure.head_to_head:
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(xlabel="case", ylabel=f"{LEARNED} {measure.column}")
        return
    if measure.scale == "ratio":
        axes.set(xscale="log", yscale="log")
    ends = [min(axes.get_xlim() + axes.get_ylim()), max(axes.get_xlim() + axes.get_ylim())]
    axes.plot(ends, ends, color="grey", linewidth=0.8)
    side = "above" if measure.higher_is_better else "below"
    shown = f"{measure.column} + {measure.shift:g}" if measure.shift > 1e-6 else measure.column
    axes.set_xlabel(f"baseline {shown}")
    axes.set_ylabel(f"{LEARNED} {shown} ({side} the line wins)")


def _profile(axes: Axes, rows: Sequence[Row], baselines: list[str], measure: Measure) -> None:
    """Dolan and Moré's (2002). A contest has no common best, so it shows how leads are spread."""
    pairs = [by_case(rows, LEARNED, name, measure) for name in baselines]
    if measure.head_to_head:
        for number, (name, pair) in enumerate(zip(baselines, pairs, strict=True), 1):
            leads, label = [own for own, _ in pair.values()], f"against {_short(name)}"
            axes.ecdf(leads, complementary=True, color=f"C{number}", label=label)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set(xlabel=measure.column, ylabel="share of cases with at least this")
        return
    if not (cases := [case for case in pairs[0] if all(case in pair for pair in pairs)]):
        return _profile(axes, rows, baselines[:-1], measure)
    sides = np.array([[pair[case] for case in cases] for pair in pairs])  # [baselines, cases, 2]
    costs = np.vstack([sides[0, :, 0], sides[:, :, 1]])  # [policies, cases]
    costs *= -1 if measure.higher_is_better else 1
    behind = _in_units(costs - costs.min(0), measure)
    end = behind.max() + 0.05 * (np.ptp(behind) or 1)
    for name, gaps in zip([LEARNED, *baselines], behind, strict=True):
        places, counts = np.unique(np.append(gaps, [behind.min(), end]), return_counts=True)
        shares = np.minimum(counts.cumsum() - 1, len(gaps)) / len(gaps)
        axes.step(places, shares, where="post", label=_short(name))
    how = "a factor of" if measure.scale == "ratio" else "a distance from"
    axes.set_xscale("log" if measure.scale == "ratio" else "linear")
    axes.set(xlabel=f"{how} the case's best {measure.column}", ylabel="share of cases within it")
    axes.set_ylim(0, 1.02)


def _in_units(values: np.ndarray, measure: Measure) -> np.ndarray:
    return np.exp(values) if measure.scale == "ratio" else values


def _short(name: str) -> str:
    """A run's name is its path, of which the end says most."""
    return name if len(name) <= _LONGEST_LABEL else f"…{name[-_LONGEST_LABEL:]}"
