"""Which kinds of cut reach the LP, by SCIP's own counts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from lit_rl.task import Exhibit, Row


def applied_cuts(statistics: dict[str, Any]) -> dict[str, int]:
    """Count one solve's cuts by the separator or constraint handler that made them."""
    counts: dict[str, int] = {}
    for table, label in (("separator", "{}"), ("constraint", "{} constraints")):
        for name, plugin in statistics.get(table, {}).get("plugins", {}).items():
            # A separator of several kinds, such as `aggregation`, counts each beneath itself.
            parts = {kind: part for kind, part in plugin.items() if isinstance(part, dict)}
            own = plugin.get("cuts_applied", 0) - sum(p["cuts_applied"] for p in parts.values())
            counts[label.format(name)] = own
            counts |= {kind: part["cuts_applied"] for kind, part in parts.items()}
    return {kind: count for kind, count in counts.items() if count > 0}


def exhibit(rows: Sequence[Row]) -> Exhibit:
    """Set the policies' kinds side by side."""
    totals, solves = defaultdict[str, Counter[str]](Counter), Counter[str]()
    for row in sorted(rows, key=lambda row: row["policy"]):
        if "kinds" in row:
            totals[row["policy"]].update(row["kinds"])
            solves[row["policy"]] += 1
    table = [["kind", *totals]]
    for kind, _ in sum(totals.values(), Counter()).most_common():
        cells = [
            f"{counts[kind] / solves[policy]:.1f} ({counts[kind] / max(counts.total(), 1):.0%})"
            for policy, counts in totals.items()
        ]
        table.append([kind, *cells])
    note = "Cuts applied to the LP in a mean solve, and their share of that policy's cuts."
    return Exhibit("Which kinds of cut are kept", table, note)
