"""A statement keeps its plans if, and only if, no tie can show in its result."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lit_rl.tasks.joinorder.sql.template import take_apart
from tests.tasks.joinorder.shop import scratch, why_no_plan

SCHEMA = """
CREATE TABLE team (id int PRIMARY KEY, code varchar(9) NOT NULL UNIQUE, nick text UNIQUE, n int);
CREATE TABLE post (id bigint PRIMARY KEY, team int, editor int, n int, score numeric, tags int[]);
CREATE TABLE vote (post bigint, voter int, n int, PRIMARY KEY (post, voter));
INSERT INTO team SELECT n, 'c' || n, CASE WHEN n > 2 THEN 'n' || n END, nullif(n % 3, 0)
  FROM generate_series(1, 5) n;
INSERT INTO post SELECT n, nullif(n % 7, 0), nullif(n % 4, 0), nullif(n % 3, 0), round(1, n % 2),
  '{1, 2}' FROM generate_series(1, 12) n;
INSERT INTO vote SELECT p, v, nullif((p + v) % 3, 0)
  FROM generate_series(1, 7) p, generate_series(1, 3) v WHERE p * v % 5 > 0;
CREATE SCHEMA backwards;
CREATE TABLE backwards.team AS SELECT * FROM team ORDER BY id DESC;
CREATE TABLE backwards.post AS SELECT * FROM post ORDER BY id DESC;
CREATE TABLE backwards.vote AS SELECT * FROM vote ORDER BY post DESC, voter DESC;

CREATE VIEW signed AS SELECT p.id, p.n, t.code FROM post p JOIN team t ON t.id = p.team;
CREATE VIEW coded AS SELECT t.id, u.n FROM team t JOIN team u ON u.code = t.code;
CREATE VIEW top AS SELECT id FROM post ORDER BY n LIMIT 3;
CREATE VIEW newest AS SELECT id FROM post ORDER BY n, id LIMIT 3;
CREATE VIEW over_top AS TABLE top;
CREATE TABLE weak (late int NOT NULL UNIQUE DEFERRABLE, part int NOT NULL, half int NOT NULL,
  extra int NOT NULL, plain int NOT NULL);
CREATE UNIQUE INDEX ON weak (part) WHERE part > 0; CREATE UNIQUE INDEX ON weak (half, (plain + 1));
CREATE UNIQUE INDEX ON weak (extra) INCLUDE (plain); CREATE INDEX ON weak (plain);
CREATE TABLE parent (id int PRIMARY KEY, n int); CREATE TABLE child () INHERITS (parent);
CREATE TABLE split (id int PRIMARY KEY, n int) PARTITION BY HASH (id);
CREATE TABLE split_all PARTITION OF split FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE EXTENSION IF NOT EXISTS citext;
CREATE TABLE word (id int, one citext NOT NULL UNIQUE, cased citext NOT NULL, f float8);
CREATE UNIQUE INDEX ON word (cased text_ops);
CREATE TABLE guarded (id int); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY one ON guarded USING (id = (SELECT id FROM post ORDER BY n LIMIT 1));
"""
TO_ONE = "post p JOIN team t ON t.id = p.team LEFT JOIN team e ON e.id = p.editor"
TO_MANY = "post p JOIN vote v ON v.post = p.id"
# Each has a tie with the first filling of its gap, and none with the second.
PAIRS = [
    (f"SELECT * FROM {TO_ONE} ORDER BY p.n DESC{{}} LIMIT 20", "", ", p.id"),
    (f"SELECT * FROM {TO_ONE} ORDER BY {{}} OFFSET 2", "t.id, e.id", "p.id"),
    (f"SELECT * FROM {TO_MANY} ORDER BY p.id{{}} FETCH FIRST ROW ONLY", "", ", voter"),
    (f"SELECT * FROM {TO_MANY} WHERE voter {{}} 2 ORDER BY p.id LIMIT 2", ">", "="),
    (f"SELECT p.id, {{}} FROM {TO_MANY} ORDER BY p.id LIMIT 2", "v.n", "p.n + 1"),
    (f"SELECT {{}} p.* FROM {TO_MANY} ORDER BY 1 LIMIT 2", "voter,", "DISTINCT"),
    ("SELECT * FROM post ORDER BY n {} FETCH FIRST 2 ROWS WITH TIES", "OFFSET 1", ""),
    ("SELECT * FROM post WHERE {} = 3 LIMIT 21", "n", "id"),
    ("SELECT * FROM post WHERE id = {} LIMIT 1", "(SELECT 1e16::float8)", "1e16"),
    ("SELECT n AS id, id AS n FROM post ORDER BY {} LIMIT 1", "id", "n"),
    ("SELECT * FROM team ORDER BY {} LIMIT 1", "nick", "code"),
    ("SELECT * FROM team WHERE nick IS {} NULL ORDER BY nick LIMIT 1", "", "NOT"),
    ("SELECT * FROM post p {} JOIN team t ON t.id = p.id ORDER BY t.id LIMIT 1", "LEFT", ""),
    ("SELECT * FROM post p {} JOIN team t ON t.id = p.team ORDER BY p.id LIMIT 1", "FULL", "LEFT"),
    ("SELECT * FROM post p LEFT JOIN team t ON {} = 1 ORDER BY p.id LIMIT 1", "t.n", "t.id"),
    ("SELECT * FROM post p, word w WHERE p.id = {} ORDER BY one LIMIT 1", "w.f", "w.id"),
    ("SELECT * FROM team t, word w WHERE w.one = {} ORDER BY t.id LIMIT 1", "t.code", "'a'"),
    ("SELECT {} FROM post ORDER BY 1 LIMIT 1", "score", "n"),
    ("SELECT {} FROM word ORDER BY 1 LIMIT 1", "cased", "one"),
    ("SELECT id, {}(tags) FROM post ORDER BY id LIMIT 1", "unnest", "cardinality"),
    ("SELECT team, n, count(*) FROM post GROUP BY 1, 2 ORDER BY 3, 1{} LIMIT 1", "", ", 2"),
    ("SELECT team, count(*) FROM post GROUP BY {} (team) ORDER BY 1 LIMIT 1", "ROLLUP", ""),
    ("SELECT n / 2, sum(id) FROM post GROUP BY n / 2 ORDER BY {} LIMIT 1", "2", "n / 2"),
    ("SELECT n, max(id) FROM post GROUP BY {} ORDER BY n LIMIT 1", "n, team", "n"),
    ("SELECT id FROM word GROUP BY id ORDER BY {}(f), id LIMIT 1", "sum", "max"),
    (
        "SELECT * FROM (SELECT id, avg({}) s FROM word GROUP BY 1) w ORDER BY s, id LIMIT 1",
        "f",
        "id",
    ),
    ("SELECT max(id) FROM post {} LIMIT 1", "GROUP BY n", ""),
    (f"SELECT p.*, count(*) FROM {TO_MANY} GROUP BY p.id ORDER BY {{}} LIMIT 1", "p.n", "p.id"),
    ("SELECT DISTINCT ON (team) * FROM post ORDER BY team, n{}", "", ", id"),
    ("SELECT DISTINCT ON (team, n) team, n FROM post ORDER BY team{} LIMIT 1", "", ", n"),
    ("SELECT array_agg(id ORDER BY n{}) FROM post", "", ", id"),
    (f"SELECT json_agg(v ORDER BY voter) FROM {TO_MANY} GROUP BY {{}}", "p.n", "p.id"),
    ("SELECT ARRAY(SELECT id FROM post ORDER BY n{})", "", ", id"),
    ("SELECT id, {}() OVER (ORDER BY n) FROM post", "row_number", "rank"),
    ("SELECT id, lag(n) OVER (w ORDER BY {}) FROM post WINDOW w AS (PARTITION BY n)", "team", "id"),
    ("SELECT id, sum(n) OVER (ORDER BY n {} 1 PRECEDING) FROM post", "ROWS", "RANGE"),
    ("SELECT lag(n) OVER (ORDER BY n), lag(n) OVER (ORDER BY n {}) FROM post", "DESC", ""),
    (
        "SELECT (SELECT n FROM vote WHERE post = p.id ORDER BY {} LIMIT 1) FROM post p",
        "p.n",
        "voter",
    ),
    ("SELECT * FROM team WHERE {} (SELECT team FROM post LIMIT 1)", "id IN", "EXISTS"),
    ("WITH c AS (SELECT * FROM post ORDER BY {} LIMIT 2) SELECT count(n) FROM c", "n", "id"),
    ("WITH post AS (TABLE {}) SELECT * FROM post ORDER BY id LIMIT 1", "word", "post"),
    (
        "SELECT * FROM post p JOIN (SELECT post, count(*) FROM vote GROUP BY post{}) v "
        "ON v.post = p.id ORDER BY p.id LIMIT 1",
        *(", n", ""),
    ),
    (
        "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY team ORDER BY id) AS r "
        "FROM post) p WHERE r {} 1 ORDER BY team LIMIT 2",
        *(">", "="),
    ),
    ("SELECT id, n FROM post UNION SELECT id, n FROM team ORDER BY id{} LIMIT 1", "", ", n"),
    ("SELECT score FROM post UNION {} SELECT 1 ORDER BY 1 LIMIT 1", "ALL", ""),
    ("SELECT * FROM signed ORDER BY {} LIMIT 1", "code", "id"),
    ("SELECT * FROM coded ORDER BY {} LIMIT 1", "n", "id"),
    ("SELECT * FROM {}", "over_top", "newest"),
    ("SELECT * FROM {}", "guarded", "post"),
    ("SELECT * FROM {} ORDER BY id LIMIT 1", "parent", "split"),
    *(("SELECT * FROM weak ORDER BY {} LIMIT 1", one, "extra") for one in ("late", "part", "half")),
    ("SELECT * FROM weak ORDER BY {} LIMIT 1", "plain", "extra"),
    ("SELECT * FROM post{} ORDER BY id LIMIT 1", ", unnest(tags)", ""),
]


@pytest.fixture(scope="module")
def cursor(shop):
    with scratch(shop, SCHEMA) as cursor:
        yield cursor


@pytest.mark.parametrize(("sql", "tied", "total"), PAIRS)
def test_a_tie_is_told_from_a_total_order_in_a_statement_and_its_template(cursor, sql, tied, total):
    for filling in (tied, total):
        cursor.execute(statement := sql.format(filling))
        for text in (statement, take_apart(statement).template.text):
            reason = why_no_plan(cursor, text)
            assert reason is None if filling == total else " tie" in (reason or ""), text


def test_a_template_is_judged_for_any_of_its_values(cursor):
    sql = "SELECT n % 2 FROM post ORDER BY n % 2 LIMIT 1"
    assert why_no_plan(cursor, sql) is None
    assert why_no_plan(cursor, take_apart(sql).template.text)
    assert why_no_plan(
        cursor, "SELECT n, team, count(*) FROM post GROUP BY n, $1 ORDER BY n LIMIT 1"
    )


@pytest.mark.parametrize("change", ["DROP CONSTRAINT team_code_key", "ALTER code DROP NOT NULL"])
def test_an_order_is_total_only_while_its_key_lasts(cursor, change):
    cursor.execute(f"SAVEPOINT keyed; ALTER TABLE team {change}")
    reason = why_no_plan(cursor, "SELECT * FROM team ORDER BY code LIMIT 1")
    cursor.execute("ROLLBACK TO keyed")
    assert "end one with a unique key" in reason


RELATIONS = {
    "team": ["id", "id", "n", "length(nick)"],
    "post": ["id", "id", "team", "editor", "n", "score"],
    "vote": ["post", "voter", "n"],
    "(SELECT n, count(*) AS c FROM vote GROUP BY n)": ["n", "c"],
    "(SELECT DISTINCT team, 1 AS one FROM post)": ["team", "one"],
    "(SELECT p.id, t.id AS t FROM post p LEFT JOIN team t ON t.id = p.n)": ["id", "t"],
}
SHAPES = [
    "SELECT {shown} {body} ORDER BY {keys} LIMIT 200",
    "SELECT * {body} ORDER BY {keys} LIMIT 200",
    "SELECT {keys}, count(*) {body} GROUP BY {keys}, {shown} ORDER BY {keys} LIMIT 200",
    "SELECT DISTINCT ON ({keys}) {shown} {body} ORDER BY {keys}",
    "SELECT array_agg(concat({shown}) ORDER BY {keys}) {body}",
    "SELECT {shown}, row_number() OVER (ORDER BY {keys}) AS r {body} ORDER BY r",
]


@st.composite
def ordered_queries(draw):
    relations = draw(st.lists(st.sampled_from(list(RELATIONS)), min_size=1, max_size=3))

    def column(*numbers):
        number = draw(st.sampled_from(numbers))
        return re.sub(
            r"(\w+\)?)$", rf"t{number}.\1", draw(st.sampled_from(RELATIONS[relations[number]]))
        )

    def condition(last):
        form = draw(st.sampled_from(["true", "true", "{} = 1", "{} = {}", "{} < {}", "{} IS NULL"]))
        return form.format(column(*range(last + 1)), column(*range(last + 1)))

    def columns():
        return ", ".join(column(*range(len(relations))) for _ in range(draw(st.integers(1, 3))))

    body = f"FROM {relations[0]} t0"
    for n, relation in enumerate(relations[1:], 1):
        how = draw(st.sampled_from(["", "", "LEFT", "LEFT", "RIGHT", "FULL"]))
        on = f"{column(*range(n))} = {column(n)} AND {condition(n)}"
        body += f" {how} JOIN {relation} t{n} ON {on}"
    body += f" WHERE {condition(len(relations) - 1)}"
    return draw(st.sampled_from(SHAPES)).format(shown=columns(), keys=columns(), body=body)


@settings(max_examples=150)
@given(sql=ordered_queries())
def test_an_order_that_is_called_total_gives_the_same_rows_from_tables_stored_backwards(
    cursor, sql
):
    assume(why_no_plan(cursor, sql) is None and not ("score" in sql and "GROUP BY t" in sql))
    found = []
    for path in ("backwards", "scratch, public"):
        cursor.execute(f"SET search_path = {path}; {sql}")
        found.append(repr(cursor.fetchall()))
    assert found[0] == found[1]
