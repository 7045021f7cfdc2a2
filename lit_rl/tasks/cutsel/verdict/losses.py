"""What a geometric mean hides: missing solutions, the total, and the tail."""

from collections.abc import Iterable, Sequence

from lit_rl.evaluation.paired import has_value
from lit_rl.task import Measure, Row
from lit_rl.tasks.cutsel.solver.measures import found_nothing

_TAIL_FACTOR, _TAIL_S = 2, 1.0  # a solve is in the tail if it takes over 2 × the other's + 1 s


def losses_of(
    rows: Sequence[Row], names: Iterable[str], baseline: str, measure: Measure
) -> dict[str, str]:
    """Return the `loss` of each named contender that has one."""
    return {name: text for name in names if (text := loss(rows, name, baseline, measure))}


def loss(rows: Sequence[Row], name: str, baseline: str, measure: Measure) -> str | None:
    """Say how a contender lost to the baseline over the solves in which neither failed."""
    valued = {(r["policy"], r["case"], r["seed"]): r for r in rows if has_value(r, measure)}
    runs = [key[1:] for key in valued if key[0] == name and (baseline, *key[1:]) in valued]
    own, theirs = ([valued[side, *run] for run in runs] for side in (name, baseline))
    for text, spec, ours, other in _figures(own, theirs, measure):
        if ours > other:
            return f"{text.format(format(ours, spec))}, against the baseline's {other:{spec}}"
    return None


def _figures(
    own: list[Row], theirs: list[Row], measure: Measure
) -> Iterable[tuple[str, str, float, float]]:
    """Yield the words, the format and both sides' values of each figure that must not rise."""
    sides, column = (own, theirs), measure.column
    unsolved = [sum(map(found_nothing, rows)) for rows in sides]
    yield "found no solution in {} solves", "d", unsolved[0], unsolved[1]
    if measure.counts_work:  # a solve that was cut short understates the total
        unfinished = [sum(not row["finished"] for row in rows) for rows in sides]
        yield "left {} solves unfinished", "d", unfinished[0], unfinished[1]
    if measure.scale == "ratio":
        # Of two solves that were both cut short, neither is known to need less work.
        pairs = [p for p in zip(*sides, strict=True) if not (measure.counts_work and _are_cut(p))]
        totals = [sum(pair[side][column] for pair in pairs) for side in (0, 1)]
        yield f"had a total {measure.label} of {{}}", ".4g", totals[0], totals[1]
    if column == "time":
        yield "was far slower in {} solves", "d", _tail(own, theirs), _tail(theirs, own)


def _are_cut(rows: Iterable[Row]) -> bool:
    return not any(row["finished"] for row in rows)


def _tail(rows: list[Row], others: list[Row]) -> int:
    pairs = zip(rows, others, strict=True)
    return sum(row["time"] > _TAIL_FACTOR * other["time"] + _TAIL_S for row, other in pairs)
