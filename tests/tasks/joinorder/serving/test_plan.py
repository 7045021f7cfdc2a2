"""Every form of a plan gives the original's rows or raises, and leaves no setting behind."""

import re
import subprocess
from collections import Counter
from contextlib import ExitStack, closing, nullcontext, suppress

import psycopg2
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from psycopg2.extensions import TRANSACTION_STATUS_IDLE, AsIs, register_adapter

from lit_rl.tasks.joinorder.db.binaries import find_binaries
from lit_rl.tasks.joinorder.sql.forcing import SETTING_NAMES
from lit_rl.tasks.joinorder.sql.text import split_statements
from tests.tasks.joinorder.random_sql import calls
from tests.tasks.joinorder.shop import AGES, untrained_planners

ABC = "a JOIN b ON a.k = b.k JOIN c ON c.j = b.j"
SETTINGS = "SELECT " + ", ".join(f"current_setting('{n}', true)" for n in sorted(SETTING_NAMES))
EXPLAINING = (
    "LOAD 'auto_explain'; SET auto_explain.log_level = notice; SET auto_explain.log_settings = on;"
    "SET auto_explain.log_min_duration = 0;"
)


@pytest.fixture(scope="module", params=["direct", "pooled"])
def clients(request, shop):
    """A client, and two others that between them see every backend of the pool."""
    dsn = request.getfixturevalue("pooled") if request.param == "pooled" else shop.access.dsn
    with ExitStack() as stack:
        yield dsn, *(stack.enter_context(closing(psycopg2.connect(dsn))) for _ in range(3))


def fetched(connection, sql, params=None, **cursor_options):
    cursor = connection.cursor(**cursor_options)
    cursor.execute(sql, params)
    rows = cursor.fetchall()
    cursor.close()
    return rows


def shown(rows):
    return Counter(map(repr, rows))  # 1.5 is not 1.50


def seen_by(*connections):
    found = {fetched(connection, SETTINGS)[0] for connection in connections}
    for connection in connections:
        connection.rollback()
    return found


def psql(dsn, script):
    words = [find_binaries().folder / "psql", "-qAtX", "-v", "ON_ERROR_STOP=1", dsn]
    return subprocess.run(words, input=script, text=True, capture_output=True)


def check_forms(planner, clients, sql, params, how):
    _, connection, *others = clients
    connection.rollback()
    connection.autocommit, before = how != "transaction", seen_by(*others)
    try:
        expected = shown(fetched(connection, sql, params))
    except psycopg2.Error:
        assume(False)
    connection.rollback()
    plan = planner.plan(connection, sql, params)
    with connection if how == "with" else ExitStack():
        assert shown(plan.execute(connection)) == expected, plan._forced.text
        assert shown(fetched(connection, plan.sql, params)) == expected, plan.sql
        assert {*fetched(connection, SETTINGS)} == before
        assert (connection.get_transaction_status() == TRANSACTION_STATUS_IDLE) == (how == "auto")
    named = {"name": "named", "withhold": how != "transaction"}
    if plan.sql != sql:
        with pytest.raises(psycopg2.errors.SyntaxError):
            fetched(connection, plan.sql, params, **named)
    connection.commit()
    assert seen_by(connection) | seen_by(*others) == before


HOW = st.sampled_from(["auto", "with", "transaction"])


@settings(max_examples=70)
@given(call=calls(), how=HOW, seed=st.integers(0, 7))
def test_random_statements_give_the_same_rows_in_each_form(planners, clients, call, how, seed):
    check_forms(planners[seed], clients, *call, how)


@pytest.fixture(scope="module")
def hinting(shop, needs_hints):
    return untrained_planners(shop, "hints")


@given(call=calls(), how=HOW, seed=st.integers(0, 7))
def test_so_do_hinted_ones(hinting, clients, call, how, seed):
    check_forms(hinting[seed], clients, *call, how)


@settings(max_examples=10)
@given(call=calls(), seed=st.integers(0, 7))
def test_so_do_their_scripts(planners, clients, call, seed):
    dsn, connection, *others = clients
    sql, before = connection.cursor().mogrify(*call).decode(), seen_by(*others)
    assume((original := psql(dsn, sql)).returncode == 0)
    connection.rollback()
    plan = planners[seed].plan(connection, sql)
    planned = psql(dsn, f"{plan._script()}\n{plan._script(for_psql=False)}")
    assert Counter(planned.stdout.splitlines()) == Counter(original.stdout.splitlines() * 2)
    assert not planned.stderr and seen_by(*others) == before


@pytest.mark.parametrize("forcing", ["planners", "hinting"])
def test_the_script_forces_its_plan_within_the_users_transaction_or_none(
    shop, connection, forcing, request
):
    sql = f"SELECT count(*) FROM {ABC}"
    plan = request.getfixturevalue(forcing)[0].plan(connection, sql)
    script, count = plan._script(), str(fetched(connection, sql)[0][0])
    ran = psql(
        shop.access.dsn,
        f"{EXPLAINING} SET join_collapse_limit = 5; {script} SHOW join_collapse_limit;"
        f"BEGIN; CREATE TEMP TABLE mine (); SET LOCAL join_collapse_limit = 6; {script}"
        "SHOW join_collapse_limit; ROLLBACK; SELECT to_regclass('mine') IS NULL;"
        f"BEGIN; CREATE TEMP TABLE mine (); {plan._script(for_psql=False)}"
        "SHOW join_collapse_limit; ROLLBACK; SELECT to_regclass('mine') IS NULL;",
    )
    assert ran.stdout.split() == [count, "5", count, "6", "t", count, "5", "t"]
    forced = [one for one in ran.stderr.split("NOTICE") if "join_collapse_limit = '1'" in one]
    assert sum("Aggregate" in one for one in forced) == 3 and "WARNING" not in ran.stderr
    assert plan.sql.count("/*+") == script.count("/*+") == (forcing == "hinting")


def test_pg_hint_plan_uses_the_hint_of_each_form(shop, hinting, connection):
    plan = hinting[0].plan(connection, f"SELECT count(*) FROM {ABC}")
    telling = "SET pg_hint_plan.debug_print = on; SET pg_hint_plan.message_level = notice;"
    connection.cursor().execute(f"LOAD 'pg_hint_plan'; {telling}")
    told = []
    for run in (plan.execute, lambda connection: fetched(connection, plan.sql)):
        connection.notices.clear()
        run(connection)
        told.append("".join(connection.notices))
    for script in (plan._script(), plan._script(for_psql=False)):
        told.append(psql(shop.access.dsn, f"LOAD 'pg_hint_plan'; {telling}\n{script}").stderr)
    for text in told:
        assert re.search(r"(?m)^used hint:\n(.+Join.+\n|NestLoop.+\n|.+Scan.+\n)*Leading", text), (
            text
        )


def test_no_setting_outlasts_a_failure_or_a_client_that_sends_one_statement_at_a_time(
    planners, clients
):
    dsn, connection, *others = clients
    connection.rollback()
    connection.autocommit, before = True, seen_by(*others)
    plan = planners[0].plan(connection, sql := f"SELECT count(*) FROM {ABC}")
    cursor = connection.cursor()
    for _, statement in split_statements(plan.sql):
        cursor.execute(statement)
        assert seen_by(connection) | seen_by(*others) == before
    assert cursor.fetchall() == fetched(connection, sql)
    failing = planners[0].plan(connection, f"SELECT 1 / (count(*) - count(*)) FROM {ABC}")
    for run in (failing.execute, lambda connection: fetched(connection, failing.sql)):
        with pytest.raises(psycopg2.errors.DivisionByZero):
            run(connection)
    assert "division by zero" in psql(dsn, failing._script()).stderr
    assert failing.sql != failing._original and seen_by(connection) | seen_by(*others) == before


@pytest.mark.parametrize("sql", AGES)
@pytest.mark.parametrize("autocommit", [False, True])
def test_a_plan_that_raises_gives_way_to_the_original(planners, connection, sql, autocommit):
    connection.autocommit, raised = autocommit, 0
    connection.cursor().execute("SET random_page_cost = 0.1; CREATE TEMP TABLE mine ()")
    expected = fetched(connection, sql)
    plans = [planner.plan(connection, sql) for planner in planners]
    for plan in plans:
        assert plan.reason is None and plan._script() == f"{sql};"
        assert plan.execute(connection) == fetched(connection, plan.sql) == expected != [(0,)]
    assert fetched(connection, "TABLE mine") == []
    for plan in plans:
        connection.rollback()
        try:
            fetched(connection, plan._forced.for_transaction())
        except psycopg2.DataError:
            raised += 1
    assert raised


def test_a_plan_that_times_out_is_not_run_again(planners, connection):
    plan = planners[0].plan(connection, "SELECT count(*) FROM val, val AS y, val AS z")
    connection.cursor().execute("SET statement_timeout = 200")
    with pytest.raises(psycopg2.errors.QueryCanceled) as raised:
        plan.execute(connection)
    assert b"join_collapse_limit" in raised.value.cursor.query


@pytest.mark.parametrize(
    "condition",
    [
        *("v + 1 > w / 2", "lower(a.s) LIKE 'x%'", "v::numeric > '1'::int", "x::text ~ '^1'"),
        *("substr(a.s, w, 1) = 'x'", "true GROUP BY v HAVING sum(w) / count(*) > 1"),
    ],
)
def test_everyday_conditions_are_forced_in_every_form(planners, connection, condition):
    plan = planners[0].plan(connection, f"SELECT 6 / v FROM {ABC} WHERE {condition}")
    assert "set_config" in plan.sql and "set_config" in plan._script()


class Sum:
    """Stands for SQL that is more than a value."""


register_adapter(Sum, lambda _: AsIs("v + 1"))
VALUES = [None, -2, 1.5, "'; --$1%s", "é\\", [1, 2], [], (1, 2), b"%", True, AsIs("w"), Sum()]
TERMS = ["%s", "(%s) * 2", "%s::text", "2 -%s", "(%s)[1]", "v IN %s", "v = ANY (%s)", "'%s'", "$1"]
TERMS += ["1 /* %s */", "%(a)s", "v IN %(b)s", "v %% 2", "'5%%%%'", "a.s LIKE 'x%%'", "'%'", "'é'"]


@st.composite
def selections(draw):
    """A statement, mostly with as many values as it asks for."""
    terms = ", ".join(draw(st.lists(st.sampled_from(TERMS), min_size=1, max_size=3)))
    values = [draw(st.sampled_from(VALUES)) for _ in range(terms.count("%s") or 2)]
    named = dict(zip("ab", values, strict=False))
    fitting = values if "%s" in terms else named
    params = draw(st.sampled_from([fitting, fitting, fitting, values, named, (), {}, None]))
    return f"SELECT {terms} FROM {ABC}", params


@settings(max_examples=200)
@given(call=selections())
def test_parameters_are_read_as_psycopg2_reads_them(planners, shop, call):
    sql, params = call
    with shop.session.transaction() as cursor:
        connection, plan = cursor.connection, None
        with suppress(ValueError, psycopg2.Error):
            plan = planners[0].plan(connection, sql, params)
        try:
            expected = as_text(fetched(connection, sql, params))
        except (psycopg2.Error, TypeError, LookupError, ValueError):
            return
        assert plan is not None
        assert as_text(plan.execute(connection)) == expected
        assert as_text(fetched(connection, plan.sql, params)) == expected


def as_text(rows):
    return shown([bytes(v) if isinstance(v, memoryview) else v for v in row] for row in rows)


@pytest.mark.parametrize("params", [{"unused": 1}, [1], {}, (), None])
def test_a_percent_sign_keeps_its_meaning_beside_no_placeholder(planners, connection, params):
    sql = f"SELECT '5%%%%', count(*) FROM {ABC} WHERE a.s LIKE 'x%%'"
    plan, expected = planners[0].plan(connection, sql, params), fetched(connection, sql, params)
    assert plan.reason is None and expected[0][0] == ("5%%%%" if params is None else "5%%")
    assert plan.execute(connection) == fetched(connection, plan.sql, params) == expected


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII"])
def test_a_pipeline_or_a_client_that_gets_bytes_keeps_postgres_plan(planners, shop, encoding):
    psycopg, sql = pytest.importorskip("psycopg"), f"SELECT count(*) FROM {ABC}"
    with psycopg.connect(shop.access.dsn, client_encoding=encoding) as connection:
        with connection.pipeline() if encoding == "UTF8" else nullcontext():
            connection.execute("CREATE TEMP TABLE mine ()")
            plan = planners[0].plan(connection, sql)
            assert plan.reason and plan.execute(connection) == connection.execute(sql).fetchall()
        assert connection.execute("TABLE mine").fetchall() == []
