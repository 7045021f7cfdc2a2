from lit_rl.tasks.joinorder.evaluation.tuning import best_settings


def test_tuning_keeps_the_settings_that_help_together_and_no_others():
    def measure(number, settings, most):
        helps = [settings.get(name) == "off" for name in ("jit", "enable_mergejoin")]
        return 100 * 0.5 ** sum(helps) * (3 if "enable_nestloop" in settings else 1)

    present = dict.fromkeys(["jit", "enable_mergejoin", "enable_nestloop", "enable_material"], "on")
    found = best_settings([100, 100], measure, present, lambda: True)
    assert found == {"jit": "off", "enable_mergejoin": "off"}
