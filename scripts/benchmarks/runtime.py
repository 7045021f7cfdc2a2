"""The size of lit-rl-runtime, and the cost of `lit-rl solve`, on an otherwise idle machine.

It installs the runtime with pip into a new environment, and times this environment's command too.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

RUNTIME = Path(__file__).parents[2] / "packaging" / "runtime"
MODEL = "Maximize\n 3 x + 2 y\nSubject To\n 2 x + 2 y <= 5\nGeneral\n x y\nEnd\n"
ROUNDS = 15


def install(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    empty_mb, started = megabytes(folder), time.monotonic()
    requirement = f"{RUNTIME}[scip,postgres]"
    subprocess.run([folder / "bin/pip", "install", "--quiet", requirement], check=True)
    print(
        f"The runtime with both extras: {megabytes(folder):.0f} MB, of which the empty environment "
        f"is {empty_mb:.0f} MB, installed in {time.monotonic() - started:.0f} s"
    )


def megabytes(folder: Path) -> float:
    return sum(path.lstat().st_blocks for path in (folder / "lib").rglob("*")) * 512 / 1e6


def solve(name: str, command: Path) -> None:
    walls, usages = [], []
    for _ in range(ROUNDS):
        started = time.monotonic()
        process = subprocess.Popen([command, "solve", "tiny.lp"], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)  # with the process that checks the file
        assert status == 0, f"{command} failed"
        walls.append(time.monotonic() - started)
        usages.append(usage)
    cpu_s = median(usage.ru_utime + usage.ru_stime for usage in usages)
    peak_bytes = max(one.ru_maxrss for one in usages) * (1 if sys.platform == "darwin" else 1024)
    print(
        f"solve, {name}: median {median(walls):.2f} s ({min(walls):.2f} to {max(walls):.2f}), "
        f"{cpu_s:.2f} s of CPU, {peak_bytes / 1e6:.0f} MB in its largest process"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        install(Path(home, "venv"))
        os.chdir(home)
        Path("tiny.lp").write_text(MODEL)
        solve("the runtime", Path(home, "venv/bin/lit-rl"))
        solve("this environment", Path(sys.executable).with_name("lit-rl"))
