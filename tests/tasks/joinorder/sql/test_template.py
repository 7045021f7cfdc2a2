"""Telling a template from its values."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pglast import parse_sql
from pglast.parser import ParseError

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.serving.stored_plan import Recipe, Rewriter, template_of
from lit_rl.tasks.joinorder.sql import join_tree
from lit_rl.tasks.joinorder.sql.abridging import abridged
from lit_rl.tasks.joinorder.sql.query import Block, Relation
from lit_rl.tasks.joinorder.sql.template import take_apart

LINES = ['select "A b".x', 'from t1 "A b"', "where y > $1 and z in ($2) and d = $3 and f = $4"]


@pytest.mark.parametrize(
    ("rest", "escapes"),
    [
        ("y>1 AND z IN (1) AND d='a''b' AND f=true", False),
        ("y > -1.5e3 and z in ('a', -2,NULL) and d = date '2020-01-01' and f = E'\\'';", False),
        ("y >  -1 AND z IN (1) AND d = '2020-01-01'::date AND f = ARRAY[1, 2] -- it's", False),
        (
            "y > $1 /* $9 */ AND z IN ($2, $3) AND d = $4::TIMESTAMP WITH TIME ZONE AND f = $1",
            False,
        ),
        ("y>%s AND z IN %s AND d=%b AND f='5%%'", True),
        (
            "y > %(y_1)s::INTEGER AND z IN (%(z)s::VARCHAR(9), 1) AND d = interval %(d)s AND f = 1",
            True,
        ),
    ],
)
def test_placeholders_spacing_case_and_constants_make_no_difference(rest, escapes):
    call = take_apart(f'\n SELECT "A b".X\r\n\tFROM T1 "A b" WHERE {rest}', escapes)
    assert call.template.lines == LINES


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('SELECT "x"', 'SELECT "X"'),
        ("SELECT É", "SELECT é"),
        ("SELECT a < 1", "SELECT a <= 1"),
        ("SELECT a - 1", "SELECT a, -1"),
        ("SELECT a IS NULL", "SELECT a IS TRUE"),
        ("SELECT a, b FROM t ORDER BY 1", "SELECT a, b FROM t ORDER BY 2"),
        ("TABLE t ORDER BY c,\n  1 DESC, d LIMIT 5", "TABLE t ORDER BY c,\n  2 DESC, d LIMIT 5"),
        ("TABLE t ORDER BY c, 1, 3 OFFSET 5", "TABLE t ORDER BY c, 2, 3 OFFSET 5"),
        ("SELECT t1.a", "SELECT t2.a"),
        ("SELECT a::varchar(1)", "SELECT a::varchar(2)"),
    ],
)
def test_all_else_does(first, second):
    assert take_apart(first).template.id != take_apart(second).template.id


@pytest.mark.parametrize(
    "sql",
    [
        *("UPDATE t SET a = 1", "SELECT $$a$$", "SELECT 'open", "SELECT U&'a'", "SELECT 0x1F"),
        *("/*+ SeqScan(t) */ SELECT 1", "SELECT /* /* */ */ 1", "SELECT 'a\\'", "SELECT\0 1"),
        *("SELECT\v1", "SELECT 1 -- \0", "SELECT $1and true"),
    ],
)
def test_what_could_be_misread_has_no_template(sql):
    assert take_apart(sql) is None


SCRAPS = [
    *"a1 (),.-+*/'[]=<\n\\e%",
    "''",
    "'x'",
    "E'",
    "--",
    "/*",
    "*/",
    "::",
    "::int",
    "::foo",
    '"',
]
SCRAPS += [" in ", " is ", "null", "date ", "interval ", " day", "array[", "1.", " order by ", "$1"]
SCRAPS += [
    " and ",
    " between ",
    "^",
    "::bit varying",
    "time",
    " with time zone",
    "b",
    "true",
    " as ",
]
VALUES = [
    "1",
    "-2",
    "- 1.5",
    "'x'",
    "a",
    "t.in",
    "date '1'",
    "interval '1' day",
    "null",
    "ARRAY[1]",
]
FORMS = ["{}{}", "{} - {}", "-{}^{}", "({})[{}]", "{} IN ({})", "{}::foo = {}", "{}::int[] || {}"]
FORMS += [
    "{} /* c */ + {}",
    "{} BETWEEN -1 AND {}",
    "f({}, {})",
    "{} --\n< {}",
    "{}::interval day,{}",
]
EXPRESSIONS = st.recursive(
    st.sampled_from(VALUES),
    lambda x: st.builds(str.format, st.sampled_from(FORMS), x, x),
    max_leaves=5,
)


@settings(max_examples=300)
@example("-5::foo, 'a'\n'b', 2 -1, (-1)::foo")
@given(EXPRESSIONS | st.lists(st.sampled_from(SCRAPS), max_size=8).map("".join))
def test_a_template_filled_with_its_values_parses_as_the_statement_did(text):
    if (call := take_apart(sql := f"SELECT {text}")) is None:
        return
    try:
        if template_of(call.template.text) != call.template:
            return
        expected = parse_sql(sql)[0].stmt
    except (InputError, ParseError):
        return
    forced, _ = Rewriter(call.template, Recipe(), None).rewrite(call, None, False, False)
    assert parse_sql(forced.text)[0].stmt == expected


@settings(max_examples=200)
@given(text=EXPRESSIONS, long=st.sampled_from(["'it''s)'", "E'\\')'", "-1", "$1::varchar(9)[]"]))
def test_an_abridged_statement_has_the_same_template(text, long):
    items = ", ".join([long] * 60)
    text = text.replace("'x'", f"'{'(x' * 60}'").replace("/* c */", f"/* {'*)' * 60} */")
    text = text.replace("ARRAY[1]", f"ARRAY[{items}]")
    sql = f"SELECT {text}{' ' * 200}WHERE a IN ({items}) AND b IN (SELECT {items})"
    if call := take_apart(sql):
        short = abridged(sql, len(call.template.words))
        assert len(short) < len(sql) and take_apart(short).template == call.template


BLOCK = Block("", [Relation(alias, None) for alias in ("a", "hash", "B c")], [], [])
WORDS = ["(", ")", "a", "hash", '"B c"', "loop", "join", ";"]


@settings(max_examples=200)
@example(["(", "(", "hash", "hash", "a", ")", "loop", '"B c"', ")"])
@example(["(", "(", "a", "hash", "a", ")", "loop", '"B c"', ")"])
@given(st.lists(st.sampled_from(WORDS), max_size=9))
def test_a_join_tree_is_read_as_it_is_written_or_refused(words):
    try:
        moves = join_tree.read(BLOCK, text := " ".join(words))
    except InputError as error:
        assert "must join each of" in str(error) and words[:5] != ["(", "(", "hash", "hash", "a"]
    else:
        assert join_tree.written(BLOCK, moves) == text.replace("( ", "(").replace(" )", ")")
