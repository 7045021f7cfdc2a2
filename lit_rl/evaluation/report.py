"""report.html: one page that needs no other file, and holds no script."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib import metadata

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from lit_rl import __version__
from lit_rl.evaluation.paired import by_case
from lit_rl.evaluation.regressions import regressions
from lit_rl.evaluation.tables import tables_of
from lit_rl.task import LEARNED, Exhibit, Row
from lit_rl.verdict import Summary

_LIBRARIES = ("torch", "lightning", "torchrl", "tensordict", "numpy")


def as_html(summary: Summary, rows: Sequence[Row], exhibits: Sequence[Exhibit]) -> str:
    """Fill in the page's template."""
    from lit_rl.evaluation.charts import draw  # brings in Matplotlib

    measure = summary.measure
    others = (name for name in summary.policies if name != LEARNED)
    baselines = [name for name in others if by_case(rows, LEARNED, name, measure)]
    charts, results = [], []
    if baselines and summary.comparisons:  # a task takes out those that cannot be trusted
        charts = draw(rows, baselines, measure, summary.origin.curve)
        results = tables_of(summary)
        lost = regressions("The worst regressions", rows, LEARNED, baselines[0], measure)
        exhibits = [lost, *exhibits]
    used = Exhibit("Versions", [list(summary.versions), list(summary.versions.values())])
    config = summary.origin.config
    return _template().render(
        verdict=summary.verdict,
        charts=charts,
        results=results,
        exhibits=[*exhibits, used],
        config=config and yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
        overrides=summary.origin.overrides,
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
