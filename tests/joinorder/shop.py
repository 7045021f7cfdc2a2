"""A small database with NULLs, duplicates and awkward names, and helpers to plan on it."""

import gzip
import random
from collections import Counter

import numpy as np

from lit_rl.tasks.joinorder.db.explain import explain
from lit_rl.tasks.joinorder.forest import Forest
from lit_rl.tasks.joinorder.problem import Problem
from lit_rl.tasks.joinorder.search import at_random
from lit_rl.tasks.joinorder.sql.forcing import force
from lit_rl.tasks.joinorder.workload import Entry, vet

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


def start_of(entry, way="rewrite", block=0):
    return Forest(Problem(entry.query.blocks[block], entry.sizes[block], {}), entry.query.way(way))


def random_plan(entry, way, seed):
    rng, blocks = np.random.default_rng(seed), range(len(entry.query.blocks))
    moves = [at_random(start_of(entry, way, block), rng).moves for block in blocks]
    return moves, force(entry.query, moves, entry.query.way(way))


def result(database, sql, ordered=False):
    with database.session.transaction() as cursor:
        cursor.execute(sql)
        rows = list(map(repr, cursor.fetchall()))
        columns = [(column.name, column.type_code) for column in cursor.description]
    return columns, rows if ordered else Counter(rows)


def ran_as_asked(database, entry, moves, forced):
    with database.session.transaction() as cursor:
        return explain(cursor, forced, "estimate").added_costs(entry.query, moves) is not None
