"""A summary's tables, and tables as a terminal or a spreadsheet shows them."""

from typing import Any

from tabulate import tabulate

from lit_rl.evaluation.steps import ENV_STEPS, steps_table

Cells = list[list[str]]  # a table's rows, of which the first is the header


def as_text(summary: dict[str, Any]) -> str:
    """Lay out the tables, then the verdict."""
    return "\n\n".join([*map(aligned, tables_of(summary)), "\n".join(summary["verdict"])])


def aligned(table: Cells) -> str:
    """Lay out a table in columns. A name such as `1e3` stays as it is written."""
    return tabulate(table, tablefmt="plain", disable_numparse=True)


def as_cell(value: Any) -> Any:
    """Keep text from being run as a formula when a spreadsheet opens the CSV file."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def number_format(scale: str) -> str:
    """Return how ratios, or differences, are written."""
    return ".3f" if scale == "ratio" else "+.4g"


def format_interval(low: float | None, high: float | None, scale: str) -> str:
    """Write an interval, or nothing if there is none."""
    spec = number_format(scale)
    return "" if low is None else f"{low:{spec}} to {high:{spec}}"


def tables_of(summary: dict[str, Any]) -> list[Cells]:
    """Return the means, the comparisons, and the steps of the environment if they are counted."""
    measure = summary["measure"]
    is_geometric = measure["scale"] == "ratio" and not measure.get("summed")
    kind_of_mean = "geometric mean" if is_geometric else "mean"
    spec = number_format(measure["scale"])
    means = [["policy", f"{measure['column']} ({kind_of_mean})", "statuses"]]
    for name, policy in summary["policies"].items():
        statuses = ", ".join(f"{count} {status}" for status, count in policy["statuses"].items())
        means.append([name, "" if policy["mean"] is None else f"{policy['mean']:.4g}", statuses])
    if all("total_s" in policy for policy in summary["policies"].values()):
        means[0][2:2] = ["total s", "longest s"]
        for row, policy in zip(means[1:], summary["policies"].values(), strict=True):
            row[2:2] = [f"{policy['total_s']:.2f}", f"{policy['longest_s']:.2f}"]
    pairs = [["policy", "against", "group", measure["scale"], "95% interval", "won-lost", "worst"]]
    for pair in summary["comparisons"]:
        if pair["estimate"] is None:
            continue
        pairs.append(
            [
                *(pair[key] for key in ("policy", "baseline", "group")),
                f"{pair['estimate']:{spec}}",
                format_interval(pair["low"], pair["high"], measure["scale"]),
                f"{pair['wins']}-{pair['losses']}",
                f"{pair['worst']:{spec}} on {pair['worst_case']}",
            ]
        )
    tables = [means, pairs] if len(pairs) > 1 else [means]
    return [*tables, steps_table(summary[ENV_STEPS])] if ENV_STEPS in summary else tables
