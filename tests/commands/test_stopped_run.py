import time
from pathlib import Path

from lightning import Callback

from lit_rl import checkpoint
from tests.processes import command, started, wait_until

QUICK = "--config=cutsel --task.instances=lot_sizing --task.scale=0.3 --trainer.max_steps=1"
QUICK += " --task.train_cases=2 --task.validation_cases=2 --task.test_cases=2"
QUICK += " --task.fixed_settings=[no_cuts] --data.cases_per_batch=1 --data.samples=2"


class Hangs(Callback):
    """Once the final weights have been validated."""

    def teardown(self, *args, **options):
        Path("trained").touch()
        time.sleep(600)


def is_raced(run):
    return checkpoint.read(run)["lit_rl"]["task"]["state"]["selection"]["is_raced"]


def test_evaluate_finishes_a_run_that_was_killed_and_not_one_that_goes_on(cli, tmp_path):
    run, hangs = tmp_path / "runs/cutsel/version_0", [{"class_path": f"{__name__}.Hangs"}]
    with started(command("fit", *QUICK.split(), f"--trainer.callbacks={hangs}"), tmp_path) as fit:
        wait_until((tmp_path / "trained").exists, fit)
        out = cli("evaluate", run, "--trust=tests")
        assert "race" in out and "evaluations/version_0" in out
        assert not is_raced(run) and not (run / "summary.json").exists()
    assert "finished first" in cli("evaluate", run, "--trust=tests")
    assert is_raced(run) and (run / "summary.json").exists() and (run / "selector.npz").exists()
