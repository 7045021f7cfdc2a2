"""A real PgBouncer, on a unix socket."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg2.extensions import make_dsn, parse_dsn

from lit_rl.tasks.joinorder.db.binaries import find_binaries
from tests.processes import wait_until

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
# In turn, so that a client's next transaction finds the other backend.
CONFIG = """
[databases]
postgres = host={host} port={port} user={user}
[pgbouncer]
unix_socket_dir = {folder}
listen_port = {port}
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


@contextmanager
def pgbouncer(dsn):
    binaries, server = find_binaries(), parse_dsn(dsn)
    with tempfile.TemporaryDirectory(prefix="lit_rl-", dir="/tmp") as folder:
        binaries.give(Path(folder))
        (config := Path(folder, "pgbouncer.ini")).write_text(CONFIG.format(folder=folder, **server))
        with subprocess.Popen([PGBOUNCER, "--quiet", config], **binaries.as_account) as process:
            try:
                wait_until(Path(folder, f".s.PGSQL.{server['port']}").exists, process)
                yield make_dsn(dsn, host=folder)
            finally:
                process.kill()
