"""A summary as people read it: in the terminal, and as one self-contained page."""

from html import escape
from typing import Any

Table = list[list[str]]  # the first row is the header

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1.5rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; text-align: left; border-bottom: 1px solid #8886 }
"""


def as_text(summary: dict[str, Any]) -> str:
    """Lay out the tables, then the verdict."""
    blocks = []
    for table in _tables(summary):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        blocks.append("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))
    return "\n\n".join([*blocks, "\n".join(summary["verdict"])])


def as_html(summary: dict[str, Any]) -> str:
    """Lay out the verdict, then the tables."""

    def line(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = [f"<p>{escape(sentence)}</p>" for sentence in summary["verdict"]]
    for header, *rows in _tables(summary):
        parts += ["<table>", line(header, "th"), *(line(row, "td") for row in rows), "</table>"]
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><title>lit_rl report</title>'
    return "\n".join([head, f"<style>{_STYLE}</style><h1>Verdict</h1>", *parts, "</html>\n"])


def _tables(summary: dict[str, Any]) -> list[Table]:
    measure = summary["measure"]
    is_ratio = measure["scale"] == "ratio"
    is_geometric = is_ratio and not measure.get("summed")
    spec = ".3f" if is_ratio else "+.3g"
    means = [["policy", f"{measure['column']} ({'geometric ' * is_geometric}mean)", "statuses"]]
    for name, policy in summary["policies"].items():
        statuses = ", ".join(f"{count} {status}" for status, count in policy["statuses"].items())
        means.append([name, f"{policy['mean']:.4g}", statuses])
    pairs = [["policy", "against", "group", measure["scale"], "95% interval", "won-lost", "worst"]]
    for pair in summary["comparisons"]:
        pairs.append(
            [
                *(pair[key] for key in ("policy", "baseline", "group")),
                f"{pair['estimate']:{spec}}",
                f"{pair['low']:{spec}} to {pair['high']:{spec}}",
                f"{pair['wins']}-{pair['losses']}",
                f"{pair['worst']:{spec}} on {pair['worst_case']}",
            ]
        )
    return [means, pairs]
