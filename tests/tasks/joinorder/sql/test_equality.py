"""A plan keeps the original's rows where equality across types is not transitive."""

from collections import Counter
from itertools import permutations

import pytest

from lit_rl.tasks.joinorder.db.catalogue import look_up
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe, Rewriter, reorderable
from lit_rl.tasks.joinorder.sql.statement import parse
from lit_rl.tasks.joinorder.sql.template import take_apart
from tests.tasks.joinorder.shop import scratch

LARGE = "9007199254740992", "9007199254740993"  # one float
PADDED, CASED = ("'a'", "'a '"), ("'a'", "'A'")
SKIPPED_HOUR = "'2024-03-10 02:30'", "'2024-03-10 03:30'"  # one moment in New York
SQL = "SELECT x.k, y.k, z.k FROM x, y, z WHERE x.k = y.k AND y.k = z.k AND x.k = {}"


@pytest.mark.parametrize(
    ("types", "rows", "value"),
    [
        (["bigint"] * 3, LARGE, "9007199254740992::float8"),
        (["numeric"] * 3, ("0.1", "0.1000000000000000000001"), "0.1::float8"),
        (["bigint", "float8", "bigint"], LARGE, "9007199254740992"),
        (["numeric", "real", "numeric"], ("0.5", "0.5000000000000000000001"), "0.5"),
        (["timestamp"] * 3, SKIPPED_HOUR, "'2024-03-10 07:30+00'::timestamptz"),
        (["timestamp", "timestamptz", "timestamp"], SKIPPED_HOUR, "'2024-03-10 02:30'"),
        (
            ["date", "timestamp", "date"],
            ("'2024-03-10'", "'2024-03-10 12:00'"),
            "'2024-03-10 12:00'",
        ),
        (["varchar", "char(3)", "text"], PADDED, "'a'"),
        (["varchar", "text", "varchar"], PADDED, "'a '"),
        (["citext", "text", "citext"], CASED, "'a'"),
        (['text COLLATE "C"', "text", "varchar"], CASED, "'a'"),
    ],
)
def test_each_order_of_a_template_gives_the_originals_rows(shop, types, rows, value):
    schema = "CREATE EXTENSION IF NOT EXISTS citext; SET timezone = 'America/New_York';"
    for name, kind in zip("xyz", types, strict=True):
        schema += (
            f"CREATE TABLE {name} (k {kind}); INSERT INTO {name} VALUES ({'), ('.join(rows)});"
        )
    call = take_apart(sql := SQL.format(value))
    with scratch(shop, schema) as cursor:
        query = reorderable(call.template, look_up(cursor, parse(sql)).tables)
        cursor.execute(sql)
        assert (expected := Counter(cursor.fetchall()))
        for order in permutations("xyz"):
            for how in ["join"] if query.order_only else ["join", "hash", "loop"]:
                recipe = Recipe((f"(({order[0]} {how} {order[1]}) {how} {order[2]})",))
                forced, _ = Rewriter(call.template, recipe, query).rewrite(call, None, False, False)
                cursor.execute(forced.for_transaction())
                assert Counter(cursor.fetchall()) == expected, forced.text


def test_so_does_a_policys_plan_for_a_parameter_of_another_type(shop, planners):
    psycopg = pytest.importorskip("psycopg")
    sql = "SELECT count(*) FROM big x, big y, big z WHERE x.k = y.k AND y.k = z.k AND x.k = %(k)s"
    with psycopg.connect(shop.access.dsn) as connection:
        connection.execute(
            f"CREATE TEMP TABLE big AS SELECT unnest(ARRAY[{', '.join(LARGE)}]) AS k"
        )
        for planner in planners:
            plan = planner.plan(connection, sql, {"k": 2.0**53})
            assert plan.reason is None and plan.execute(connection) == [(2,)]
