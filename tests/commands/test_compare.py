import csv
import json
from pathlib import Path

import numpy as np
import pytest

from lit_rl import checkpoint
from lit_rl.evaluation.paired import student_interval


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


@pytest.fixture
def copy(finished):
    """Save the finished run again, as if it had had another seed, rate and result."""

    def save(folder, seed, lr, validation, test=None, steps=12, **header):
        content = checkpoint.read(finished[0])
        values = content["lit_rl"]["config"]["values"]
        values["seed_everything"], values["model"]["init_args"]["high_lr"] = seed, lr
        content["lit_rl"]["training"]["steps"] = steps
        values["trainer"]["default_root_dir"] = folder
        content["lit_rl"]["validation"] |= {"estimate": validation, **header}
        content["lit_rl"]["test"] = test and {"estimate": test}
        checkpoint.write(content, Path(folder, "checkpoints/best.ckpt"))

    return save


def test_seeds_are_grouped_and_groups_ranked_on_validation_alone(copy, cli):
    copy("runs/version_0", 0, 0.1, 0.8, test=0.1)
    copy("runs/version_1", 0, 0.2, 0.25, test=0.9)
    copy("runs/version_2", 1, 0.2, 1.0, test=0.9)
    copy("=cmd", 0, 0.3, 0.9, steps=99)
    copy("interrupted", 0, 0.3, 0.01)  # the same seed, before it was resumed
    Path("runs/version_3").mkdir()

    out = cli("compare", "runs", "=cmd", "interrupted", "runs/version_1", "--out=é/ranks.csv")

    first, second, third = rows = rows_of("é/ranks.csv")
    assert [(row["rank"], row["seeds"], row["options"]) for row in rows] == [
        ("1", "2", "model.high_lr=0.2"),
        ("2", "1", "model.high_lr=0.1"),
        ("3", "1", "model.high_lr=0.3"),
    ]
    # The logarithms lie ln 2 either side of their mean, which is also their standard error.
    figures = [float(first[f"validation{end}"]) for end in ("", "_low", "_high")]
    assert figures == pytest.approx([0.5, 0.5 / 2**12.706205, 0.5 * 2**12.706205])
    assert float(second["test"]) == pytest.approx(0.1) and not second["validation_low"]
    assert third["runs"] == "'=cmd" and not third["test"]
    assert "version_3 is left out" in out and "lower is better" in out


def test_a_real_run_is_read_and_one_that_does_not_compare_is_refused(finished, copy, cli):
    cli("compare", finished[0])
    summary = json.loads((finished[0] / "summary.json").read_text())
    (row,) = rows_of("comparison.csv")
    assert float(row["validation"]) == pytest.approx(summary["validation"]["estimate"])
    assert float(row["test"]) == pytest.approx(summary["comparisons"][0]["estimate"])
    copy("other", 0, 0.1, 1, baseline="another")
    assert "other: its task, first baseline" in cli("compare", finished[0], "other", expect=2)
    assert "no such run" in cli("compare", "absent", expect=2)


@pytest.mark.parametrize(
    ("name", "added", "other"),
    [
        ("cartpole", {"baseline_env": None}, {"baseline_env": {"env_id": "Acrobot-v1"}}),
        ("cutsel", {"components": ["cuts", "settings", "escalation"]}, {"components": ["cuts"]}),
        ("joinorder", {"decimal": "."}, {"decimal": ","}),
    ],
)
def test_an_option_added_since_a_run_differs_only_where_it_is_set(name, added, other, cli):
    content = checkpoint.read(old := Path(__file__).parents[1] / f"compatibility/0.2/{name}.ckpt")
    values = content["lit_rl"]["config"]["values"]
    options = values["task"]["init_args"]
    for seed, changes in enumerate([added, other], 7):
        values["seed_everything"] = seed
        options.get("csv", options).update(changes)
        checkpoint.write(content, Path(f"runs/version_{seed}/checkpoints/best.ckpt"))
    cli("compare", old, "runs")
    groups = {row["runs"].split("; ")[-1]: row["seeds"] for row in rows_of("comparison.csv")}
    assert groups == {"runs/version_7": "2", "runs/version_8": "1"}


@pytest.mark.parametrize(("count", "quantile"), [(3, 4.303), (6, 2.571), (31, 2.042)])
def test_the_interval_over_seeds_is_students(count, quantile):
    values = np.arange(count)
    margin = quantile * values.std(ddof=1) / count**0.5
    assert student_interval(values)[1] - values.mean() == pytest.approx(margin, rel=0.01)
