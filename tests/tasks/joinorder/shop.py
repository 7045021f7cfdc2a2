"""A small database with NULLs, duplicates and awkward names, and helpers to plan on it."""

import gzip
import random
from collections import Counter
from contextlib import closing, contextmanager

import numpy as np
import psycopg2
import torch

from lit_rl.checkpoint import SavedPolicy
from lit_rl.policies.joins import JoinPolicy
from lit_rl.tasks.joinorder.db.catalogue import look_up
from lit_rl.tasks.joinorder.db.explain import explain
from lit_rl.tasks.joinorder.planning.forest import Forest
from lit_rl.tasks.joinorder.planning.problem import KnownTable, Problem, shape_of
from lit_rl.tasks.joinorder.planning.search import at_random
from lit_rl.tasks.joinorder.serving.planner import JoinPlanner, PlannerSetup
from lit_rl.tasks.joinorder.sql.forcing import Forced, force
from lit_rl.tasks.joinorder.sql.statement import parse
from lit_rl.tasks.joinorder.training.measuring import TrainingQuery
from lit_rl.tasks.joinorder.training.rewards import RewardScale
from lit_rl.tasks.joinorder.training.workload import Entry, vet

SCHEMA = """
CREATE TABLE a (id int PRIMARY KEY, k int, v int, s text);
CREATE TABLE b (k int, j bigint, w int, s varchar(9));
CREATE TABLE c (j int, k int, x numeric, t char(3));
CREATE SCHEMA other;
CREATE TABLE other."Odd Name" ("K" int, "select" text, k int);
CREATE TABLE parted (k int, p int) PARTITION BY RANGE (p);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (3);
CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
CREATE INDEX ON a (k); CREATE INDEX ON b (k, j); CREATE INDEX ON c (j); CREATE INDEX ON c (k);
CREATE INDEX ON parted (k); CREATE INDEX ON other."Odd Name" ("K");
CREATE VIEW plain AS SELECT k, w AS vw FROM b WHERE w > 0;
CREATE VIEW joined AS SELECT a.k, x AS jx FROM a JOIN b ON a.k = b.k JOIN c ON c.j = b.j;
CREATE SEQUENCE counter;
CREATE VIEW counting AS SELECT k, nextval('counter') AS n FROM a;
CREATE FUNCTION bump(int) RETURNS int LANGUAGE sql AS $$ DELETE FROM a; SELECT 1 $$;
CREATE FUNCTION peek(int) RETURNS bigint STABLE LANGUAGE sql AS $$ SELECT count(*) FROM a $$;
ALTER TABLE a OWNER TO someone_else;
"""
MORE = """
CREATE TABLE attr AS SELECT n AS k, (ARRAY['age', 'town', 'pet'])[n] AS name
  FROM generate_series(1, 3) n;
CREATE TABLE val AS SELECT n % 3 + 1 AS k, n % 6 AS id,
  CASE n % 3 WHEN 0 THEN n::text ELSE 'word' END AS v FROM generate_series(1, 3000) n;
CREATE INDEX ON val (k, id);
CREATE VIEW ages AS SELECT k, id, v::int AS age FROM val;
CREATE TABLE price AS SELECT k, (k + 0.5)::numeric(6, 2) AS p FROM attr;
CREATE TABLE offer AS SELECT k AS j, k + 0.5 AS p FROM attr;
CREATE VIEW listed AS SELECT a.k, array_agg(w) AS ws FROM a, b WHERE a.k = b.k GROUP BY a.k;
CREATE AGGREGATE glue(text) (sfunc = textcat, stype = text);
CREATE AGGREGATE other.every(text) (sfunc = textcat, stype = text);
CREATE SCHEMA hidden; CREATE TABLE hidden.t AS TABLE c; CREATE VIEW hidden.v AS TABLE hidden.t;
CREATE VIEW shown AS TABLE hidden.v;
CREATE ROLE viewer; GRANT SELECT ON a, b, shown TO viewer;
ANALYZE attr, val, price, offer, hidden.t;
"""
# Each raises in some join orders, since `val.v` is a number only where `attr.name` is 'age'.
AGES = [
    "SELECT count(*) FROM attr, val, a WHERE attr.k = val.k AND a.id = val.id "
    "AND attr.name = 'age' AND val.v::int > 30",
    "SELECT count(*) FROM attr, ages, a WHERE attr.k = ages.k AND a.id = ages.id "
    "AND attr.name = 'age' AND age > 30",
    "SELECT count(*) FROM attr, val, a WHERE attr.k = val.k AND a.id = val.id "
    "GROUP BY name, val.v HAVING name = 'age' AND val.v::int > 2990 ORDER BY 1",
    "SELECT count(*) FROM attr, val, a WHERE attr.k = val.k AND a.id = val.id "
    "AND name = 'age' AND substr(val.v, 1, 1 - 2 * strpos(val.v, 'w')) = '3'",
]
SCALE = RewardScale("sqrt", ms=10, cost=100, cutoff=2)


def write_shop(folder):
    rng = random.Random(0)

    def rows(count, *kinds):
        def value(kind):
            if rng.random() < 0.12:
                return ""
            return rng.choice(["x", "y", "x ", "5%"]) if kind == "s" else str(rng.randrange(6))

        return [",".join(map(value, kinds)) for _ in range(count)]

    files = {
        "a": ["id,k,v,s", *(f"{n},{row}" for n, row in enumerate(rows(14, *"iis")))],
        "b": ["\ufeffK,j,w,s", *rows(12, *"iiis") * 2],
        "c": rows(14, *"iiis"),
        "other.Odd Name": rows(12, *"isi"),
    }
    (folder / "schema.sql").write_text(SCHEMA)
    for name, lines in files.items():
        (folder / f"{name}.csv").write_text("\r\n".join(lines) + "\r\n", encoding="utf-8")
    (folder / "parted.csv.gz").write_bytes(gzip.compress("\n".join(rows(12, *"ii")).encode()))
    return folder


def vetted(database, sql):
    with database.session.transaction() as cursor:
        vet(cursor, entry := Entry("query", sql, "", ""))
    return entry


def untrained_planners(database, forcing):
    """Planners that know all the tables. Their random weights give plans of many kinds."""
    with database.session.transaction() as cursor:
        cursor.execute(
            "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class WHERE oid >= 16384 "
            "AND relkind IN ('r', 'p', 'v') AND relname <> 'counting' AND relpersistence = 'p'"
        )
        tables = look_up(cursor, parse(f"SELECT FROM {cursor.fetchone()[0]}")).tables.values()
    schema = {t.full_name: KnownTable(n, shape_of(t), {}) for n, t in enumerate(tables, 1)}
    setup, planners = PlannerSetup(schema, forcing, RewardScale("sqrt", 1, 1, 2), 1, None), []
    torch.manual_seed(0)
    for _ in range(8):
        policy = JoinPolicy(width=8)
        for parameter in policy.parameters():
            parameter.data.normal_(0, 0.4)
        planners.append(JoinPlanner(SavedPolicy.of(policy), setup))
    return planners


def start_of(entry, mode="rewrite", block=0):
    return Forest(
        Problem(entry.query.blocks[block], entry.sizes[block], {}), entry.query.forcing_mode(mode)
    )


def training_query_of(database, sql, postgres_ms=1000):
    entry = vetted(database, sql)
    with database.session.transaction() as cursor:
        explained = explain(cursor, Forced(sql), "estimate")
    problems = [start_of(entry, block=n).problem for n in range(len(entry.query.blocks))]
    join_steps = list(map(explained.join_steps, entry.query.blocks))
    return (
        TrainingQuery(sql, 1, entry.query, problems, explained.cost, postgres_ms, join_steps),
        entry,
        explained,
    )


def random_plan(entry, mode, seed):
    rng, blocks = np.random.default_rng(seed), range(len(entry.query.blocks))
    moves = [at_random(start_of(entry, mode, block), rng).moves for block in blocks]
    return moves, force(entry.query, moves, entry.query.forcing_mode(mode))


def result(database, sql, ordered=False):
    with database.session.transaction() as cursor:
        cursor.execute(sql)
        rows = list(map(repr, cursor.fetchall()))
        columns = [(column.name, column.type_code) for column in cursor.description]
    return columns, rows if ordered else Counter(rows)


def ran_as_asked(database, entry, moves, forced):
    with database.session.transaction() as cursor:
        return explain(cursor, forced, "estimate").added_costs(entry.query, moves) is not None


@contextmanager
def scratch(database, schema):
    """Yield a cursor that sees a schema of its own, in a transaction that is never committed."""
    with closing(psycopg2.connect(database.access.dsn)) as connection:
        cursor = connection.cursor()
        cursor.execute(f"CREATE SCHEMA scratch; SET search_path = scratch, public; {schema}")
        yield cursor


def why_no_plan(cursor, sql):
    """Return the reason why a statement may have no plan of any kind, if there is one."""
    return look_up(cursor, parse(sql, with_parameters=True)).unrepeatable
