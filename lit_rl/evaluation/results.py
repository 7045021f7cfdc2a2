"""An evaluation from start to end: results.csv, summary.json and the verdict."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lit_rl.evaluation.hooks import Audited, Exporting
from lit_rl.evaluation.paired import TRAJECTORY, compare, mean_of, verdict
from lit_rl.evaluation.report import as_html, versions
from lit_rl.evaluation.runner import TIMED_OUT, Runner
from lit_rl.evaluation.steps import ENV_STEPS, steps_by_phase
from lit_rl.evaluation.tables import as_cell
from lit_rl.task import LEARNED, Contender, Contest, Row, Task
from lit_rl.utils.files import require_writable, write_json, write_text

SUMMARY_FORMAT = 1
_UNTRAINED = (
    "No training happened, so there is no verdict: these figures are of the initial weights. "
    "Raise trainer.max_steps or max_epochs."
)


def run_test(
    runner: Runner,
    policy: Contender,
    baselines: Sequence[Contender],
    folder: Path,
    facts: dict[str, Any],
) -> dict[str, Any]:
    """Run the test cases, write the folder's result files, and return the summary."""
    task, rows = runner.task, []
    contenders, cases = [policy, *baselines], task.cases("test")
    require_writable(folder)
    with (folder / "results.csv").open("w", newline="", encoding="utf-8") as file:
        columns = ["case", "policy", "status", *task.columns, "finished", "seed", "group"]
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        total = len(cases) * (2 * len(baselines) if isinstance(task, Contest) else len(contenders))
        for row in tqdm(runner.rows(contenders, cases), "Test", total, leave=False, disable=None):
            rows.append(row)
            writer.writerow({column: as_cell(value) for column, value in row.items()})
            file.flush()
    summary = {"format": SUMMARY_FORMAT, **_summarise(task, rows, policy, baselines), **facts}
    summary["versions"] = versions() | task.versions()
    summary["reused_rows"] = runner.reused
    if any(ENV_STEPS in row for row in rows):
        summary[ENV_STEPS] = steps_by_phase(rows, facts)
    summary["verdict"] += _not_held_out(rows, facts)
    if isinstance(task, Audited):
        summary["faults"] = task.faults(rows)
    summary["verdict"] = task.conclude(folder, summary)
    if not facts.get("trained", True):
        summary["verdict"] = [_UNTRAINED]
        for comparison in summary["comparisons"]:
            comparison["outcome"] = "no verdict"
    if runner.reused:
        summary["verdict"].append(
            f"{runner.reused} of {len(rows)} rows came from the cache, measured earlier; "
            "`evaluate --fresh` measures all anew."
        )
    if isinstance(task, Exporting):
        task.export(policy, folder, summary)
    write_json(folder / "summary.json", summary)
    write_text(folder / "report.html", as_html(summary, rows, task.exhibits(rows)))
    return summary


def _not_held_out(rows: list[Row], facts: dict[str, Any]) -> list[str]:
    validated = set((facts.get("validation") or {}).get("episodes", ()))
    met = sum(row["policy"] == LEARNED and row.get(TRAJECTORY) in validated for row in rows)
    note = f"{met} of its test episodes also came up in validation, so they were not held out."
    return [note] if met else []


def _summarise(
    task: Task, rows: list[Row], learned: Contender, baselines: Sequence[Contender]
) -> dict[str, Any]:
    measure = task.objective()
    groups = sorted({row["group"] for row in rows})
    subsets = {"all": rows}
    if len(groups) > 1:
        for group in groups:
            name = "all (group)" if group == "all" else group
            subsets[name] = [row for row in rows if row["group"] == group]
    # The later baselines meet the first too, so that tuning alone can be judged.
    pairs = [(learned, baseline) for baseline in baselines]
    if not isinstance(task, Contest):
        pairs += [(other, baselines[0]) for other in baselines[1:]]
    comparisons, sentences = [], []
    for policy, baseline in pairs:
        for group, subset in subsets.items():
            result = compare(subset, policy.name, baseline.name, measure)
            names = {"policy": policy.name, "baseline": baseline.name, "group": group}
            comparisons.append(names | asdict(result))
            if group == "all" and policy is learned:
                sentences.append(verdict(result, measure, policy.label, baseline.label))
    if comparisons[0]["outcome"] == "worse":
        sentences.append(
            f"Do not use it in place of {baselines[0].label}. More training, or more cases to "
            "train and validate on, may help."
        )
    if hung := sum(row["status"] == TIMED_OUT for row in rows):
        sentences.append(f"{hung} runs timed out. If they are only slow, raise data.job_timeout_s.")
    described = {}
    for contender in [learned, *baselines]:
        described[contender.name] = {
            "label": contender.label,
            "mean": mean_of(rows, contender.name, measure).estimate,
            "statuses": Counter(row["status"] for row in rows if row["policy"] == contender.name),
        }
        own = [row for row in rows if row["policy"] == contender.name]
        if (column := task.time_column) and (times := [r[column] for r in own if column in r]):
            described[contender.name] |= {"total_s": sum(times), "longest_s": max(times)}
    return {
        "verdict": sentences,
        "measure": asdict(measure),
        "policies": described,
        "comparisons": comparisons,
    }
