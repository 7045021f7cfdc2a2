"""report.html: one page that needs no other file, and holds no script."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from importlib import metadata
from typing import Any

import numpy as np
import yaml

from lit_rl import __version__
from lit_rl.evaluation.paired import by_case, regrets
from lit_rl.evaluation.tables import Table, number_format, tables_of
from lit_rl.task import LEARNED, Exhibit, Measure, Row

_MOST_REGRESSIONS = 10
_LIBRARIES = ("torch", "lightning", "torchrl", "tensordict", "numpy", "gymnasium", "ale-py")
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>lit_rl report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem;
  color: #1c1c1c; background: #fff; overflow-wrap: anywhere }
h2 { margin: 2rem 0 .5rem; font-size: 1.2rem }
.verdict { border-left: 4px solid #1f77b4; background: #f3f7fb; padding: .1rem 1rem }
.verdict p { margin: .5rem 0 }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(20rem, 1fr)); gap: 1rem }
figure { margin: 1.5rem 0 0; max-width: 34rem }
figcaption { font-weight: 600; font-size: .9rem }
svg { width: 100%; height: auto }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .8rem; text-align: left; vertical-align: top;
  border-bottom: 1px solid #ddd }
pre { font-size: 13px; margin: .3rem 0; white-space: pre-wrap }
td pre { white-space: pre }
</style>"""


def as_html(summary: dict[str, Any], rows: Sequence[Row], exhibits: Sequence[Exhibit]) -> str:
    """Lay out the page. All that users have named goes through `escape`, or through Matplotlib."""
    from lit_rl.evaluation.charts import draw  # brings in Matplotlib

    measure = Measure(**summary["measure"])
    others = (name for name in summary["policies"] if name != LEARNED)
    baselines = [name for name in others if by_case(rows, LEARNED, name, measure)]
    parts = [_HEAD, '<h1>Verdict</h1><div class="verdict">']
    parts += [*(f"<p>{escape(sentence)}</p>" for sentence in summary["verdict"]), "</div>"]
    if baselines and summary["comparisons"]:  # a task takes out those that cannot be trusted
        parts.append('<div class="charts">')
        for caption, svg in draw(rows, baselines, measure, summary.get("curve", [])):
            parts.append(f"<figure><figcaption>{caption}</figcaption>{svg}</figure>")
        parts += ["</div><h2>Test results</h2>", *map(_table, tables_of(summary))]
        exhibits = [_regressions(rows, baselines[0], measure), *exhibits]
    used = Exhibit("Versions", [list(summary["versions"]), list(summary["versions"].values())])
    for exhibit in [*exhibits, used]:
        parts += [f"<h2>{escape(exhibit.title)}</h2>", _text(exhibit.note, "p")]
        parts.append(_table(exhibit.table))
    if summary.get("config"):
        config = yaml.safe_dump(summary["config"], sort_keys=False, allow_unicode=True)
        parts.append("<h2>The config of training</h2>")
        if overrides := summary.get("overrides"):  # not their values, which may hold a password
            parts.append(_text(f"This evaluation changed {', '.join(overrides)}.", "p"))
        parts.append(_text(config, "div"))
    return "\n".join([*parts, "</html>\n"])


def versions() -> dict[str, str]:
    """Name what a result was measured with."""
    found = {"lit_rl": __version__, "Python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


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


def _table(table: Table) -> str:
    lines = [
        f"<tr>{''.join(_text(cell, 'td' if number else 'th') for cell in row)}</tr>"
        for number, row in enumerate(table)
    ]
    return '<div class="table"><table>' + "\n".join(lines) + "</table></div>" if table else ""


def _text(text: str, tag: str) -> str:
    if "\n" not in text:
        return f"<{tag}>{escape(text)}</{tag}>"
    block = f"<pre>{escape(text)}</pre>"
    return block if tag == "p" else f"<{tag}>{block}</{tag}>"
