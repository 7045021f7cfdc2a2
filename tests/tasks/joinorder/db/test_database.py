import gzip
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import psycopg2
import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.db.binaries import find_binaries
from lit_rl.tasks.joinorder.db.database import Database, Limits
from lit_rl.tasks.joinorder.db.gate import BudgetSpent
from lit_rl.tasks.joinorder.db.session import ConnectionLost, Session, connect, without_password


def ask(session, sql, timeout_s=60):
    return session.with_retry(lambda cursor: cursor.execute(sql) or cursor.fetchall(), timeout_s)


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "schema.sql").write_text(
        "\\restrict x\nCREATE TABLE z (id int PRIMARY KEY, s text);\n"
        "CREATE TABLE t (s text, z int REFERENCES z); CREATE TABLE w (s text, n int, d date);"
    )
    (folder / "t.csv").write_text('z,s\n1,"a ""b"", c"\n1,\n')
    (folder / "Z.CSV.GZ").write_bytes(gzip.compress(b'1,"an \\"odd\\" one, \\""\n'))
    return folder


def test_a_private_server_is_loaded_once_shared_and_stopped_by_its_last_user(tiny, capsys):
    with closing(Database(None, str(tiny), 1, Limits())) as first:
        assert ask(first.session, "TABLE t") == [('a "b", c', 1), (None, 1)]
        assert ask(first.session, "TABLE z") == [(1, 'an "odd" one, "')]
        assert ask(first.session, "SHOW listen_addresses") == [("",)]
        assert ask(first.session, "SELECT count(*) FROM pg_stats WHERE tablename = 't'") == [(2,)]
        second, pid_file = (
            Database(None, str(tiny), 1, Limits()),
            first.server.data / "postmaster.pid",
        )
    assert ask(second.session, "SELECT 1") == [(1,)]
    second.close()
    assert not pid_file.exists() and not Path(second.server._sockets).exists()
    Database(None, str(tiny), 1, Limits()).close()
    assert capsys.readouterr().out.count("Loading") == 1


def test_the_server_stops_and_the_queries_are_removed_even_if_its_user_is_killed(tiny, tmp_path):
    (long := tmp_path / ("x" * 110)).mkdir()  # no socket could lie here
    program = (
        "import sys, time; from lit_rl.tasks.joinorder.db.database import *;"
        "d = Database(None, sys.argv[1], 1, Limits());"
        "(d.folder / 'training_set.pickle').touch();"
        "print(d.folder, d.server.data, flush=True); time.sleep(99)"
    )
    words, variables = [sys.executable, "-c", program, tiny], os.environ | {"TMPDIR": str(long)}
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=variables) as user:
        scratch, data = next(line for line in user.stdout if bytes(long) in line).split()
        pid_file = Path(os.fsdecode(data)) / "postmaster.pid"
        assert pid_file.exists()
        user.send_signal(signal.SIGKILL)
    soon(lambda: not pid_file.exists() and not Path(os.fsdecode(scratch)).exists())


def test_a_restart_costs_only_the_transaction_in_flight(tiny, capsys):
    with closing(Database(None, str(tiny), 1, Limits())) as database:
        data = database.server.data
        with pytest.raises(ConnectionLost), database.session.transaction() as cursor:
            find_binaries().run("pg_ctl", "restart", "-D", data, "-l", data.parent / "server.log")
            cursor.execute("SELECT 1")
        assert ask(database.session, "SELECT count(*) FROM t") == [(2,)]
    assert not (data / "postmaster.pid").exists()
    assert capsys.readouterr().err.count("connection was lost") == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "s,z\nfine,1\nbad,one\n", r"t\.csv: line 3, column z: invalid input"),
        ("w.csv", "s,n,day\nx,1,\n", r"w\.csv: line 1: its table has no column 'day'"),
        ("u.csv", "1", r"u\.csv: schema.sql makes no table u"),
        ("schema.sql", "\nCREATE TABL t ()", r"schema\.sql:2: syntax error"),
    ],
)
def test_a_bad_folder_is_named_and_leaves_nothing_running(tiny, tmp_path, name, content, message):
    (shutil.copytree(tiny, tmp_path / "copy") / name).write_text(content)
    servers = Path(os.environ["LIT_RL_CACHE"], "postgres")
    before = set(servers.glob("*/cluster"))
    with pytest.raises(InputError, match=message):
        Database(None, str(tmp_path / "copy"), 1, Limits())
    assert set(servers.glob("*/cluster")) == before


def test_missing_binaries_are_answered_with_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("LIT_RL_POSTGRES_BIN", str(tmp_path))
    with pytest.raises(InputError, match="apt-get install postgresql"):
        find_binaries()


def test_a_session_only_reads_within_its_limits_and_leaves_no_setting(shop):
    with closing(Database(shop.access.dsn, None, 1, Limits(0.2, 0.1, budget_s=60))) as database:
        session = database.session
        shown = "SELECT current_setting('application_name'), current_setting('lock_timeout')"
        assert ask(session, shown) == [("lit_rl", "100ms")]
        with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction):
            ask(session, "SELECT bump(1)")
        with pytest.raises(psycopg2.errors.QueryCanceled):
            ask(session, "SELECT pg_sleep(30)")
        cursor = session._connection.cursor()
        cursor.execute("SELECT name FROM pg_settings WHERE source = 'session'")
        assert cursor.fetchall() == [] and database.access.gate.spent_s() >= 0.2
        database.access.gate.spent_s(adding=60)
        with pytest.raises(BudgetSpent):
            ask(session, "SELECT 1")


def test_neither_the_users_limits_nor_the_roles_bind_our_own_statements(shop):
    dsn = f"{shop.access.dsn} options='-c statement_timeout=1'"
    left = iter(range(5, 0, -1))

    class SlowToBegin(psycopg2.extensions.cursor):
        def execute(self, sql):
            is_hit = sql.startswith("BEGIN") and next(left, 0)
            super().execute("BEGIN; SELECT pg_sleep(9)" if is_hit else sql)

    with closing(Database(dsn, None, 1, Limits(0.001, 0.001))) as database:
        database.session._connection.cursor_factory = SlowToBegin
        own = "SELECT current_setting('lock_timeout') FROM pg_sleep(0.05)"
        assert ask(database.session, own, timeout_s=None) == [("2s",)]
        with pytest.raises(psycopg2.errors.QueryCanceled):
            ask(database.session, own)


@pytest.mark.parametrize("times", [1, 9])
def test_a_time_out_that_hits_the_rollback_spoils_no_later_transaction(shop, times):
    left = iter(range(times, 0, -1))

    class Late(psycopg2.extensions.cursor):
        def execute(self, sql):
            is_hit = sql == "ROLLBACK" and next(left, 0)
            super().execute("SELECT pg_sleep(9)" if is_hit else sql)

    connection = connect(shop.access.dsn)
    connection.cursor_factory = Late
    with closing(Session(shop.access, connection)) as session:
        with session.transaction(0.2):
            pass
        assert ask(session, "SELECT 1") == [(1,)]


def test_one_query_runs_at_a_time(shop):
    def span(_):
        with closing(Session(shop.access)) as session:
            return ask(session, "SELECT now(), clock_timestamp() FROM pg_sleep(0.05)")[0]

    with ThreadPoolExecutor(4) as threads:
        spans = sorted(threads.map(span, range(4)))
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


@pytest.mark.parametrize(
    "dsn",
    [
        "host=/nowhere user=me password=hunter2",
        "host=/nowhere password = 'hunter2 \\' x' sslpassword=hunter2",
        "postgresql://me:hunter2@%2Fnowhere/db",
        "postgres:///db?host=/nowhere&password=hunter2",
        "postgresql://me:x@hunter2@%2Fnowhere/db",
        "host=/nowhere password=two hunter2",
    ],
)
def test_no_form_of_password_is_kept_or_shown(dsn):
    with pytest.raises(InputError, match=r"cannot connect|not a connection string") as error:
        Database(dsn, None, 1, Limits())
    assert "hunter2" not in str(error.value)
    if "cannot connect" in str(error.value):
        assert "hunter2" not in without_password(dsn) and "nowhere" in without_password(dsn)
