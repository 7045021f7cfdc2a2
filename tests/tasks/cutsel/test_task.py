import csv

import pytest

from lit_rl.checkpoint import SavedPolicy
from lit_rl.errors import InputError
from lit_rl.evaluation.results import run_test
from lit_rl.evaluation.runner import Runner
from lit_rl.policies.cuts import CutPolicy
from lit_rl.task import Case, Training
from lit_rl.tasks.cutsel import CutSelection, CutSelector
from lit_rl.tasks.cutsel.instances.generators import ASSORTED
from lit_rl.tasks.cutsel.instances.reading import read_settings
from lit_rl.tasks.cutsel.instances.sources import generate
from lit_rl.tasks.cutsel.tuning.calibration import Calibration
from lit_rl.verdict import Origin
from tests.tasks.cutsel.problems import generated, write_instances
from tests.tasks.cutsel.runtime.test_cuts import work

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
        summary = run_test(runner, policy, task.baselines(), tmp_path / "out", Origin()).as_dict()

    assert summary["measure"]["column"] == "primal_dual_integral"
    assert summary["policies"]["scip"]["statuses"] == {"optimal": 1, "timelimit": 1}
    assert "over 2 cases" in summary["verdict"][1] and "did not finish" in summary["verdict"][1]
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


def test_a_setting_that_validation_supports_is_deployed_and_its_file_repeats_the_solves(tmp_path):
    (rival := tmp_path / "mine.set").write_text("separating/gomory/maxroundsroot = 1\n")
    task = prepared(
        measure="bound_gain",
        scale=0.4,
        validation_cases=6,
        parameters={"limits/totalnodes": 1, "separating/maxroundsroot": 1, "lp/pricing": "d"},
        fixed_settings=["no_cuts", "root_rounds_4", "stop_after_1"],
        rival_settings=[str(rival)],
    )
    policy = SavedPolicy.of(CutPolicy())
    policy.gained = False
    task.tune(policy.contender())
    with Runner(task) as runner:
        origin = Origin(gained=False)
        summary = run_test(runner, policy.contender(), task.baselines(), tmp_path, origin).as_dict()

    selector, written = CutSelector.load(tmp_path), read_settings(tmp_path / "best.set")
    best = {"separating/maxroundsroot": 4, "separating/maxrounds": 0}
    assert written == selector.parameters == task.parameters | best
    assert "#" not in (tmp_path / "best.set").read_text()
    assert summary["verdict"][0].startswith("Deployed: the best fixed setting")
    assert "tell the best fixed setting from SCIP" in summary["verdict"][1]
    assert summary["verdict"][3] == "The race that chose it included your mine.set."
    assert (selector.deploys, selector.falls_back) == ("setting", False)
    assert list(summary["policies"]) == ["learned", "scip", "best_fixed", "best_rule"]
    measured = {
        (r["case"], r["policy"]): r for r in csv.DictReader((tmp_path / "results.csv").open())
    }
    for case in task.cases("test"):
        (from_file := case.source.open({})).readParams(str(tmp_path / "best.set"))
        selector.attach(attached := case.source.open({"limits/totalnodes": 1, "lp/pricing": "d"}))
        for model in (from_file, attached):
            model.optimize()
            assert work(model)[0] == int(measured[case.name, "best_fixed"]["lp_iterations"])
        # The network was measured, although it is not deployed.
        assert float(measured[case.name, "learned"]["selector_time"]) > 0


def test_a_generated_file_that_was_cut_short_in_the_cache_is_made_again():
    (instance,) = generate(["auction"], 0.3, 41, "test", 1)
    whole = instance.file().read_bytes()
    instance.file().write_bytes(whole[:200])
    assert instance.file().read_bytes() == whole


@pytest.mark.parametrize("family", ASSORTED[5:])
def test_every_generator_gives_problems_with_an_optimum(family):
    for seed in range(2):
        (model := generated(family, 0.3, seed)).optimize()
        assert model.getStatus() == "optimal" and model.getNVars(False) > model.getNContVars()


def test_every_fixed_setting_runs_and_differs():
    task = prepared(scale=0.6, test_cases=1, validation_cases=1, test_time_limit_s=2)
    names = ["no_cuts", "stop_after_2", "efficacy_0.3", "violation_0.3", "random_0.3"]
    results, _ = rows(task, task.baselines(names))
    assert {row["policy"] for row in results} == {"scip", *names}
    assert len({(row["cuts_kept"], row["cuts_offered"]) for row in results}) == 6
    with pytest.raises(InputError, match="'efficacy_7'"):
        task.baselines(["efficacy_7"])


def test_a_baseline_that_fails_on_every_case_stops_the_run():
    with pytest.raises(InputError, match="failed on every validation case"):
        prepared(instances="tests.tasks.cutsel.problems:broken_tour")


@pytest.mark.parametrize(
    ("seconds", "limit_s"), [((1, 2, 3), 6), ((1, 2, 57), 10), ((0.01, 0.1, 0.2), 1), ((50,), 60)]
)
def test_a_few_hard_instances_do_not_raise_the_limit_on_training_solves(seconds, limit_s):
    assert Calibration("time", dict(enumerate(seconds)), 0).train_limit(60) == limit_s


@pytest.mark.parametrize(
    ("measure", "quick", "kept"), [("time", 6, 6), ("time", 5, 8), ("primal_dual_integral", 6, 8)]
)
def test_checkpoints_skip_what_the_baseline_could_not_solve_if_six_cases_remain(
    measure, quick, kept
):
    seconds = dict(zip("abcdefgh", [1] * quick + [60] * (8 - quick), strict=True))
    calibration = Calibration(measure, seconds, 8 - quick)
    cases = calibration.capped([Case(name, seed) for name in seconds for seed in (0, 1)], 60)
    assert calibration.within_reach(cases) == cases[: 2 * kept]


@pytest.mark.parametrize(
    ("easy", "tunes", "measure"),
    [(2, True, "time"), (1, True, "primal_dual_integral"), (2, False, "primal_dual_integral")],
)
def test_a_policy_with_settings_goes_by_time_unless_over_a_third_time_out(
    easy, tunes, measure, tmp_path
):
    write_instances(tmp_path, easy, scale=0.1)
    write_instances(tmp_path, 1, "paper_independent_set", 3.0)
    task = CutSelection(validation_instances=str(tmp_path), validation_time_limit_s=1)
    options = {"spaces": task.spaces(), "pretrained": False}
    task.before_training(Training(CutPolicy("solver", **options) if tunes else CutPolicy()))
    task.prepare()
    assert task.objective().column == measure


def test_checkpoints_also_skip_what_timed_out_at_the_users_own_limit(tmp_path):
    write_instances(tmp_path, 6, scale=0.1)
    write_instances(tmp_path, 1, "paper_independent_set", 3.0)
    options = {"measure": "time", "parameters": {"limits/time": 1}}
    task = prepared(validation_instances=str(tmp_path), validation_cases=None, **options)
    names = [case.name for case in task.cases("validation")]
    assert len(names) == 6 and not any("independent_set" in name for name in names)


def test_a_choice_that_yaml_reads_as_false_is_the_one_named_off():
    choice = {"lp/pricing": "d"}
    task = CutSelection(groups={"mine": {False: choice}})
    assert task.portable_options()["groups"] == {"mine": {"off": choice}}


def test_an_environment_can_be_made_with_no_policy():
    (task := CutSelection("auction", scale=0.3, train_cases=1, validation_cases=1)).prepare()
    assert "cuts" in task.make_env().observation_spec


def test_the_escalation_alone_is_refused():
    with pytest.raises(InputError, match="add settings"):
        CutSelection(components=["escalation"])


@pytest.mark.parametrize(
    ("high_level", "rounds", "warning"),
    [
        ("share", None, "makes task.components [cuts]"),
        ("solver", 2, "need cuts"),
        ("solver", 0, ""),
    ],
)
def test_an_option_that_has_no_effect_is_named(high_level, rounds, warning, monkeypatch):
    monkeypatch.setattr("lit_rl.tasks.cutsel.task.log.warning", (warnings := []).append)
    task = CutSelection(components=["settings"], rounds=rounds)
    task.before_training(Training(CutPolicy(high_level, spaces=task.spaces())))
    assert [warning in one for one in warnings] == [True] * bool(warning)
