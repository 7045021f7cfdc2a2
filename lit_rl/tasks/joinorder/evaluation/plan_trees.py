"""The report's plan trees."""

from collections.abc import Sequence

from lit_rl.task import LEARNED, Case, Exhibit, Row
from lit_rl.tasks.joinorder.evaluation.scoring import STORED
from lit_rl.tasks.joinorder.evaluation.verdict import POSTGRES

_EACH_END = 3  # of the largest gains, and of the largest losses
_LONGEST_SQL = 5000


def exhibits(rows: Sequence[Row], cases: Sequence[Case], column: str) -> list[Exhibit]:
    """Show both plans of the queries where the learned one made the most difference."""
    learned, postgres = (
        {row["case"]: row for row in rows if row["policy"] == policy and column in row}
        for policy in (LEARNED, POSTGRES)
    )
    sql = {case.name: case.source.get("shown", case.source["sql"]) for case in cases}
    names = [name for name in sql if name in learned and name in postgres]
    names = [
        name for name in names if learned[name]["plan"].startswith(("forced", STORED))
    ] or names
    names.sort(key=lambda name: learned[name][column] - postgres[name][column])
    shown = []
    for name in dict.fromkeys(names[:_EACH_END] + names[-_EACH_END:]):
        sides = {"PostgreSQL": postgres[name], f"Learned ({learned[name]['plan']})": learned[name]}
        header = [f"{title}: {column} {row[column]:,.1f}" for title, row in sides.items()]
        trees = ["\n".join(row.get("tree", [row["status"]])) for row in sides.values()]
        text = sql[name]
        if len(text) > _LONGEST_SQL:
            text = f"{text[:_LONGEST_SQL]} …"
        shown.append(Exhibit(f"The plans of {name}", [[*header, "SQL"], [*trees, text + "\n"]]))
    return shown
