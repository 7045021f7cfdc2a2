"""No plan is forced on a statement that can reach a function with plans of its own."""

import pytest

from tests.tasks.joinorder.shop import scratch, why_no_plan

BODY = "IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM FROM public.a; RETURN 1; END'"
SCHEMA = f"""
CREATE FUNCTION cached(int) RETURNS bool {BODY};
CREATE FUNCTION cached(int, int) RETURNS bool {BODY};
CREATE FUNCTION cached(bool, int) RETURNS bool {BODY};
CREATE FUNCTION label(b) RETURNS bool {BODY};
CREATE VIEW calling AS SELECT cached(k) FROM a; CREATE VIEW over_calling AS TABLE calling;
CREATE MATERIALIZED VIEW kept AS TABLE calling;
CREATE OPERATOR === (leftarg = int, rightarg = int, function = cached);
CREATE VIEW comparing AS SELECT k === v FROM a;
CREATE AGGREGATE total(int) (sfunc = cached, stype = bool);
CREATE DOMAIN checked AS int CHECK (VALUE === 1); CREATE DOMAIN narrower AS checked;
CREATE TABLE stored (k checked, d bool DEFAULT cached(1), CHECK (cached(k)));
CREATE TYPE mood AS ENUM ('low'); CREATE TABLE moods (m mood);
CREATE FUNCTION as_int(mood) RETURNS int {BODY};
CREATE CAST (mood AS int) WITH FUNCTION as_int AS IMPLICIT;
CREATE TYPE size AS ENUM ('big'); CREATE TABLE sizes (s size);
CREATE FUNCTION is_of(size, int) RETURNS bool {BODY};
CREATE OPERATOR = (leftarg = size, rightarg = int, function = is_of);
CREATE FUNCTION from_point(point) RETURNS bool {BODY};
CREATE CAST (point AS bool) WITH FUNCTION from_point;
CREATE TABLE secured (k int); CREATE TABLE vouched (k int); CREATE TABLE unsecured (k int);
CREATE POLICY one ON secured USING (cached(k)); CREATE POLICY one ON unsecured USING (cached(k));
CREATE POLICY one ON vouched USING (k IN (TABLE secured));
CREATE FUNCTION tenant() RETURNS int STABLE LANGUAGE sql AS $$ SELECT length(current_user) $$;
CREATE TABLE tenanted (k int); CREATE POLICY one ON tenanted USING (k = tenant());
CREATE POLICY two ON tenanted FOR DELETE USING (cached(k));
ALTER TABLE secured ENABLE ROW LEVEL SECURITY; ALTER TABLE vouched ENABLE ROW LEVEL SECURITY;
ALTER TABLE tenanted ENABLE ROW LEVEL SECURITY;
CREATE FUNCTION wrapped(int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 === 1';
CREATE FUNCTION doubled(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
"""


@pytest.fixture(scope="module")
def cursor(shop):
    with scratch(shop, SCHEMA) as cursor:
        yield cursor


@pytest.mark.parametrize(
    ("sql", "function"),
    [
        ("SELECT cached(k) FROM a", "cached"),
        ("SELECT * FROM scratch.cached(1)", "cached"),
        ("SELECT b.label FROM b", "label"),
        ("TABLE over_calling", "cached"),
        ("SELECT k === v FROM a", "cached"),
        ("SELECT 1 === ANY (SELECT k FROM a)", "cached"),
        ("TABLE comparing", "cached"),
        ("SELECT total(k ORDER BY k) FROM a", "cached"),
        ("SELECT k::narrower FROM a", "cached"),
        ("SELECT abs(m) FROM moods", "as_int"),
        ("SELECT s IN (1) FROM sizes", "is_of"),
        ("SELECT point(k, v)::boolean FROM a", "from_point"),
        ("TABLE secured", "cached"),
        ("TABLE vouched", "cached"),
        ("SELECT wrapped(k) FROM a", "cached"),
        ("SELECT peek(k) FROM a", "peek"),
    ],
)
def test_a_function_is_found_however_it_is_reached(cursor, sql, function):
    cursor.execute(sql)
    assert f"within the function {function}," in why_no_plan(cursor, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT lower(s), k::text, k = v FROM a",
        "SELECT z.cached FROM (SELECT k AS cached FROM a) AS z",
        "SELECT doubled(k) FROM a",
        *(f"TABLE {name}" for name in ("kept", "stored", "unsecured", "tenanted")),
    ],
)
def test_one_that_reading_never_calls_is_no_obstacle(cursor, sql):
    assert why_no_plan(cursor, sql) is None
