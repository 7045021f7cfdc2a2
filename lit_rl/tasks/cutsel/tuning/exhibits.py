"""The report's tables of what the policy chose, and of the best fixed setting."""

from collections import Counter
from collections.abc import Iterable, Sequence

from lit_rl.evaluation.regressions import regressions
from lit_rl.evaluation.tables import format_interval, number_format
from lit_rl.task import LEARNED, Exhibit, Measure, Row
from lit_rl.tasks.cutsel.tuning.fixed import BEST_FIXED, STOCK
from lit_rl.tasks.cutsel.tuning.selection import Selection


def settings_exhibits(rows: Sequence[Row], selection: Selection, measure: Measure) -> list[Exhibit]:
    """Show how often each choice was made and what each group is worth, and the best setting."""
    fixed = _fixed_exhibits(rows, selection, measure)
    own = [row for row in rows if row["policy"] == LEARNED and "choices" in row]
    if not own:
        return fixed
    made = {group: [row["choices"][group] for row in own] for group in own[0]["choices"]}
    table = [["decision", "chosen in the test", f"ablation ({measure.scale})", "95% interval"]]
    for part, choices in made.items():
        estimate, low, high = selection.worth.get(part, [None] * 3)
        worth = "" if estimate is None else f"{estimate:{number_format(measure.scale)}}"
        table.append([part, _shares(choices), worth, format_interval(low, high, measure.scale)])
    note = (
        f"The ablation is the policy's {measure.label} against the same policy with that decision "
        "left to SCIP, on up to 12 of the quicker validation cases. It is blank where the policy "
        "left it to SCIP there, or a budget left no time. Decisions overlap, so the figures do "
        "not multiply up."
    )
    return [Exhibit("Which settings the policy chooses", table, note), *fixed]


def _fixed_exhibits(rows: Sequence[Row], selection: Selection, measure: Measure) -> list[Exhibit]:
    if not selection.is_raced:
        return []
    best = [["parameter", "value"], *([n, str(v)] for n, v in sorted(selection.parameters.items()))]
    exhibits = [Exhibit("The best fixed setting", best, f"In short: {selection.label}.")]
    if selection.parameters and any(row["policy"] == BEST_FIXED for row in rows):
        exhibits.append(regressions("Where that setting lost", rows, BEST_FIXED, STOCK, measure))
    return exhibits


def _shares(choices: Iterable[str]) -> str:
    counts = Counter(choices)
    return ", ".join(f"{name} {n / counts.total():.0%}" for name, n in counts.most_common())
