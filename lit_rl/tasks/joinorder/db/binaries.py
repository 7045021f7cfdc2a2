"""Finding the machine's PostgreSQL, and an account that may run it."""

import os
import pwd
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError, require

_FOLDERS = (
    "usr/lib/postgresql/*/bin",  # Debian
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)
_INSTALL = (
    "Install it with `sudo apt-get install postgresql`, `brew install postgresql` or "
    "`conda install -c conda-forge postgresql`, or name its folder in LIT_RL_POSTGRES_BIN"
)


@dataclass(frozen=True)
class Binaries:
    """One installation. `account` is who runs it in place of root, whom PostgreSQL refuses."""

    folder: Path
    account: pwd.struct_passwd | None

    @property
    def as_account(self) -> dict[str, Any]:
        """Arguments for `subprocess`."""
        if self.account is None:
            return {}
        return {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}

    def run(self, program: str, *args: object) -> subprocess.CompletedProcess[str]:
        """Run one of its programs, out of reach of a terminal's Ctrl-C and the user's PG*."""
        return subprocess.run(
            [self.folder / program, *map(str, args)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd="/",
            env={k: v for k, v in os.environ.items() if not k.startswith("PG")} | {"LC_ALL": "C"},
            start_new_session=True,
            **self.as_account,
        )

    def major_version(self) -> str:
        """Return the version that a data folder is tied to."""
        found = re.search(r"\) (\d+)", self.run("postgres", "--version").stdout)
        if found is None:
            raise InputError(f"{self.folder / 'postgres'} does not run. {_INSTALL}.")
        return found[1]

    def can_reach(self, path: Path) -> bool:
        """Whether the account may enter a folder. Root's home is usually closed to it."""
        return subprocess.run(["test", "-x", path], cwd="/", **self.as_account).returncode == 0

    def give(self, path: Path) -> None:
        """Make a path the account's own."""
        if self.account is not None:
            os.chown(path, self.account.pw_uid, self.account.pw_gid)


def find_binaries() -> Binaries:
    """Return LIT_RL_POSTGRES_BIN if it is set, else the first on PATH, else the newest."""
    folders = [f for f in _candidates() if all((f / p).is_file() for p in ("initdb", "pg_ctl"))]
    require(folders, f"no PostgreSQL server was found. {_INSTALL}, or give task.dsn.")
    account = _account()
    for folder in folders:
        if (binaries := Binaries(folder, account)).can_reach(folder):
            return binaries
    raise InputError(
        f"PostgreSQL refuses to run as root, and other accounts cannot enter {folders[0]}: "
        "install it outside root's home, or run as another user"
    )


def _candidates() -> list[Path]:
    if chosen := os.environ.get("LIT_RL_POSTGRES_BIN"):
        return [Path(chosen).expanduser().absolute()]
    on_path = shutil.which("initdb")
    known = [folder for pattern in _FOLDERS for folder in Path("/").glob(pattern)]
    known.sort(key=lambda folder: [int(n) for n in re.findall(r"\d+", str(folder))], reverse=True)
    return [*([Path(on_path).resolve().parent] if on_path else []), Path(sys.prefix, "bin"), *known]


def _account() -> pwd.struct_passwd | None:
    if os.geteuid() != 0:
        return None
    accounts = {account.pw_name: account for account in pwd.getpwall()}
    return accounts.get("postgres") or accounts["nobody"]


if __name__ == "__main__":  # for the Makefile
    try:
        print(f"PostgreSQL: {find_binaries().folder}")
    except InputError as error:
        sys.exit(str(error))
