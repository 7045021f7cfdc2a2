"""The report's table of a policy's largest losses."""

from collections.abc import Sequence

import numpy as np

from lit_rl.evaluation.paired import by_case, regrets
from lit_rl.evaluation.tables import number_format
from lit_rl.task import Exhibit, Measure, Row

_MOST_CASES = 10


def regressions(
    title: str, rows: Sequence[Row], policy: str, baseline: str, measure: Measure
) -> Exhibit:
    """List the cases that a policy lost, the worst first."""
    pairs, spec = by_case(rows, policy, baseline, measure), number_format(measure.scale)
    lost = {case: by for case, by in regrets(pairs, measure).items() if by > 0}
    table = [["case", policy, baseline, measure.scale, "statuses"]]
    for case in sorted(lost, key=lambda case: -lost[case])[:_MOST_CASES]:
        own, theirs = pairs[case]
        change = -lost[case] if measure.higher_is_better else lost[case]
        if measure.scale == "ratio":
            own, theirs = np.exp([own, theirs]) - measure.shift
            change = np.exp(change)
        statuses = {r["status"] for r in rows if (r["case"], r["policy"]) == (case, policy)}
        figures = f"{own:.4g}", f"{theirs:.4g}", f"{change:{spec}}"
        table.append([case, *figures, ", ".join(sorted(statuses))])
    note = f"It lost {len(lost)} of {len(pairs)} cases to {baseline}, by {measure.column}."
    return Exhibit(title, table if lost else [], note)
