"""Opening the database that a run works on: the user's, or a private one."""

import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jsonargparse.typing import register_type

from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.tasks.joinorder.db.gate import Gate
from lit_rl.tasks.joinorder.db.loading import Folder
from lit_rl.tasks.joinorder.db.server import PrivateServer
from lit_rl.tasks.joinorder.db.session import Access, Session, connect, without_password
from lit_rl.tasks.joinorder.films.tables import Films


class Dsn(str):
    """A libpq connection string. A config is printed and saved without its password."""


register_type(Dsn, serializer=without_password, type_check=lambda value, _: isinstance(value, str))


@dataclass(frozen=True)
class Limits:
    """The task's options of like name."""

    timeout_s: float = 30.0
    lock_timeout_s: float = 2.0
    reconnect_s: float = 60.0
    concurrency: int = 1
    budget_s: float | None = None


class Database:
    """Open from construction to `close`. Workers are given `access`.

    Args:
        dsn: The user's database. Without one a private server is started,
        load: with this folder,
        scale: or else with the film database at this size.
        csv: How the folder's files are written.
    """

    def __init__(
        self,
        dsn: str | None,
        load: str | None,
        scale: float,
        limits: Limits,
        csv: CsvFormat | None = None,
    ) -> None:
        self.server, csv = None, csv or CsvFormat()
        if dsn is None:
            data = Films(scale) if load is None else Folder(Path(load).expanduser(), csv)
            self.server = PrivateServer(data.key(), data.load)
            dsn = self.server.dsn
        connection = connect(dsn)  # with no retry: a wrong address or password is told at once
        self.folder = Path(tempfile.mkdtemp(prefix="lit_rl-run-"))
        self._remove_folder = _remover(self, self.folder)
        gate = Gate(self.folder, limits.concurrency, limits.budget_s)
        self.access = Access(dsn, gate, limits.timeout_s, limits.lock_timeout_s, limits.reconnect_s)
        self.session = Session(self.access, connection)

    def close(self) -> None:
        """Disconnect, and stop a private server. Safe to repeat."""
        self.session.close()
        self._remove_folder()
        if self.server is not None:
            self.server.close()


def _remover(owner: object, folder: Path) -> Callable[[], object]:
    """Return what removes a folder. So does the end of this process, even by SIGKILL."""
    # `read` returns once the system has closed the pipe. It waits outside our tree of processes.
    script = 'exec 3<&0; (read -r line <&3; command -p rm -rf -- "$0") &'
    theirs, ours = os.pipe()
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", script, str(folder)]
    subprocess.run(
        command, stdin=theirs, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True
    )
    os.close(theirs)

    def remove() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(ours)

    return weakref.finalize(owner, remove)
