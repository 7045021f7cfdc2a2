"""A small application: its database on a server that logs, and the statements that it sends."""

import random
from contextlib import closing, contextmanager

import psycopg2
import pytest

from lit_rl.tasks.joinorder.db.binaries import find_binaries
from lit_rl.tasks.joinorder.db.database import Database, Limits
from tests.processes import wait_until

SCHEMA = """
CREATE TABLE item (id int NOT NULL, kind text, price int, added date);
CREATE INDEX ON item (id);
CREATE INDEX ON item (price);
CREATE TABLE note (id int, body text);
"""
_ALIASES = "abcdefgh"
_FROM = ", ".join(f"item {alias}" for alias in _ALIASES)
_ON = " AND ".join(f"a.id = {alias}.id" for alias in _ALIASES[1:])
# PostgreSQL plans these for many times as long as it runs them, so any forced order wins by far.
# Were `id` unique, version 18 would remove the joins, and leave nothing to gain.
JOINED = (
    f"SELECT count(*), min(g.kind)\nFROM {_FROM}\nWHERE {_ON} AND a.price > %s AND c.kind <> %s"
)
# With JOIN syntax, join_collapse_limit alone saves as much.
_JOINS = " ".join(f"JOIN item {alias} ON a.id = {alias}.id" for alias in _ALIASES[1:])
RECURSIVE = f"WITH RECURSIVE r AS (SELECT 1) SELECT count(*) FROM item a {_JOINS} WHERE b.id > %s"
LOOKUP = "SELECT kind FROM item WHERE id = %s"
ANY_ROWS = "SELECT id FROM item WHERE price > %s LIMIT 2"
SECRET = "s3cret"


def write_files(folder):
    rng = random.Random(0)
    rows = [f"{n},kind {n % 7},{rng.randrange(100)},2020-01-{n % 28 + 1}" for n in range(200)]
    (folder / "schema.sql").write_text(SCHEMA)
    (folder / "item.csv").write_text("\n".join(rows))
    return folder


@contextmanager
def logging_server(folder):
    """Yield a database whose server writes all its kinds of log, for the sessions that ask."""
    with closing(Database(None, str(write_files(folder)), 1, Limits())) as database:
        with closing(psycopg2.connect(database.access.dsn)) as connection:
            version = connection.server_version
        kinds = "stderr,csvlog" + (",jsonlog" if version >= 150000 else "")
        data = database.server.data
        with (data / "postgresql.conf").open("a") as file:
            file.write(f"logging_collector = on\nlog_destination = '{kinds}'\n")
            file.write("compute_query_id = on\n" if version >= 170000 else "")  # the hints' keys
        find_binaries().run("pg_ctl", "restart", "-w", "-l", data.parent / "server.log", "-D", data)
        database.session.close()
        yield database


@contextmanager
def logged(database, name, **settings):
    """Yield a DSN whose statements go to logs of this name. They are whole after the block."""
    folder = database.server.data / "log"
    with closing(psycopg2.connect(database.access.dsn)) as admin:
        admin.autocommit, cursor = True, admin.cursor()

        def configure(**values):
            for key, value in values.items():
                cursor.execute(f"ALTER SYSTEM SET {key} = %s", [value])
            cursor.execute("SELECT pg_reload_conf()")
            wait_until((folder / values["log_filename"]).exists)

        configure(log_filename=f"{name}.log", log_line_prefix=settings.pop("prefix", "%m [%p] "))
        settings = {"log_min_duration_statement": 0} | settings
        options = " ".join(f"-c {key}={value}" for key, value in settings.items())
        yield f"{database.access.dsn} options='{options}'"
        cursor.execute("DO $$BEGIN RAISE LOG 'the end'; END$$")
        wait_until(lambda: all(b"the end" in p.read_bytes() for p in folder.glob(f"{name}.*")))
        configure(log_filename=f"after-{name}.log")


def log_of(database, name, suffix):
    if not (path := database.server.data / "log" / f"{name}{suffix}").exists():
        pytest.skip("this PostgreSQL writes no jsonlog")
    return path
