"""What a user would get with no training, and how the policy compares with it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median

from lit_rl.evaluation.anytime import INCUMBENTS, seconds_to_match
from lit_rl.evaluation.paired import compare, format_estimate
from lit_rl.task import LEARNED, Contender, Exhibit, Row
from lit_rl.tasks.cutsel.runtime.component import Part, build
from lit_rl.tasks.cutsel.runtime.export import SHIPPED, read_export
from lit_rl.tasks.cutsel.runtime.layers import beneath
from lit_rl.tasks.cutsel.runtime.search import Search
from lit_rl.tasks.cutsel.training.measures import PRIMAL_MEASURES, found_nothing
from lit_rl.tasks.cutsel.tuning.fixed import STOCK
from lit_rl.tasks.cutsel.tuning.highs import Highs
from lit_rl.utils.files import digest
from lit_rl.verdict import Summary

HIGHS, UNTRAINED, BANDIT = "highs", "shipped", "bandit"


@dataclass(frozen=True)
class Shipped:
    """A contender's recipe: the shipped policy, whose search may be left to the bandit alone."""

    is_bandit: bool = False

    def parts(self) -> list[Part]:
        """Return what deploys it."""
        if not self.is_bandit:
            return _shipped_parts()
        others = [part for part in _shipped_parts() if part.component.name != "search"]
        search = Search("search", {"for_deadline": True})
        return [*others, Part(search, search.by_odds)]


@cache
def peers() -> dict[str, Contender]:
    """Return them by name."""
    key = digest(SHIPPED.read_bytes().hex())
    return {
        HIGHS: Contender(HIGHS, "HiGHS", Highs(), f"HiGHS {Highs.version}"),
        UNTRAINED: Contender(UNTRAINED, "the shipped policy", Shipped(), key),
        BANDIT: Contender(BANDIT, "an untrained search", Shipped(True), f"{key} bandit"),
    }


@cache
def _shipped_parts() -> list[Part]:
    export, weights = read_export(SHIPPED)
    return [Part(one, one.decider(beneath(weights, one.name))) for one in build(export.components)]


def warnings_of(summary: Summary) -> list[str]:
    """Say if training added nothing, or if HiGHS is ahead."""
    sentences = []
    if (pair := summary.pair(LEARNED, UNTRAINED)) and pair.estimate and not pair.is_gain:
        sentences.append(
            "Training did harm: use the shipped policy, which is CutSelector.load()."
            if pair.outcome == "worse"
            else "Training added nothing that this test can show: you may as well use the "
            "shipped policy, which is CutSelector.load()."
        )
    pair = summary.pair(LEARNED, HIGHS)
    if pair and pair.estimate and pair.estimate > 1:
        sure = "is better" if pair.outcome == "worse" else "may be better"
        sentences.append(f"HiGHS {sure} than the policy on these instances.")
    return sentences


def at_the_deadline(summary: Summary, rows: Sequence[Row]) -> list[str]:
    """Give each side's results, if there was a deadline."""
    sides = by_side(rows)
    if LEARNED not in sides:
        return []
    names = [name for name in summary.policies if name in sides]
    labels = {name: summary.policies[name].label for name in names}
    for name in names:
        if len(sides[name]) < len(sides[LEARNED]):
            labels[name] += f" (on {len(sides[name])} of {len(sides[LEARNED])} solves)"
    gaps = (f"{_mean(sides[name], 'primal_gap'):.2%} for {labels[name]}" for name in names)
    sentences = [f"The mean primal gap at the deadline is {', '.join(gaps)}."]
    if empty := [f"{n} by {labels[name]}" for name in names if (n := _empty(sides[name]))]:
        sentences.append(f"Solves that found no solution: {', '.join(empty)}.")
    for name in (STOCK, HIGHS):
        if name in sides:
            sentences.append(
                f"The policy's result is matched by {labels[name]} on "
                f"{matches(sides[name], sides[LEARNED])}. The policy matches its result on "
                f"{matches(sides[LEARNED], sides[name])}."
            )
    return sentences


def deadline_exhibits(rows: Sequence[Row]) -> list[Exhibit]:
    """Lay out the same, with the primal integral."""
    if LEARNED not in (sides := by_side(rows)):
        return []
    own, measure = sides[LEARNED], PRIMAL_MEASURES["primal_integral"]
    table = [["side", "primal gap", "primal integral, s", "the policy's integral against it"]]
    table[0] += ["no solution", "matches the policy on", "the policy matches it on"]
    for name in sorted(sides, key=lambda name: (name != LEARNED, name)):
        side = sides[name]
        gap, integral = (_mean(side, column) for column in PRIMAL_MEASURES)
        if name == LEARNED:
            ratio, matched = "", ["", ""]
        else:
            ratio = format_estimate(compare(rows, LEARNED, name, measure), measure)
            matched = [matches(side, own), matches(own, side)]
        table.append([name, f"{gap:.2%}", f"{integral:.3g}", ratio, str(_empty(side)), *matched])
    note = (
        "Means over the test. A gap is to the best solution that any side found. To match a side "
        "is to find a solution as good as its last, within the deadline."
    )
    return [Exhibit("At the deadline", table, note)]


Runs = dict[tuple[str, int], Row]  # by case and seed


def by_side(rows: Sequence[Row]) -> dict[str, Runs]:
    """Sort the rows that had a deadline."""
    sides = defaultdict[str, Runs](dict)
    for row in rows:
        if INCUMBENTS in row:
            sides[row["policy"]][row["case"], row["seed"]] = row
    return dict(sides)


def _mean(runs: Runs, column: str) -> float:
    return fmean(row[column] for row in runs.values())


def _empty(runs: Runs) -> int:
    return sum(map(found_nothing, runs.values()))


def matches(runs: Runs, others: Runs) -> str:
    """Say how often and how soon one side did as well as another had by its deadline."""
    both = runs.keys() & others.keys()
    times = [s for run in both if (s := seconds_to_match(runs[run], others[run])) is not None]
    when = f", after {median(times):.2f} s in the median" if times else ""
    return f"{len(times)} of {len(both)} solves{when}"
