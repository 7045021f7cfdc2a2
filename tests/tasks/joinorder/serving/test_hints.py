"""The exported rows, on a server with pg_hint_plan where there is one."""

import json
from contextlib import closing
from dataclasses import replace

import psycopg2
import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.approval.hint_keys import describe
from lit_rl.tasks.joinorder.approval.subject import Subject
from lit_rl.tasks.joinorder.serving.hints import export
from tests.tasks.joinorder.shop import vetted
from tests.tasks.joinorder.stores import plans_for

psycopg = pytest.importorskip("psycopg", reason="psycopg 3 is not installed")
SQL = (
    "SELECT count(*), min(a.s::varchar(3)) FROM a, b, c -- é\nWHERE a.k = b.k AND b.j = c.j "
    "AND a.v >= {} AND c.k IN (1, {}) AND b.s <> {} AND c.x > -1.5 AND (a.s > 'é') = false "
    "AND extract(year FROM date '2020-01-01' + interval '1' day) > 0 ORDER BY 1 LIMIT 5"
)
TREE = "((c loop b) hash a)"


def written_run(database, folder, sql, tree, sent=None):
    """Write the files that `fit` would, had it approved this plan."""
    content, entry = plans_for(database, sql, tree), replace(vetted(database, sql), sent=sent)
    (plan,) = content.plans
    subject = Subject.of(database.session, plan.template, [entry])
    found = describe(subject, plan.recipe, subject.explained(plan.recipe, entry), [entry])
    with database.session.transaction() as cursor:
        by = "query_id" if cursor.connection.server_version >= 170000 else "norm_query_string"
    keys = {"format": 1, "by": by, "templates": {plan.template.id: found}}
    (folder / "hint_keys.json").write_text(json.dumps(keys))
    (folder / "plans.json").write_text(content.text())


def exported(folder):
    export(folder, folder / "hints.sql", [])
    return (folder / "hints.sql").read_text()


def edit(folder, old, new):
    (path := folder / "plans.json").write_text(path.read_text().replace(old, new))


@pytest.fixture
def hinted(shop, needs_hints):
    """An administrator's cursor, on a server that computes query ids."""
    with closing(psycopg2.connect(shop.access.dsn)) as connection:
        connection.autocommit, cursor = True, connection.cursor()
        cursor.execute("ALTER DATABASE postgres SET compute_query_id = on")
        shop.session.close()
        yield cursor
        cursor.execute("DROP EXTENSION IF EXISTS pg_hint_plan")
        cursor.execute("ALTER DATABASE postgres RESET compute_query_id")


@pytest.mark.parametrize("binds", [False, True])
def test_a_client_gets_the_order_until_the_plan_is_switched_off(shop, hinted, tmp_path, binds):
    literal = SQL.format(1, 2, "'x'")
    written_run(shop, tmp_path, literal, TREE, SQL.format("$1", "$2", "$3") if binds else literal)
    factory, told = psycopg.Cursor if binds else psycopg.ClientCursor, []
    with psycopg.connect(shop.access.dsn, autocommit=True, cursor_factory=factory) as client:

        def run(values):
            told.clear()
            rows = client.execute(SQL.format(*["%s"] * 3), values, prepare=False).fetchall()
            used, _, unused = "".join(told).partition("not used hint:")
            return rows, "Leading(" in used and "Leading(" not in unused and "Join(" not in unused

        calls = [0, 3, "y"], [70000, 3, "it's"]
        expected = [run(values)[0] for values in calls]
        hinted.execute(exported(tmp_path) * 2)
        client.add_notice_handler(lambda notice: told.append(notice.message_primary))
        client.execute(
            "LOAD 'pg_hint_plan'; SET pg_hint_plan.enable_hint_table = on;"
            "SET pg_hint_plan.debug_print = on; SET pg_hint_plan.message_level = notice"
        )
        assert list(map(run, calls)) == [(rows, True) for rows in expected]
        edit(tmp_path, '"enabled": true', '"enabled": false')
        hinted.execute(exported(tmp_path))
        assert list(map(run, calls)) == [(rows, False) for rows in expected]


def test_a_plan_that_is_switched_off_has_its_rows_deleted(shop, tmp_path):
    written_run(shop, tmp_path, SQL.format(1, 2, "'x'"), TREE)
    edit(tmp_path, '"enabled": true', '"enabled": false')
    edit(tmp_path, '"mine"', r'"mine\nDROP\u0000\ud800TABLE a;"')
    text = exported(tmp_path)
    assert "-- mine DROP  TABLE a;: left out: it is switched off\n" in text and "INSERT" not in text
    has_keys = "norm_query_string" in (tmp_path / "hint_keys.json").read_text()
    assert "DELETE FROM hint_plan.hints" in text or not has_keys
    (tmp_path / "hint_keys.json").unlink()
    with pytest.raises(InputError, match=r"hint_keys\.json: no such file"):
        exported(tmp_path)


def test_an_order_of_so_many_tables_that_hinting_it_would_take_minutes_is_left_out(shop, tmp_path):
    sql, tree = "SELECT count(*) FROM a t0", "t0"
    for n in range(1, 17):
        sql, tree = f"{sql} JOIN a t{n} ON t{n}.id = t0.id", f"({tree} hash t{n})"
    written_run(shop, tmp_path, sql, tree)
    assert "left out: a hinted order needs an exhaustive search" in exported(tmp_path)
