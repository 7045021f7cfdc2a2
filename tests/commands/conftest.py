import os

import pytest
from filelock import FileLock

from tests.processes import command, output_of
from tests.tasks.cutsel.problems import PURE_LP, write_instances

QUICK = [
    "--task.fixed_settings=[no_cuts]",
    "--data.workers=0",
    "--data.cases_per_batch=2",
    "--trainer.max_steps=2",
]


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A whole run on a user's folder with a user's settings, by the script, with real workers."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # all of pytest's processes share one run
        root = root.parent
    home = root / "a user's folder"
    with FileLock(root / "finished.lock"):
        if not (home / "output.txt").exists():
            output = fit_in(home)
            (home / "output.txt").write_text(output)
    return home / "runs/cutsel/version_0", (home / "output.txt").read_text()


def fit_in(home):
    home.mkdir()
    write_instances(home / "lps", 10)
    (home / "lps/README.txt").write_text("Ten small problems.")
    (home / "lps/pure.LP").write_text(PURE_LP)
    (home / "my.set").write_text("limits/gap = 1e-9\n")
    options = ["--task.instances=lps", "--task.settings=my.set", "--benchmark.every_steps=3"]
    options += [*QUICK, "--data.workers=2", "--trainer.max_steps=12"]
    output = output_of(
        command("fit", "--config", "cutsel", *options), home, LIT_RL_CACHE=str(home / "cache")
    )
    (home / "my.set").unlink()  # the checkpoints must stand alone
    return output
