"""The report's plan trees."""

from collections.abc import Sequence

from lit_rl.task import LEARNED, Case, Exhibit, Row
from lit_rl.tasks.joinorder.evaluation.verdict import POSTGRES

_EACH_END = 3  # of the largest gains, and of the largest losses
_LONGEST_SQL = 5000


def exhibits(rows: Sequence[Row], cases: Sequence[Case], column: str) -> list[Exhibit]:
    """Show both plans of the queries where the learned one made the most difference."""
    own, theirs = (
        {row["case"]: row for row in rows if row["policy"] == policy and column in row}
        for policy in (LEARNED, POSTGRES)
    )
    sql = {case.name: case.source["sql"] for case in cases}
    names = [name for name in sql if name in own and name in theirs]
    names = [name for name in names if own[name]["plan"].startswith("forced")] or names
    names.sort(key=lambda name: own[name][column] - theirs[name][column])
    shown = []
    for name in dict.fromkeys(names[:_EACH_END] + names[-_EACH_END:]):
        sides = {"PostgreSQL": theirs[name], f"Learned ({own[name]['plan']})": own[name]}
        header = [f"{title}: {column} {row[column]:,.1f}" for title, row in sides.items()]
        trees = ["\n".join(row.get("tree", [row["status"]])) for row in sides.values()]
        text = sql[name][:_LONGEST_SQL] + " …" * (len(sql[name]) > _LONGEST_SQL)
        shown.append(Exhibit(f"The plans of {name}", [[*header, "SQL"], [*trees, text + "\n"]]))
    return shown
