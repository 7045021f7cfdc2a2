"""What a geometric mean hides: missing solutions, the total, and the tail."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter

from lit_rl.evaluation.paired import has_value
from lit_rl.task import Measure, Row
from lit_rl.tasks.cutsel.training.measures import found_nothing

_TAIL_FACTOR, _TAIL_S = 2, 1.0  # a solve is in the tail if it takes over 2 × the other's + 1 s
_TAIL_SHARE = 0.02  # among many quick solves, a seed alone puts the odd one there
_DEVIATIONS = 2
Pairs = list[tuple[Row, Row]]  # a contender's solve, and the baseline's of that case and seed


def losses_of(
    rows: Sequence[Row], names: Iterable[str], baseline: str, measure: Measure
) -> dict[str, str]:
    """Return the `loss` of each named contender that has one."""
    return {name: text for name in names if (text := loss(rows, name, baseline, measure))}


def loss(rows: Sequence[Row], name: str, baseline: str, measure: Measure) -> str | None:
    """Say how a contender lost to the baseline over the solves in which neither failed."""
    valued = {(r["policy"], r["case"], r["seed"]): r for r in rows if has_value(r, measure)}
    runs = [key[1:] for key in valued if key[0] == name and (baseline, *key[1:]) in valued]
    pairs = [(valued[name, *run], valued[baseline, *run]) for run in runs]
    return next(_losses(pairs, measure), None)


def _losses(pairs: Pairs, measure: Measure) -> Iterator[str]:
    yield from _more_often(pairs, "found no solution in {} solves", lambda r, _: found_nothing(r))
    if measure.counts_work:  # a solve that was cut short understates the total
        yield from _more_often(pairs, "left {} solves unfinished", lambda r, _: not r["finished"])
        # Of two solves that were both cut short, neither is known to need less work.
        pairs = [pair for pair in pairs if any(row["finished"] for row in pair)]
    if measure.scale == "ratio":
        ours, theirs = (sum(pair[side][measure.column] for pair in pairs) for side in (0, 1))
        if ours > theirs:
            yield f"had a total {measure.label} of {ours:.4g}, against the baseline's {theirs:.4g}"
    if measure.column == "time":
        tolerated = int(_TAIL_SHARE * len(pairs))
        yield from _more_often(pairs, "was far slower in {} solves", _is_far_slower, tolerated)


def _more_often(
    pairs: Pairs, text: str, happens: Callable[[Row, Row], bool], tolerated: int = 0
) -> Iterator[str]:
    """Yield a loss if something befalls the contender more often than SCIP's seeds explain."""
    events = [(happens(own, other), happens(other, own)) for own, other in pairs]
    ours, theirs, both = (sum(map(pick, events)) for pick in (itemgetter(0), itemgetter(1), all))
    # The solves that the baseline alone lost show how much of it is luck.
    if ours - theirs > tolerated + _DEVIATIONS * math.sqrt(theirs - both):
        yield f"{text.format(ours)}, against the baseline's {theirs}"


def _is_far_slower(row: Row, other: Row) -> bool:
    return row["time"] > _TAIL_FACTOR * other["time"] + _TAIL_S
