"""A private PostgreSQL server, whose data stays in the cache between runs."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psycopg2
from filelock import FileLock
from psycopg2.extensions import make_dsn

from lit_rl.errors import InputError, WorkerError, require
from lit_rl.tasks.joinorder.db import keeper
from lit_rl.tasks.joinorder.db.binaries import Binaries, find_binaries
from lit_rl.utils.files import cache_folder, digest, require_writable

_DATA_FORMAT = 1
_OWNER = "lit_rl"
# Nothing here bears on plans. Durability is no use for data that can be loaded again.
_SETTINGS = """
listen_addresses = ''
shared_buffers = 512MB
fsync = off
autovacuum = off
"""


class PrivateServer:
    """Runs from construction to `close`. Commands that want the same data share one server.

    Args:
        key: Equal keys promise equal data.
        load: Fills a new database, given a connection under autocommit.
    """

    def __init__(self, key: str, load: Callable[[Any], None]) -> None:
        self._binaries = binaries = find_binaries()
        self.folder = _home(binaries) / f"{binaries.major_version()}-{digest(_DATA_FORMAT, key)}"
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o711)
        self.data = self.folder / "cluster" / "data"
        self._stop = str(binaries.folder / "pg_ctl"), str(self.data), binaries.as_account
        self._keeper: subprocess.Popen[bytes] | None = None
        self._use = (self.folder / "users.lock").open("a")
        try:
            fcntl.flock(self._use, fcntl.LOCK_SH)  # `FileLock` has no shared mode
            with FileLock(self.folder / "start.lock"):
                self._open(load)
        except BaseException:
            self.close()
            raise

    @property
    def dsn(self) -> str:
        """The connection string. It overrides the user's PG* variables."""
        return make_dsn(
            host=self._sockets, hostaddr="", port=5432, user=_OWNER, dbname="postgres", options=""
        )

    def close(self) -> None:
        """Stop the server, unless another command is using it. Safe to repeat."""
        if self._use.closed:
            return
        with suppress(BlockingIOError), self._use:
            fcntl.flock(self._use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            keeper.stop(*self._stop)
            if self._keeper is not None:
                self._keeper.kill()
                self._keeper.wait()

    def _open(self, load: Callable[[Any], None]) -> None:
        loaded = self.folder / "loaded"
        if (
            loaded.exists()
            and self._binaries.run("pg_ctl", "status", "-D", self.data).returncode == 0
        ):
            self._sockets = keeper.socket_folder(self.data)
            return
        arguments = json.dumps([self._use.name, *self._stop])
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", keeper.__file__, arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if loaded.exists():
            self._start()
            return
        try:
            self._initialise()
            self._start()
            with closing(psycopg2.connect(self.dsn)) as connection:
                connection.autocommit = True
                load(connection)
                connection.cursor().execute("VACUUM (FREEZE, ANALYZE)")
                connection.cursor().execute("CHECKPOINT")
        except BaseException:
            self._discard()
            raise
        loaded.touch()

    def _discard(self) -> None:
        keeper.stop(*self._stop)
        shutil.rmtree(self.data.parent, ignore_errors=True)

    def _initialise(self) -> None:
        self._discard()  # what an interrupted load left
        self.data.parent.mkdir(0o700)
        self._binaries.give(self.data.parent)
        options = "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"
        result = self._binaries.run("initdb", *options, "-U", _OWNER, "-D", self.data)
        if result.returncode:
            raise WorkerError(f"initdb failed: {result.stderr.strip()}")
        with (self.data / "postgresql.conf").open("a") as file:
            file.write(_SETTINGS)

    def _start(self) -> None:
        # A socket's path may have about 100 bytes, and only its owner may enter this folder.
        self._sockets = tempfile.mkdtemp(prefix="lit_rl-", dir=_short_folder())
        self._binaries.give(Path(self._sockets))
        (log := self.data.parent / "server.log").unlink(missing_ok=True)
        options = "--wait", "--log", log, "-o", f"-k {self._sockets}", "-D", self.data
        if (result := self._binaries.run("pg_ctl", "start", *options)).returncode:
            shutil.rmtree(self._sockets, ignore_errors=True)
            cause = log.read_text(errors="replace") if log.exists() else result.stderr
            raise WorkerError(
                f"the private PostgreSQL did not start: {cause.strip()[-400:]}\n"
                f"Its data is a cache: delete {self.folder} to have it loaded again."
            )


def _short_folder() -> str:
    """Return where a socket may lie. TMPDIR may be too long, or closed to the server."""
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    require(
        re.fullmatch(r"[\w./-]{1,70}", folder, re.ASCII),
        f"/tmp cannot be written, and PostgreSQL's socket cannot lie in {folder}: set TMPDIR to a "
        "path of at most 70 plain characters",
    )
    return folder


def _home(binaries: Binaries) -> Path:
    """Return the cache's folder for servers, or for root one that their account can enter."""
    home = cache_folder() / "postgres"
    require_writable(home)
    if binaries.can_reach(home):
        return home
    home = Path("/var/tmp", f"lit_rl-{digest(str(home))[:12]}")
    try:
        home.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{home}: {error.strerror}: set LIT_RL_CACHE to an open folder") from None
    is_ours = not home.is_symlink() and home.stat().st_uid == os.geteuid()
    require(is_ours, f"{home} belongs to another user: set LIT_RL_CACHE to an open folder")
    home.chmod(0o711)
    return home
