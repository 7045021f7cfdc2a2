"""What the verdict adds for join ordering: where the time went, and what was forced."""

import csv
from collections import Counter
from pathlib import Path

from lit_rl.task import LEARNED
from lit_rl.tasks.joinorder.scoring import TIMES

POSTGRES, BEST_SETTINGS, RANDOM = "postgres", "best_settings", "random"
OVER_BUDGET = (
    "There is no verdict: task.budget_s ran out during the test. `evaluate` starts a new budget, "
    "and takes a larger one as --task.budget_s."
)


def notes(results: Path, best_settings: dict[str, str], is_guarded: bool) -> list[str]:
    """Read results.csv, and say what its sums and its `plan` column show."""
    with results.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    lines = []
    for policy in dict.fromkeys([LEARNED, POSTGRES, *sorted(row["policy"] for row in rows)]):
        own = [row for row in rows if row["policy"] == policy]
        if own and all(row["execution_ms"] for row in own):
            sums = {n: sum(float(r[n]) * float(r["weight"]) for r in own) for n in TIMES}
            parts = (f"{n.removesuffix('_ms')} {ms:,.0f}" for n, ms in list(sums.items())[1:])
            lines.append(f"Summed, {policy} takes {sums['time_ms']:,.0f} ms: {', '.join(parts)}.")
    plans = Counter(row["plan"] for row in rows if row["policy"] == LEARNED and row["plan"])
    forced = plans.pop("forced", 0)
    lines.append(
        f"The learned plan was forced, and ran as asked, on {forced} of {forced + plans.total()} "
        f"queries{''.join(f'; {count}: {why}' for why, count in plans.most_common(5))}."
    )
    if not is_guarded:
        lines.append("These weights have no guard, so every plan that could be forced was.")
    changes = ", ".join(f"{name} = {value}" for name, value in best_settings.items())
    lines.append(f"PostgreSQL's best settings on validation: {changes or 'its present ones'}.")
    return lines
