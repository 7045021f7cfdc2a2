"""The store judges a plan by the schema that each statement meets, and not by the file's."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import psycopg2
import pytest
from psycopg2.extensions import make_dsn

from lit_rl.tasks.joinorder.serving import served
from tests.processes import wait_until
from tests.tasks.joinorder.serving.clients import DRIVERS, MODES, fetched, psycopg, recorded
from tests.tasks.joinorder.stores import store_on

TABLES = """
CREATE TABLE p (id int PRIMARY KEY, s text, n int NOT NULL UNIQUE);
INSERT INTO p VALUES (1, '{}', 1);
CREATE TABLE q (s text, m int); INSERT INTO q VALUES ('A', 1);
CREATE TABLE r (s text); INSERT INTO r VALUES ('a');
CREATE VIEW v AS SELECT * FROM q;
CREATE FUNCTION f(int) RETURNS int LANGUAGE internal IMMUTABLE AS 'int4abs';
"""
# Once q and r ignore case this finds a row, and p.s = r.s, which the plan infers, does not.
COUNT, TREE = "SELECT count(*) FROM p, q, r WHERE p.s = q.s AND q.s = r.s", "((p hash r) hash q)"
TO_CITEXT = "ALTER TABLE q ALTER s TYPE citext; ALTER TABLE r ALTER s TYPE citext"
CITEXT = "CREATE TABLE {}q AS SELECT 'A'::citext AS s; CREATE TABLE {}r AS SELECT 'a'::citext s"
BARE = f"{COUNT} AND EXISTS (SELECT FROM q AS inside WHERE id = 1)"
PAGE = "SELECT id FROM p ORDER BY n LIMIT 1"
BY_KEY = "SELECT s FROM p ORDER BY id LIMIT 1"
PLPGSQL = "FUNCTION f(int) RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN 1; END'"
numbers = count()


@pytest.fixture(scope="module")
def database(shop):
    with closing(psycopg2.connect(shop.access.dsn)) as owner:
        owner.autocommit = True
        fetched(owner, "CREATE DATABASE changing")
        dsn = make_dsn(shop.access.dsn, dbname="changing")
        with closing(psycopg2.connect(dsn)) as connection, connection:
            fetched(connection, "CREATE EXTENSION citext")
        yield dsn
        fetched(owner, "DROP DATABASE changing WITH (FORCE)")


@pytest.fixture
def admin(database):
    """A connection to new tables in a schema of their own, which its `dsn` leads to as well."""
    schema = f"s{next(numbers)}"
    with closing(psycopg2.connect(database, options=f"-c search_path={schema},public")) as admin:
        admin.autocommit = True
        fetched(admin, f"CREATE SCHEMA {schema}; {TABLES.format('A')}")
        yield admin


def serving(admin, sql, joins, driver=psycopg2, mode="autocommit"):
    """Return a store, a connection on which it has used its plan, and what that sends next."""
    store = store_on(admin, sql, *joins, settings={"enable_seqscan": "off"})
    connection = driver.connect(admin.dsn)
    connection.autocommit, sent = mode == "autocommit", recorded(connection)
    assert store.execute(connection, sql) == fetched(connection, sql) and "lit_rl" in sent[0]
    connection.commit()
    sent.clear()
    return store, connection, sent


@DRIVERS
@MODES
def test_the_first_call_after_a_column_became_citext_has_the_originals_count(
    admin, driver, mode, logs
):
    store, connection, _ = serving(admin, COUNT, [TREE], driver, mode)
    unused = store_on(admin, COUNT, TREE)
    with closing(connection):
        fetched(admin, f"DROP VIEW v; {TO_CITEXT}")
        if mode == "transaction":
            fetched(connection, "CREATE TEMP TABLE mine ()")
        for one in (store, unused, store):
            assert one.execute(connection, COUNT) == fetched(connection, COUNT) == [(1,)]
        assert mode != "transaction" or fetched(connection, "TABLE mine") == []
    assert len(logs()) == 2 and "its tables have changed" in logs()[0]


AS_VIEW = "ALTER TABLE {0} RENAME TO old; CREATE VIEW {0} AS SELECT * FROM old"
CHANGES = {
    "collation": (COUNT, 'DROP VIEW v; ALTER TABLE q ALTER s TYPE text COLLATE "POSIX"'),
    "temporary table": (COUNT, CITEXT.format("pg_temp.", "pg_temp.")),
    "search path": (
        COUNT,
        f"CREATE SCHEMA first; {CITEXT.format('first.', 'first.')};"
        "SELECT set_config('search_path', 'first,' || current_setting('search_path'), false)",
    ),
    "view for a table": (COUNT, AS_VIEW.format("q")),
    "added column": (BARE, "ALTER TABLE q ADD id int"),
    "renamed column": (BARE, "ALTER TABLE p RENAME id TO old; ALTER TABLE q RENAME m TO id"),
    "dropped key": (PAGE, "ALTER TABLE p DROP CONSTRAINT p_n_key"),
    "index for a key": (
        PAGE,
        "ALTER TABLE p DROP CONSTRAINT p_n_key; CREATE INDEX p_n_key ON p (n)",
    ),
    "dropped NOT NULL": (PAGE, "ALTER TABLE p ALTER n DROP NOT NULL"),
    "child table": (PAGE, "CREATE TABLE child () INHERITS (p)"),
    "dropped primary key": (BY_KEY, "ALTER TABLE p DROP CONSTRAINT p_pkey"),
    "deferrable primary key": (
        BY_KEY,
        "ALTER TABLE p DROP CONSTRAINT p_pkey, ADD PRIMARY KEY (id) DEFERRABLE",
    ),
    "primary key's name": (BY_KEY, "ALTER TABLE p RENAME id TO old; ALTER TABLE p ADD id int"),
    "primary key's child": (BY_KEY, "CREATE TABLE child () INHERITS (p)"),
    "column under a star": ("SELECT * FROM q ORDER BY s, m LIMIT 1", "ALTER TABLE q ADD more int"),
    "column's position": ("SELECT * FROM p ORDER BY 1 LIMIT 1", "ALTER TABLE p DROP id"),
    "inexact type": ("SELECT s FROM r ORDER BY s LIMIT 1", "ALTER TABLE r ALTER s TYPE citext"),
    "view with LIMIT": ("SELECT m FROM q", AS_VIEW.format("q") + " LIMIT 1"),
    "redefined view": ("SELECT m FROM v", "CREATE OR REPLACE VIEW v AS SELECT * FROM q LIMIT 1"),
    "redefined function": ("SELECT f(m) FROM q", f"CREATE OR REPLACE {PLPGSQL}"),
    "row security": (
        "SELECT m FROM q",
        f"CREATE OR REPLACE {PLPGSQL}; CREATE POLICY mine ON q USING (f(m) = 1);"
        "ALTER TABLE q ENABLE ROW LEVEL SECURITY; SET ROLE pg_read_all_data",
    ),
}


@DRIVERS
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_that_bears_on_a_plan_ends_it(admin, driver, name, logs):
    sql, change = CHANGES[name]
    if name == "row security" and admin.server_version < 140000:
        pytest.skip("this PostgreSQL has no pg_read_all_data")
    tree = "((p join r) join q)" if sql == BARE else TREE
    joins = [tree] if "p, q, r" in sql else []
    store, connection, sent = serving(admin, sql, joins, driver, "transaction")
    with closing(connection):
        fetched(connection, change)
        rows = store.execute(connection, sql)
        assert sent[-1] == sql and rows == fetched(connection, sql)
    (warning,) = logs()
    assert "dropped the plan" in warning and "raised" not in warning


@DRIVERS
def test_one_that_does_not_and_a_copy_of_the_schema_keep_it(admin, driver, logs):
    sql = "SELECT * FROM p, q, r WHERE p.id = q.m AND q.s <> r.s"
    store, connection, sent = serving(admin, sql, ["((q join r) join p)"], driver)
    if driver is psycopg:  # or the original fails, on a prepared statement with other columns
        connection.prepare_threshold = None
    copy = f"copy_{driver.__name__}"
    with closing(connection):
        for change, calls_without in [
            ("ALTER TABLE r ADD later int DEFAULT 7", 0),
            ("TRUNCATE r; INSERT INTO r VALUES ('b'); ANALYZE r; CREATE INDEX ON r (s)", 0),
            (f"CREATE SCHEMA {copy}; SET search_path = {copy}; {TABLES.format('B')}", 0),
            ("RESET search_path", 0),
            ("ALTER TABLE p ALTER id TYPE bigint", 1),
        ]:
            fetched(connection, change)
            expected = Counter(fetched(connection, sql))
            sent.clear()
            assert all(Counter(store.execute(connection, sql)) == expected for _ in range(2))
            assert sent.count(sql) == calls_without and "lit_rl" in sent[-1]
    assert not logs()


@MODES
def test_so_does_a_new_column_under_a_statement_that_psycopg_3_prepared(admin, mode, logs):
    sql = "SELECT * FROM p, q, r WHERE p.id = q.m AND q.s <> r.s"
    store, connection, sent = serving(admin, sql, ["((q join r) join p)"], psycopg, mode)
    with closing(connection):
        for name in "wxyz":
            for _ in range(8):
                rows = store.execute(connection, sql)
            connection.commit()
            assert rows == fetched(admin, sql) and "lit_rl" in sent[-1]
            fetched(admin, f"ALTER TABLE r ADD {name} int")
    assert not logs()


def test_so_does_another_order_of_the_columns(admin, logs):
    sql = COUNT.replace("count(*)", "q.m")
    store = store_on(admin, sql, "((p hash r) loop q)")
    fetched(admin, "DROP VIEW v; ALTER TABLE q DROP s, ADD s text")
    sent = recorded(admin)
    assert store.execute(admin, sql) == [] and "lit_rl" in sent[-1] and not logs()


def test_dropping_a_table_that_a_cte_hides_aborts_nothing(admin):
    sql = "WITH r AS (SELECT 1) SELECT * FROM r"
    store, connection, _ = serving(admin, sql, [], mode="transaction")
    with closing(connection):
        fetched(connection, "DROP TABLE r")
        assert store.execute(connection, sql) == [(1,)]


@pytest.mark.parametrize("first", ["SELECT", "CREATE TABLE other () INHERITS (r)"])
def test_a_child_table_ends_a_plan_whether_or_not_it_is_the_databases_first(admin, first, logs):
    sql = "SELECT p.s FROM p WHERE EXISTS (SELECT FROM r) ORDER BY id LIMIT 1"
    fetched(admin, "CREATE DATABASE childless")
    with closing(psycopg2.connect(admin.dsn, dbname="childless", options="")) as connection:
        fetched(connection, TABLES.format("A"))
        fetched(connection, f"ALTER TABLE r ADD UNIQUE (s); {first}")
        store = store_on(connection, sql, settings={"enable_seqscan": "off"})
        for change in ("SELECT", "CREATE TABLE child () INHERITS (p)"):
            assert not logs()
            fetched(connection, change)
            assert store.execute(connection, sql) == [("A",)]
    fetched(admin, "DROP DATABASE childless WITH (FORCE)")
    assert "ORDER BY" in logs()[0]


def test_two_tenants_whose_types_differ_come_to_share_a_plan(admin, logs):
    store, connection, sent = serving(admin, COUNT, [TREE])
    with closing(connection):
        fetched(connection, f"CREATE SCHEMA other; SET search_path = other; {TABLES.format('B')}")
        fetched(connection, "ALTER TABLE p ALTER s TYPE varchar")
        for _ in range(10):
            sent.clear()
            for turn in ("RESET search_path", "SET search_path = other"):
                fetched(connection, turn)
                assert store.execute(connection, COUNT) == [(0,)]
        assert COUNT not in sent and not logs()


def test_a_column_that_moved_to_another_table_is_the_servers_to_report(admin):
    sql = COUNT.replace("count(*)", "q.m")
    store, connection, _ = serving(admin, sql, ["((p hash r) loop q)"])
    fetched(admin, "DROP VIEW v; ALTER TABLE q DROP m; ALTER TABLE r ADD m int")
    with closing(connection), pytest.raises(psycopg2.errors.UndefinedColumn):
        store.execute(connection, sql)


def test_a_plan_whose_tables_never_stay_the_same_is_dropped(admin, logs, monkeypatch):
    monkeypatch.setattr(served, "_MOST_STAMPS", 10)
    store = store_on(admin, PAGE, settings={"enable_seqscan": "off"})
    for number in range(11):
        assert not logs()
        fetched(admin, f"ALTER TABLE p ALTER s SET STATISTICS {number}")
        assert store.execute(admin, PAGE) == [(1,)]
    assert "10 times within an hour" in logs()[0]


@DRIVERS
@MODES
def test_a_statement_that_waits_for_the_migration_has_the_originals_count(admin, driver, mode):
    store, connection, _ = serving(admin, COUNT, [TREE], driver, mode)
    with closing(connection), ThreadPoolExecutor(1) as thread:
        if mode == "transaction":
            fetched(connection, "SELECT")
        fetched(admin, f"BEGIN; DROP VIEW v; {TO_CITEXT}")
        rows = thread.submit(store.execute, connection, COUNT)
        wait_until(lambda: fetched(admin, "SELECT FROM pg_locks WHERE NOT granted"))
        fetched(admin, "COMMIT")
        assert rows.result() == [(1,)]


@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize(
    ("sql", "change"), [(COUNT, f"DROP VIEW v; {TO_CITEXT}"), CHANGES["added column"]]
)
def test_a_snapshot_from_before_the_change_does_not_hide_it(admin, sql, change, is_used, logs):
    tree = "((p join r) join q)" if sql == BARE else TREE
    store, connection, sent = serving(admin, sql, [tree], psycopg, "transaction")
    store = store if is_used else store_on(admin, sql, tree)
    with closing(connection):
        fetched(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
        fetched(admin, change)
        for _ in range(2):
            store.execute(connection, sql)
            assert sent[-1] == sql
        assert not logs()


@pytest.mark.parametrize(
    ("sql", "reason"),
    [("SELECT id FROM p ORDER BY s LIMIT 1", "ORDER BY"), ("SELECT f(m) FROM q", "function f")],
)
def test_a_plan_that_an_earlier_release_approved_is_judged_by_todays_rules(
    admin, sql, reason, logs
):
    fetched(admin, f"CREATE OR REPLACE {PLPGSQL}")
    store, sent = store_on(admin, sql, settings={"enable_seqscan": "off"}), recorded(admin)
    assert store.execute(admin, sql) == [(1,)] and sent == [sql] and reason in logs()[0]


@DRIVERS
def test_a_missing_table_is_the_servers_to_report_and_costs_no_plan(admin, driver, logs):
    store = store_on(admin, COUNT, TREE)
    with closing(driver.connect(admin.dsn)) as connection:
        connection.autocommit, sent = True, recorded(connection)
        for _ in range(2):
            fetched(admin, "ALTER TABLE r RENAME TO away")
            with pytest.raises(driver.errors.UndefinedTable):
                store.execute(connection, COUNT)
            fetched(admin, "ALTER TABLE away RENAME TO r")
            assert store.execute(connection, COUNT) == [(0,)] and "lit_rl" in sent[-1]
    assert not logs()


@DRIVERS
def test_awkward_names_and_a_role_that_may_only_read_a_view_get_the_plan(admin, driver, logs):
    name = '"5% \'of\\ ""é"" {a,b}"'
    closed, ((own,),) = f"closed_{driver.__name__}", fetched(admin, "SELECT current_schema")
    fetched(
        admin,
        f"CREATE SCHEMA {closed}; CREATE TABLE {closed}.t (k int PRIMARY KEY);"
        f"CREATE VIEW {name} AS SELECT k FROM {closed}.t ORDER BY k LIMIT 5;"
        f"GRANT SELECT ON {name} TO viewer; GRANT USAGE ON SCHEMA {own} TO viewer",
    )
    sql = f"SELECT count(*) FROM {name} WHERE k > 1"
    store = store_on(admin, sql, settings={"enable_seqscan": "off"})
    with closing(driver.connect(admin.dsn)) as connection:
        fetched(connection, "SET ROLE viewer")
        sent = recorded(connection)
        assert store.execute(connection, sql.replace("%", "%%")[:-1] + "%s", [1]) == [(0,)]
        assert len(sent) == 1 and "lit_rl" in sent[0] and not logs()
