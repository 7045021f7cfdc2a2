import pytest

from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.policies.cuts import CutPolicy
from lit_rl.tasks.cutsel import CutSelection
from lit_rl.tasks.cutsel.instances.reading import read_settings
from tests.cutsel.problems import write_instances

FEW = {"validation_cases": 2, "test_cases": 2, "fixed_settings": ["no_cuts"]}


def prepared(**options):
    task = CutSelection(**{"instances": "lot_sizing", "scale": 0.5} | FEW | options)
    task.prepare()
    return task


def rows(task, contenders):
    with Runner(task, workers=1) as runner:
        return list(runner.rows(contenders, task.cases("test"))), runner.reused


def test_when_half_time_out_the_measure_is_the_integral_and_all_are_shown(tmp_path):
    for first, split in enumerate(["train", "validation", "test"]):
        write_instances(tmp_path / split, 1, scale=0.3, first=first)
        write_instances(tmp_path / split, 1, "paper_independent_set", 3.0, first)
    limits = {"validation_time_limit_s": 1, "test_time_limit_s": 1}
    task = prepared(instances=str(tmp_path), **limits)
    with Runner(task) as runner:
        policy = SavedPolicy.of(CutPolicy()).contender()
        summary = run_test(runner, policy, task.baselines(), tmp_path / "out", {})

    assert summary["measure"]["column"] == "primal_dual_integral"
    assert summary["policies"]["scip"]["statuses"] == {"optimal": 1, "timelimit": 1}
    assert "over 2 cases" in summary["verdict"][0] and "did not finish" in summary["verdict"][0]
    assert prepared().objective().column == "time"


def test_the_cache_tells_settings_and_seeds_apart(tmp_path):
    (settings := tmp_path / "my.set").write_text("limits/totalnodes = 0")
    stock = prepared(split_seed=7, scale=0.3)
    first, _ = rows(stock, stock.baselines()[:1])
    assert rows(stock, stock.baselines()[:1]) == (first, 2)

    own = prepared(split_seed=7, settings=str(settings), scale=0.3)
    limited, reused = rows(own, own.baselines()[:1])
    assert reused == 0 and {row["status"] for row in limited} == {"totalnodelimit"}
    assert own.baselines()[0].label == "SCIP with the given settings"

    seeds = prepared(split_seed=7, scale=0.3, scip_seeds=[0, 1])
    both, reused = rows(seeds, seeds.baselines()[:1])
    assert (len(both), reused) == (4, 2)


def test_the_fallback_is_the_baseline_and_a_winning_setting_is_recommended(tmp_path):
    task = prepared(
        measure="bound_gain",
        scale=0.6,
        test_cases=6,
        parameters={"limits/totalnodes": 1, "separating/maxroundsroot": 1},
        fixed_settings=["no_cuts", "root_rounds_8"],
    )
    policy = SavedPolicy.of(CutPolicy())
    policy.gained = False
    with Runner(task) as runner:
        summary = run_test(
            runner, policy.contender(), task.baselines(), tmp_path, {"gained": False}
        )

    assert read_settings(tmp_path / "best.set") == {
        "limits/totalnodes": 1,
        "separating/maxroundsroot": 8,
        "separating/maxrounds": 0,
    }
    assert summary["comparisons"][0]["wins"] == summary["comparisons"][0]["losses"] == 0
    text = " ".join(summary["verdict"])
    assert "leaves every round to SCIP" in text and f"use {tmp_path / 'best.set'}" in text


def test_every_fixed_setting_runs_and_differs():
    task = prepared(scale=0.6, test_cases=1, validation_cases=1, test_time_limit_s=2)
    names = ["no_cuts", "stop_after_2", "efficacy_0.3", "violation_0.3", "random_0.3"]
    results, _ = rows(task, task.baselines(names))
    assert {row["policy"] for row in results} == {"scip", *names}
    assert len({(row["cuts_kept"], row["cuts_offered"]) for row in results}) == 6
    with pytest.raises(InputError, match="'efficacy_7'"):
        task.baselines(["efficacy_7"])
