"""What is deployed, and what rules a contender out."""

import json

import pytest
from pyscipopt import Model

from lit_rl.checkpoint import SavedPolicy
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.policies.cuts import CutPolicy
from lit_rl.task import Training
from lit_rl.tasks.cutsel import CutSelection, CutSelector
from lit_rl.tasks.cutsel.instances.reading import read_settings
from lit_rl.tasks.cutsel.training.measures import MEASURES, PRIMAL_MEASURES
from lit_rl.tasks.cutsel.tuning.audit import fault
from lit_rl.tasks.cutsel.tuning.candidates import exceptions
from lit_rl.tasks.cutsel.tuning.selection import Selection, supported
from lit_rl.verdict import Origin
from tests.tasks.cutsel.problems import TABLE
from tests.tasks.cutsel.runtime.test_cuts import work

TIME = MEASURES["time"]
PROBLEMS = "tests.tasks.cutsel.problems"
BOTH = ["learned", "best_fixed"]


def row(policy, case="a", status="optimal", **values):
    return {"policy": policy, "case": case, "seed": 0, "status": status, "finished": True} | values


@pytest.mark.parametrize(
    ("policy_s", "setting_s", "sound", "deployment"),
    [
        ([0.2], [0.3], BOTH, "policy"),
        ([0.3], [0.2], BOTH, "setting"),
        ([0.3], [0.3], BOTH, "setting"),
        ([0.5], [0.01, 9], BOTH, "policy"),  # the setting's better mean is no proven gain
        ([0.01, 9], [0.5], BOTH, "setting"),
        ([1.1], [0.01, 9], BOTH, "stock"),
        ([0.2], [0.3], ["best_fixed"], "setting"),
        ([0.3], [0.2], ["learned"], "policy"),
        ([0.2], [0.3], [], "stock"),
    ],
)
def test_the_quicker_of_those_with_a_proven_gain_is_deployed(
    policy_s, setting_s, sound, deployment
):
    seconds = {"learned": policy_s, "best_fixed": setting_s, "scip": [1]}
    rows = [
        row(name, str(case), time=times[case % len(times)])
        for name, times in seconds.items()
        for case in range(6)
    ]
    assert supported(rows, sound, "scip", TIME) == deployment


@pytest.mark.parametrize(("gap", "deployment"), [(0, "policy"), (0.3, "stock"), (0.5, "stock")])
def test_with_a_deadline_it_is_enough_to_be_ahead(gap, deployment):
    gaps = {"learned": [gap, 0, 0], "scip": [0.3, 0, 0]}
    rows = [
        row(name, str(n), primal_gap=one[n % 3]) for name, one in gaps.items() for n in range(6)
    ]
    assert supported(rows, ["learned"], "scip", PRIMAL_MEASURES["primal_gap"]) == deployment


@pytest.mark.parametrize(
    ("own", "theirs", "words"),
    [
        (("optimal", 100.001, 0), ("optimal", 100, 0), None),
        (("optimal", 101, 0), ("optimal", 100, 0), "answered 101 on a, where SCIP answered 100"),
        (("gaplimit", 101, 0.01), ("optimal", 100, 0), None),
        (("gaplimit", -50, 0.5), ("gaplimit", -100, 0.001), None),
        (("gaplimit", 103, 0.01), ("gaplimit", 100, 0.01), "answered 103"),
        (("gaplimit", -3, 1), ("optimal", 5, 0), None),
        (("sollimit", 150, 0.1), ("optimal", 100, 0), None),
        (("optimal", 100, 0), ("timelimit", 99, 0.5), "answered 100 on a, where SCIP answered 99"),
        (("infeasible", None, 0), ("timelimit", 99, 0.5), "answered infeasible on a"),
        (("infeasible", None, 0), ("timelimit", None, 1), None),
        (("unbounded", None, 0), ("timelimit", 99, 1), None),
        (("infeasible", None, 0), ("optimal", 0, 0), "answered infeasible on a"),
        (("inforunbd", None, 0), ("infeasible", None, 0), None),
    ],
)
def test_two_proofs_that_cannot_both_hold_are_a_fault(own, theirs, words):
    rows = [
        row(name, status=status, objective=objective, gap=gap, time=1, maximises=False)
        for name, (status, objective, gap) in (("learned", own), ("scip", theirs))
    ]
    found = fault(rows, "learned", "scip", TIME)
    assert found is None if words is None else words in found.text and not found.is_crash


def test_a_crash_is_a_fault_only_where_the_baseline_came_through():
    crash, solved = row("learned", status="crashed"), row("scip", time=1)
    assert fault([crash, solved], "learned", "scip", TIME) == ("crashed or failed on a", True)
    assert fault([crash, row("scip", status="error")], "learned", "scip", TIME) is None


def test_the_race_tries_one_kind_of_plugin_with_all_its_fellows_off():
    groups = [(name, list(choices)) for name, choices in TABLE.groups.items()]
    pairs = [{groups[g][0]: groups[g][1][c] for g, c in one.items()} for one in exceptions(TABLE)]
    assert pairs == [
        {"rounds": "off", "aggregation": "often"},
        {"heuristics": "fast", "diving": "often"},
        {"heuristics": "off", "diving": "often"},
    ]


def run(folder, instances, **options):
    """Race and test from the shipped policy, by a measure that repeats exactly."""
    counts = {"train_cases": 2, "validation_cases": 6, "test_cases": 6}
    task = CutSelection(instances, **{"measure": "lp_iterations"} | counts | options)
    task.before_training(Training(network := CutPolicy("solver", spaces=task.spaces())))
    task.prepare()
    (policy := SavedPolicy.of(network)).gained = True
    task.tune(policy.contender())
    with Runner(task) as runner:
        summary = run_test(
            runner, policy.contender(), task.baselines(), folder, Origin(gained=True)
        )
        return task, summary, list(runner.rows(task.baselines()[1:2], task.cases("test")))


def test_a_setting_found_in_the_table_repeats_its_solves_from_a_file_of_only_the_changes(tmp_path):
    (model := Model()).setParam("lp/pricing", "d")
    model.writeParams(str(dump := tmp_path / "all.set"), onlychanged=False, verbose=False)
    options = {"settings": str(dump), "scale": 0.7, "fixed_settings": ["optimality"]}
    task, summary, rows = run(tmp_path, "auction", **options)

    selector, written = CutSelector.load(tmp_path), read_settings(tmp_path / "best.set")
    assert not summary.faults
    assert written == selector.parameters and written["lp/pricing"] == "d"
    assert "limits/gap" not in written and -1 in written.values()
    measured = {row["case"]: row["lp_iterations"] for row in rows}
    for case in task.cases("test"):
        (model := case.source.open({})).readParams(str(tmp_path / "best.set"))
        model.optimize()
        assert work(model)[0] == measured[case.name]

    worth = task.state_dict()["selection"]["worth"]
    report = (tmp_path / "report.html").read_text()
    best = min(worth, key=lambda group: worth[group][0])
    assert worth[best][0] < 1 and f"<td>{best}</td>" in report and "100%" in report


def test_what_gives_a_quick_wrong_answer_is_not_deployed_and_the_verdict_says_why(tmp_path):
    _, summary, _ = run(tmp_path, "tests.tasks.cutsel.problems:fragile", fixed_settings=["hardlp"])

    first, *others = summary.verdict
    assert first.endswith("since validation found a fault.")
    assert any("in validation, the policy answered infeasible on fragile(" in s for s in others)
    assert any("in the test, the policy answered infeasible" in s for s in others)
    assert CutSelector.load(tmp_path).deploys != "policy"
    with pytest.warns(UserWarning, match="answered infeasible"):
        CutSelector.load(tmp_path, fallback=False)
    assert (
        "answered infeasible" in summary.outcome(summary.comparisons[0])["fault"]
    )  # what `best.ckpt` is given
    assert json.loads((tmp_path / "summary.json").read_text())["faults"].keys() == {"learned"}


def test_no_setting_that_races_has_a_parameter_that_the_users_function_sets(monkeypatch):
    options = {"train_cases": 2, "validation_cases": 1, "fixed_settings": ["root_rounds_3"]}
    task = CutSelection("tests.tasks.cutsel.problems:with_own_parameters", **options)
    task.prepare()
    assert task.baselines()[0].label == "SCIP with the given settings"
    assert "pricing" not in task.spaces()["settings"]["groups"]
    entries = {}
    monkeypatch.setattr(
        "lit_rl.tasks.cutsel.tuning.selection.select",
        lambda *args: entries.update(args[3]) or Selection(),
    )
    task.tune(SavedPolicy.of(CutPolicy("solver", spaces=task.spaces())).contender())

    assert len(entries) > 5 and entries["root_rounds_3"].parameters
    raced = {name for fixed in entries.values() for name in fixed.parameters}
    assert not raced & {"lp/pricing", "separating/maxroundsroot"}


@pytest.mark.parametrize("measure", ["primal_dual_integral", "time"])
def test_solves_that_find_no_solution_show_no_gain(measure, tmp_path):
    options = {
        "parameters": {"limits/totalnodes": 1, "separating/maxroundsroot": 0},
        "fixed_settings": ["no_cuts"],
    }
    _, summary, _ = run(tmp_path, f"{PROBLEMS}:market_split", measure=measure, **options)

    first, second, *others = summary.verdict
    assert first.startswith("Deployed: SCIP") and "no solution was found on any of the 6" in second
    assert {(one.outcome, one.estimate) for one in summary.comparisons} == {("no verdict", 1)}
    assert not any("better" in sentence for sentence in others)
    selector = CutSelector.load(tmp_path)
    assert (selector.deploys, selector.parameters) == ("stock", options["parameters"])


def test_a_preset_that_races_leaves_frozen_groups_alone():
    def presolves_otherwise(**options):
        easycip = CutSelection(**options).baselines(["easycip"])[1].recipe
        return "presolving/maxrestarts" in easycip.parameters

    assert presolves_otherwise() and not presolves_otherwise(frozen_groups=["restarts"])
