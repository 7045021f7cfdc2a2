"""Stops a private server once its last user has gone, even one that was killed.

Every user holds a shared lock on one file, which the system releases however a process ends. This
runs as a script of its own, so it imports nothing from the package.
"""

import fcntl
import json
import shutil
import subprocess
import sys
from pathlib import Path


def stop(pg_ctl: str, data: str, as_account: dict) -> None:
    """Stop the server if it runs, and remove its socket's folder."""
    sockets = socket_folder(Path(data))
    command = [pg_ctl, "stop", "--wait", "--mode=fast", "--pgdata", data]
    result = subprocess.run(
        command, capture_output=True, cwd="/", start_new_session=True, **as_account
    )
    if sockets and result.returncode == 0:
        shutil.rmtree(sockets, ignore_errors=True)


def socket_folder(data: Path) -> str | None:
    """Return where a running server listens: the fifth line of its pid file."""
    try:
        return (data / "postmaster.pid").read_text(errors="replace").splitlines()[4]
    except (OSError, IndexError):
        return None


if __name__ == "__main__":
    users, *arguments = json.loads(sys.argv[1])
    with Path(users).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # waits on the users' shared locks, which are `flock`s
        stop(*arguments)
