"""One short run on a user's database, and all that a user does with it."""

import csv
import json
import subprocess
import warnings
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import psycopg2
import pytest
import torch
from psycopg2.extensions import TRANSACTION_STATUS_IDLE, AsIs
from psycopg2.extras import RealDictCursor

from lit_rl import checkpoint
from lit_rl.commands import plan as plan_command
from lit_rl.tasks.joinorder import JoinOrdering, JoinPlanner
from lit_rl.tasks.joinorder.db.binaries import find_binaries
from lit_rl.tasks.joinorder.films.queries import generate
from tests.processes import command, output_of
from tests.product.browser import opened, rows_under
from tests.tasks.joinorder.stores import plans_for

ABC = "a JOIN b ON a.k = b.k JOIN c ON c.j = b.j"
QUERY = f"SELECT v, w, x FROM {ABC} WHERE a.s LIKE '%'"
SETTINGS = "SELECT name, setting FROM pg_settings ORDER BY name"
QUICK = ["--config=joinorder", "--data.warmup_frames=20", "--task.estimate_frames=30"]


def rows_of(connection, sql, params=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return Counter(cursor.fetchall())


def results(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def trained(shop, tmp_path_factory):
    """By the script, with a real worker, as a role that may only read."""
    with closing(psycopg2.connect(shop.access.dsn)) as admin, admin:
        admin.cursor().execute(
            "SET password_encryption = 'scram-sha-256';"
            "CREATE ROLE reader LOGIN PASSWORD 'hunter2';"
            "CREATE TABLE changing AS TABLE a; CREATE TABLE stranger AS TABLE a;"
            "GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader"
        )
        rules = shop.server.data / "pg_hba.conf"
        rules.write_text("local all reader scram-sha-256\nlocal all all trust\n")
        admin.cursor().execute("SELECT pg_reload_conf()")
    home, dsn = tmp_path_factory.mktemp("home"), f"{shop.access.dsn} user=reader"
    queries = [f"SELECT {n} FROM {ABC} JOIN parted USING (p) WHERE v > 0" for n in range(2)]
    queries += [f"SELECT count(*) FROM {ABC} JOIN parted ON p = v WHERE w <> {n}" for n in range(9)]
    queries += [queries[-1], "DELETE FROM a", "SELECT 1 FROM changing, plain, joined"]
    (home / "queries.sql").write_text(";\n".join(queries))
    options = [f"--task.dsn={dsn} password=hunter2", "--task.queries=queries.sql", *QUICK[1:]]
    options += ["--data.workers=1", "--trainer.max_steps=10"]
    output = output_of(command("fit", QUICK[0], *options), home)
    run = home / "runs/joinorder/version_0"
    return SimpleNamespace(run=run, output=output, dsn=dsn, queries=home / "queries.sql")


@pytest.fixture(scope="module")
def planner(trained):
    return JoinPlanner.load(trained.run, guard=False)


def test_a_run_reports_its_workload_and_measures_five_contenders(trained):
    assert "9 of 10 distinct queries can be reordered (11 with their duplicates)" in trained.output
    assert "skipped queries.sql:13: writes to the database" in trained.output
    assert "too few cases to tell the learned policy from PostgreSQL:" in trained.output
    rows = results(trained.run)
    assert Counter(r["policy"] for r in rows) == dict.fromkeys(
        ("learned", "postgres", "best_settings", "prepared", "random"), 2
    )
    for row in rows:
        assert min(float(row[name]) for name in ("cost", "time_ms", "execution_ms")) > 0
        assert row["policy"] == "learned" or float(row["inference_ms"]) == 0
    training = json.loads((trained.run / "summary.json").read_text())["training"]
    assert training["as_asked"] == 1 and 0 < training["timed"] < 1
    assert JoinPlanner.load(trained.run).guarded
    assert not JoinPlanner.load(trained.run / "checkpoints/last.ckpt").guarded


def test_validation_times_postgresql_afresh(trained, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    state = checkpoint.read(trained.run)["lit_rl"]["task"]["state"]
    for row in state["survey"]["own"].values():
        row["time_ms"] = 12345.0  # as if the machine had been busy
    with closing(JoinOrdering(**state["sources"])) as task:
        task.load_state_dict(state, "resume")
        task.prepare()
        row = task.score(task.baselines()[0], task.cases("validation")[0])
    assert task.objective().timed and row["status"] == "ok" and row["time_ms"] != 12345


def test_a_run_that_tested_worse_serves_only_its_approved_plans(
    trained, shop, connection, tmp_path, capfd
):
    content = checkpoint.read(trained.run / "checkpoints/last.ckpt")  # which has no guard
    checkpoint.write(content, worse := tmp_path / "worse.ckpt")
    approved = f"SELECT count(*) FROM {ABC}"
    (tmp_path / "plans.json").write_text(plans_for(shop, approved, "((c hash b) hash a)").text())
    assert JoinPlanner.load(worse).plan(connection, QUERY).reason is None
    outcome = checkpoint.read(trained.run)["lit_rl"]["test"]
    content["lit_rl"]["test"] = outcome | {"outcome": "worse", "estimate": 1.25}
    checkpoint.write(content, worse)
    with pytest.warns(UserWarning, match=r"tested worse than PostgreSQL: .* 1\.25"):
        planner, unguarded = JoinPlanner.load(worse), JoinPlanner.load(worse, guard=False)
    plan = planner.plan(connection, QUERY)
    assert "tested worse" in plan.reason and plan.sql == QUERY
    assert planner.plan(connection, approved).reason is None
    assert unguarded.plan(connection, QUERY).reason is None
    with pytest.raises(ValueError, match="writes"):
        planner.plan(connection, "DELETE FROM a")
    (file := tmp_path / "q.sql").write_text(QUERY)
    capfd.readouterr()
    plan_command.run([str(worse), str(file), f"--task.dsn={trained.dsn} password=hunter2"])
    printed = capfd.readouterr()
    assert printed.out == f"{QUERY};\n" and f"warning: {worse} tested worse" in printed.err


@pytest.mark.parametrize("form", [[], ["--psql"]])
def test_plans_output_ends_no_transaction_and_leaves_no_setting(trained, shop, cli, tmp_path, form):
    (tmp_path / "q.sql").write_text(f"SELECT count(*) FROM {ABC}")
    script = cli("plan", trained.run, "q.sql", "--no_guard", f"--task.dsn={shop.access.dsn}", *form)
    changed = "SELECT count(*) FROM pg_settings WHERE source = 'session';"
    session = f"{script} {changed} BEGIN; CREATE TABLE undone (); {script} SHOW enable_nestloop;"
    session += (
        f"SHOW join_collapse_limit; ROLLBACK; SELECT to_regclass('undone') IS NULL; {changed}"
    )
    psql = [find_binaries().folder / "psql", "-qAtX", shop.access.dsn]
    shown = subprocess.run(psql, input=session, text=True, capture_output=True)
    count, *rest = shown.stdout.split()
    assert rest == ["0", count, "on", "8", "t", "0"] and "JOIN" in script and not shown.stderr


def test_a_plan_that_is_kept_over_a_migration_gives_the_originals_rows(planner, connection):
    cursor = connection.cursor()
    cursor.execute(
        "CREATE EXTENSION IF NOT EXISTS citext; CREATE TABLE low AS SELECT 'A' AS s;"
        "CREATE TABLE up AS SELECT 'A' AS s"
    )
    sql = "SELECT count(*) FROM low, up, up AS z WHERE low.s = up.s AND up.s = z.s AND low.s = 'a'"
    plan = planner.plan(connection, sql)
    assert plan.reason is None and plan.execute(connection) == [(0,)]
    cursor.execute("ALTER TABLE low ALTER s TYPE citext")
    assert plan.execute(connection) == [(1,)]


def test_a_time_out_while_planning_is_raised_and_the_transaction_goes_on(planner, shop, connection):
    with closing(psycopg2.connect(shop.access.dsn)) as migration:
        migration.cursor().execute("LOCK c")
        connection.cursor().execute("SET statement_timeout = 100")
        with pytest.raises(psycopg2.errors.QueryCanceled):
            planner.plan(connection, QUERY)
    assert rows_of(connection, "SHOW transaction_read_only") == {("off",): 1}


def test_the_report_has_both_trees_beside_the_query(trained):
    with opened(trained.run / "report.html") as page:
        header, (own, learned, sql) = rows_under(page, "The plans of")
    assert header[0].startswith("PostgreSQL: time_ms") and header[1].startswith("Learned")
    assert all("Scan a" in tree and "Scan c" in tree for tree in (own, learned))
    assert sql.strip() in trained.queries.read_text()


def test_the_password_is_nowhere(trained, cli):
    files = [path for path in trained.run.rglob("*") if path.is_file()]
    assert len(files) > 8 and not [path for path in files if b"hunter2" in path.read_bytes()]
    printed = cli(
        "fit", "--config", "joinorder", "--task.dsn=user=me password=hunter2", "--print_config"
    )
    assert "user=me" in printed and "hunter2" not in printed + trained.output


@pytest.mark.parametrize("how", ["autocommit", "idle", "transaction", "begun by hand"])
@pytest.mark.parametrize("by_sql", [False, True])
def test_the_plan_is_forced_and_the_settings_come_back(planner, connection, how, by_sql):
    sql = f"SELECT v, w, x FROM {ABC}"
    connection.autocommit = True
    connection.cursor().execute(
        "SET join_collapse_limit = 5; LOAD 'auto_explain'; SET auto_explain.log_level = notice;"
        "SET auto_explain.log_settings = on; SET auto_explain.log_min_duration = 0"
    )
    expected, outside = rows_of(connection, sql), rows_of(connection, SETTINGS)
    connection.autocommit = how in ("autocommit", "begun by hand")
    if is_open := how in ("transaction", "begun by hand"):
        begin = "BEGIN;" if connection.autocommit else ""
        connection.cursor().execute(
            f"{begin} SET LOCAL from_collapse_limit = 3; CREATE TEMP TABLE mine ()"
        )
    inside = rows_of(connection, SETTINGS) if is_open else outside
    plan = planner.plan(connection, sql)
    assert plan.reason is None
    assert (connection.get_transaction_status() != TRANSACTION_STATUS_IDLE) == is_open
    connection.notices.clear()
    assert (
        rows_of(connection, plan.sql) if by_sql else Counter(plan.execute(connection))
    ) == expected
    assert any("join_collapse_limit = '1'" in notice for notice in connection.notices)
    assert rows_of(connection, SETTINGS) == inside
    if is_open:
        assert not rows_of(connection, "TABLE mine")  # the transaction is still the caller's
        connection.cursor().execute("COMMIT")
    assert rows_of(connection, SETTINGS) == outside


@pytest.mark.parametrize(
    ("condition", "params"),
    [
        ("w>%s AND a.s LIKE %s AND v <> %s AND b.s LIKE '%%'", (0, "%", -1)),
        (
            "a.k>=%(n)s AND w IN %(some)s AND c.t <> %(text)s",
            {"n": 0, "some": (0, 1, 2, 3, 4), "text": "'; --$1"},
        ),
        ("a.k >= %s AND w = ANY (%s) AND v IN %s", [0, [0, 1, 2, 3, 4], (0, 1, 2, 3, 4, 5)]),
    ],
)
def test_parameters_stay_parameters(planner, connection, condition, params):
    sql = f"SELECT v, w, '$1 100%%' FROM {ABC} WHERE {condition}"
    plan, expected = planner.plan(connection, sql, params), rows_of(connection, sql, params)
    assert plan.reason is None and expected and "--$1" not in plan.sql
    assert Counter(plan.execute(connection)) == rows_of(connection, plan.sql, params) == expected


@pytest.mark.parametrize(
    ("value", "params"),
    [
        ("cardinality('{}'::int[%s])", [1]),
        ("%s", [AsIs("v + w")]),
        ("(%s)[v]", [[1, 2]]),
        ("ROW(1, 2) = %s", [(1, 2)]),
    ],
)
def test_a_parameter_that_is_more_than_a_value_passes_through(planner, connection, value, params):
    plan = planner.plan(connection, sql := f"SELECT {value} FROM {ABC}", params)
    assert plan.sql == sql and Counter(plan.execute(connection)) == rows_of(connection, sql, params)


def test_a_with_block_under_autocommit_stays_one_transaction(planner, connection):
    connection.autocommit = True
    before = rows_of(connection, SETTINGS)
    with pytest.raises(KeyError), connection:
        planner.plan(connection, QUERY.encode()).execute(connection)
        assert rows_of(connection, SETTINGS) == before
        connection.cursor().execute("CREATE TEMP TABLE mine ()")
        raise KeyError
    assert rows_of(connection, "SELECT to_regclass('mine')") == {(None,): 1}


def test_a_spent_budget_gives_no_verdict(trained, cli, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    monkeypatch.setattr(JoinOrdering, "baselines", spend_the_budget_first(JoinOrdering.baselines))
    output = cli("evaluate", trained.run, "--out=out")
    assert "There is no verdict" in output and "over budget" in output and "better" not in output


def spend_the_budget_first(baselines):
    def spending(task):
        task._access.gate.spent_s(adding=task.budget_s)
        return baselines(task)

    return spending


def test_rows_come_as_the_connections_cursors_give_them(planner, connection):
    connection.cursor_factory = RealDictCursor
    assert set(planner.plan(connection, QUERY).execute(connection)[0]) == {"v", "w", "x"}


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("ALTER TABLE changing ADD t text", "changing"),
        ("CREATE INDEX ON changing (k)", "changing"),
        ("SELECT 1", "stranger"),
    ],
)
def test_a_changed_or_unknown_table_is_planned_from_the_catalogue(
    planner, connection, change, table
):
    connection.cursor().execute(change)
    with warnings.catch_warnings(action="error"):
        plan = planner.plan(
            connection, sql := f"SELECT * FROM {table} z, b, c WHERE z.k = b.k AND b.j = c.j"
        )
    assert plan.reason is None and Counter(plan.execute(connection)) == rows_of(connection, sql)


def test_a_table_that_does_not_exist_passes_through(planner, connection):
    with pytest.warns(UserWarning, match="no table nowhere"):
        assert planner.plan(connection, sql := "SELECT 1 FROM nowhere, b, c").sql == sql
    assert rows_of(connection, "SELECT 1")


def test_a_new_template_is_left_alone_since_none_showed_a_gain(trained, connection):
    assert (
        "new templates showed no gain"
        in JoinPlanner.load(trained.run).plan(connection, QUERY).reason
    )


@pytest.mark.parametrize("autocommit", [False, True])
def test_psycopg_3_is_planned_for_too(planner, shop, autocommit):
    psycopg = pytest.importorskip("psycopg")
    sql, params = f"{QUERY.replace('%', '%%')} AND w >= %b AND v = ANY (%s)", [1, [0, 1, 2, 3]]
    with closing(psycopg.connect(shop.access.dsn, autocommit=autocommit)) as connection:
        plan = planner.plan(connection, sql, params)
        assert plan.reason is None and connection.info.transaction_status == TRANSACTION_STATUS_IDLE
        assert Counter(plan.execute(connection)) == rows_of(connection, sql, params) != {}
        assert rows_of(connection, "SHOW join_collapse_limit") == {("8",): 1}


@pytest.mark.parametrize(
    ("sql", "params"),
    [
        ("DELETE FROM a", None),
        ("SELECT 1; SELECT 2", None),
        (f"{QUERY} AND v=%s", None),
        ("SELECT %s, %s", [1]),
    ],
)
def test_the_planner_refuses_what_it_must_not_send(planner, connection, sql, params):
    with pytest.raises(ValueError, match="the statement"):
        planner.plan(connection, sql, params)


def test_plan_prints_a_script_for_psql(trained, cli, tmp_path, monkeypatch, connection):
    (tmp_path / "q.sql").write_text(f"{QUERY};\nSELECT 'alone' -- a comment")
    assert "password" in cli("plan", trained.run, "q.sql", expect=2)
    wrong = cli(
        "plan", trained.run, "q.sql", f"--task.dsn={trained.dsn} password=letmein", expect=2
    )
    assert "authentication failed" in wrong and "letmein" not in wrong
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    script = cli("plan", trained.run, "q.sql", "--explain", "--no_guard", "--task.beam=3", "--psql")
    assert "-- PostgreSQL's plan" in script and "| The learned plan" in script
    psql = [find_binaries().folder / "psql", "-qAtX", "-v", "ON_ERROR_STOP=1", trained.dsn]
    shown = subprocess.run(
        psql, input=f"{script} SHOW join_collapse_limit", text=True, capture_output=True
    )
    *rows, alone, limit = shown.stdout.splitlines()
    assert (len(rows), alone, limit) == (rows_of(connection, QUERY).total(), "alone", "8")
    assert not shown.stderr
    plain = cli("plan", trained.run, "q.sql", "--no_guard")
    assert "set_config" in plain and "\\" not in plain
    for sql, cause in [("UPDATE a SET k = 1", "writes"), ("SELECT * FROM a, b, gone", "gone")]:
        (tmp_path / "bad.sql").write_text(f"{QUERY};\n{sql}")
        error = cli("plan", trained.run, "bad.sql", expect=2)
        assert "bad.sql:2" in error and cause in error


def test_evaluate_leaves_out_the_queries_that_training_saw(trained, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    (tmp_path / "more.sql").write_text(f"{trained.queries.read_text()};\n{QUERY}")
    output = cli(
        "evaluate", trained.run, "--task.queries=more.sql", "--baselines=postgres", "--out=out"
    )
    assert "8 queries are left out" in output
    groups = Counter(row["group"] for row in results(tmp_path / "out"))
    assert groups == {"seen template": 4, "new template": 2}


def test_the_estimates_overlay_learns_cheap_orders_and_executes_nothing(films, cli, tmp_path):
    def rows_read():
        sql = "SELECT sum(seq_tup_read) FROM pg_stat_user_tables"
        return films.session.with_retry(lambda cursor: cursor.execute(sql) or cursor.fetchone())

    small = [sql for _, sql in generate(0) if 5 <= sql.count(" AS ") - 2 <= 7]
    (tmp_path / "q.sql").write_text(";".join(small))
    options = [f"--task.dsn={films.access.dsn}", "--task.queries=q.sql", "--data.workers=0"]
    options += ["--data.batch_size=64", "--trainer.max_steps=300", "--model.policy.width=24"]
    before = rows_read()
    cli("fit", *QUICK, "--config=joinorder_estimates", *options)
    assert rows_read() == before
    run = tmp_path / "runs/joinorder/version_0"
    assert not any(row["execution_ms"] for row in results(run))
    against = {
        c["policy"]: c["estimate"]
        for c in json.loads((run / "summary.json").read_text())["comparisons"]
        if (c["baseline"], c["group"]) == ("postgres", "all")
    }
    unguarded = torch.load(run / "checkpoints/best.ckpt")["lit_rl"]["validation"]["estimate"]
    assert unguarded - 1 < (against["random"] - 1) / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--task.dsn=host=/nowhere"], "task.dsn needs task.queries"),
        (["--task.dsn=host=/nowhere", "--task.queries=q.sql"], "cannot connect to 'host=/nowhere'"),
        (["--task.load=nowhere"], "task.load: nowhere is not a folder"),
        (["--task.queries=nowhere"], "no such file or folder"),
        (["--task.load={}", "--task.queries=q.sql"], "none can be reordered"),
        (["--task.dsn=host=/nowhere", "password=hunter2"], "put quotes around"),
        (["--task.cutoff=0.5"], "task.cutoff must be 1 or more"),
    ],
)
def test_bad_input_stops_before_training(cli, tmp_path, shop_folder, options, message):
    (tmp_path / "q.sql").write_text("SELECT * FROM a, b")
    options = [option.format(shop_folder) for option in options]
    assert message in cli("fit", "--config", "joinorder", *options, expect=2)
    assert not (tmp_path / "runs").exists()
