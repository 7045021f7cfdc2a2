"""report.html: one page that needs no other file, and holds no script."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from lit_rl import __version__
from lit_rl.evaluation.paired import by_case, regrets
from lit_rl.evaluation.tables import number_format, tables_of
from lit_rl.task import LEARNED, Exhibit, Measure, Row

_MOST_REGRESSIONS = 10
_LIBRARIES = ("torch", "lightning", "torchrl", "tensordict", "numpy")


def as_html(summary: dict[str, Any], rows: Sequence[Row], exhibits: Sequence[Exhibit]) -> str:
    """Fill in the page's template."""
    from lit_rl.evaluation.charts import draw  # brings in Matplotlib

    measure = Measure(**summary["measure"])
    others = (name for name in summary["policies"] if name != LEARNED)
    baselines = [name for name in others if by_case(rows, LEARNED, name, measure)]
    charts, results = [], []
    if baselines and summary["comparisons"]:  # a task takes out those that cannot be trusted
        charts = draw(rows, baselines, measure, summary.get("curve", []))
        results = tables_of(summary)
        exhibits = [_regressions(rows, baselines[0], measure), *exhibits]
    used = Exhibit("Versions", [list(summary["versions"]), list(summary["versions"].values())])
    config = summary.get("config")
    return _template().render(
        verdict=summary["verdict"],
        charts=charts,
        results=results,
        exhibits=[*exhibits, used],
        config=config and yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
        overrides=summary.get("overrides"),
    )


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("lit_rl.evaluation", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html.jinja")


def versions() -> dict[str, str]:
    """Name what a result was measured with."""
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"lit_rl": __version__, "Python": platform.python_version(), **libraries}


def _regressions(rows: Sequence[Row], baseline: str, measure: Measure) -> Exhibit:
    pairs, spec = by_case(rows, LEARNED, baseline, measure), number_format(measure.scale)
    lost = {case: by for case, by in regrets(pairs, measure).items() if by > 0}
    table = [["case", LEARNED, baseline, measure.scale, "statuses"]]
    for case in sorted(lost, key=lambda case: -lost[case])[:_MOST_REGRESSIONS]:
        own, theirs = pairs[case]
        change = -lost[case] if measure.higher_is_better else lost[case]
        if measure.scale == "ratio":
            own, theirs = np.exp([own, theirs]) - measure.shift
            change = np.exp(change)
        statuses = {r["status"] for r in rows if (r["case"], r["policy"]) == (case, LEARNED)}
        figures = f"{own:.4g}", f"{theirs:.4g}", f"{change:{spec}}"
        table.append([case, *figures, ", ".join(sorted(statuses))])
    note = f"It lost {len(lost)} of {len(pairs)} cases to {baseline}, by {measure.column}."
    return Exhibit("The worst regressions", table if lost else [], note)
