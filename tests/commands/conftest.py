import subprocess
import sys
from pathlib import Path

import pytest

from tests.cutsel.problems import PURE_LP, write_instances

SCRIPTS = Path(__file__).parents[2] / "scripts"
QUICK = [
    "--task.fixed_settings=[no_cuts]",
    "--data.workers=0",
    "--data.cases_per_batch=2",
    "--trainer.max_steps=2",
]


def command(name, *args):
    return [sys.executable, str(SCRIPTS / f"{name}.py"), *map(str, args)]


def run_script(name, *args, cwd):
    return subprocess.run(command(name, *args), cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A whole run on a user's folder with a user's settings, by the script, with real workers."""
    home = tmp_path_factory.mktemp("a user's folder")
    write_instances(home / "lps", 10)
    (home / "lps/README.txt").write_text("Ten small problems.")
    (home / "lps/pure.LP").write_text(PURE_LP)
    (home / "my.set").write_text("limits/gap = 1e-9\n")
    options = ["--task.instances=lps", "--task.settings=my.set", "--benchmark.every_steps=3"]
    options += [*QUICK, "--data.workers=2", "--trainer.max_steps=12"]
    result = run_script("fit", "--config", "cutsel", *options, cwd=home)
    assert result.returncode == 0 and not result.stderr, result.stderr
    (home / "my.set").unlink()  # the checkpoints must stand alone
    return home / "runs/cutsel/version_0", result.stdout
