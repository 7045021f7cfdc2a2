"""Building both distributions, and installing them as a user would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.processes import ROOT

RUNTIME = "packaging/runtime"
# A component that no pyproject.toml has heard of.
TOY = [f"tasks/cutsel/runtime/toy/{name}" for name in ("__init__.py", "a.npz", "data/b.json")]


def run(*words, cwd, expect=0, **variables):
    """Return what a command prints, or its errors if it should fail."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    result = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == expect, result.stdout + result.stderr
    return result.stderr if expect else result.stdout


def copy_source(folder):
    """Copy the working tree, and add the toy."""
    ignored = shutil.ignore_patterns(
        ".*", "build", "dist", "runs", "tests", "*.egg-info", "__pycache__"
    )
    source = shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=ignored)
    for name in TOY:
        (path := source / "lit_rl" / name).parent.mkdir(exist_ok=True)
        path.touch()
    return source


def build_wheel(project, folder):
    """`build` makes an sdist, and the wheel from that alone."""
    run(sys.executable, "-m", "build", "--outdir", folder, project, cwd=project.parent)
    (wheel,) = folder.glob("*.whl")
    return wheel


def newest_python():
    """Return the newest of `make python`'s, pyenv's and those on the PATH, if newer than ours."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [ROOT / "build/python/bin", *pyenv.glob("versions/*/bin"), *os.get_exec_path()]
    found = [
        (int(match[1]), path)
        for folder in map(Path, folders)
        for path in folder.glob("python3.*")
        if (match := re.fullmatch(r"python3\.(\d+)", path.name)) and folder.name != "shims"
    ]
    minor, path = max(found, default=(0, None))
    return path if minor > sys.version_info.minor else None


class Environment:
    """A new virtual environment."""

    def __init__(self, folder, python=None):
        # Borrowing our pip saves seconds, but it may not run under another Python.
        options = [] if python else ["--without-pip"]
        run(python or sys.executable, "-m", "venv", *options, folder, cwd=folder.parent)
        self._pip_host = folder / "bin/python" if python else sys.executable
        self.folder, (self.packages,) = folder, folder.glob("lib/*/site-packages")

    def pip(self, *words):
        pip = self._pip_host, "-m", "pip", "--python", self.folder / "bin/python"
        return run(*pip, *words, cwd=self.folder)

    def python(self, program, *args, expect=0):
        return self.run("python", "-c", program, *args, expect=expect)

    def run(self, name, *args, expect=0):
        return run(self.folder / "bin" / name, *args, cwd=self.folder, expect=expect)
