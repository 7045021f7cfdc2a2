from lit_rl.tasks.joinorder.evaluation.baseline_profile import _Runs
from lit_rl.tasks.joinorder.evaluation.scoring import Timing
from lit_rl.tasks.joinorder.evaluation.tuning import best_settings, holds_up
from lit_rl.tasks.joinorder.training.workload import Workload


def test_tuning_keeps_the_settings_that_help_together_and_no_others():
    def measure(number, settings, most):
        helps = [settings.get(name) == "off" for name in ("jit", "enable_mergejoin")]
        return 100 * 0.5 ** sum(helps) * (3 if "enable_nestloop" in settings else 1)

    present = dict.fromkeys(["jit", "enable_mergejoin", "enable_nestloop", "enable_material"], "on")
    found = best_settings([100, 100], measure, present, lambda: True)
    assert found == {"jit": "off", "enable_mergejoin": "off"}


def test_settings_must_win_both_in_sum_and_on_the_typical_query():
    assert holds_up([100, 10, 10], [50, 9, 10])
    assert not holds_up([100, 10, 10], [50, 20, 20])  # one lucky query
    assert not holds_up([100, 10, 10], [500, 1, 1])  # one bad plan


def test_a_query_is_run_again_only_under_settings_that_change_its_plan(application):
    (entry,) = Workload.of([("one", "SELECT max(id) FROM item")]).entries
    runs = _Runs(application.session, {entry.key: {"planning_ms": 1, "time_ms": 100}})
    scan = {"enable_indexscan": "off", "enable_indexonlyscan": "off"}
    trials = [{}, {"enable_mergejoin": "off"}, scan]
    rows = [runs.score(entry, settings, Timing(True, 0, 30)) for settings in trials]
    assert ["status" in row for row in rows] == [True, False, True]  # only a real run has one
    assert rows[1]["execution_ms"] == rows[0]["execution_ms"]
