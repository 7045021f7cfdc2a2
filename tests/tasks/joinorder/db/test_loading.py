import datetime
import gzip
import itertools
import os
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.db import csv_files
from lit_rl.tasks.joinorder.db.binaries import find_binaries
from lit_rl.tasks.joinorder.db.csv_format import CsvFormat
from lit_rl.tasks.joinorder.db.loading import Folder, require_rows

PLACES = "CREATE TABLE t (town_code text, town_name text)"
MIXED = "CREATE TABLE t (n int, s text)"
SINGLE = "CREATE TABLE t (a text)"
MEASURED = "CREATE TABLE t (n int, s text, m float)"
DATED = "CREATE TABLE t (n int, day date)"
DAYS = "CREATE TABLE t (n int, days date[])"
PRICED = "CREATE TABLE t (s text, price numeric)"
ROWS = [("BRN", "Brno"), ("GNT", "Gent")]
MARCH_4 = datetime.date(2001, 3, 4)


@pytest.fixture(scope="module")
def scratch(shop):
    """A database of its own on the shop's server, which spares starting one for each case."""
    with shop_cursor(shop, "postgres") as cursor:
        cursor.execute("CREATE DATABASE loaded")
    return lambda: shop_cursor(shop, "loaded")


def shop_cursor(shop, database):
    (connection := psycopg2.connect(shop.access.dsn, dbname=database)).autocommit = True
    return connection.cursor()


@pytest.fixture(scope="module")
def load(scratch, tmp_path_factory):
    """Load a schema with one file or several, and return the rows of a query."""

    def call(schema, files, query="TABLE t", **options):
        folder = tmp_path_factory.mktemp("it's [1]")
        files = files if isinstance(files, dict) else {"t.csv": files}
        for name, content in {"schema.sql": schema, **files}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with closing((cursor := scratch()).connection):
            cursor.execute("DROP SCHEMA IF EXISTS public, sales CASCADE; CREATE SCHEMA public")
            Folder(folder, CsvFormat(**options)).load(cursor.connection)
            cursor.execute(query)
            return cursor.fetchall()

    return call


@pytest.mark.parametrize(
    "files",
    [
        "BRN,Brno\nGNT,Gent",
        "BRN;Brno\rGNT;Gent\r",
        "BRN,Brno\nGNT,Gent\n\\.\n",
        "Town Name,TownCode\nBrno,BRN\nGent,GNT\n",
        "\ufeffsep=;\r\ntown_code;town_name\r\nBRN;Brno\r\nGNT;Gent\r\n",
        "\ntown_code,town_name,,\nBRN,Brno,,\n  \r\nGNT,Gent,,\n\n",
        'town_code, town_name\nBRN, Brno\nGNT, "Gent"\n',
        ",town_code,town_name,remark\n0,BRN,Brno,x\n1,GNT,Gent,\n",
        "town_code\ttown_name\r\nBRN\tBrno\r\nGNT\tGent\r\n".encode("utf-16"),
        'BRN, Brno\nGNT, "Gent"\n',
        "\n" * 3000 + "BRN,Brno\nGNT,Gent\n",
        {"t.tsv": "town_code\ttown_name\nBRN\tBrno\nGNT\tGent\n"},
        {"t.tbl": "BRN|Brno|\nGNT|Gent|\n"},
        {"export/T.CSV.GZ": gzip.compress(b"BRN,Brno\nGNT,Gent\n"), "export/notes.csv": "x"},
        {"t.csv": "BRN,Brno\nGNT,Gent\n", "old/t.csv": "a,b", "t.txt": "about it"},
    ],
    ids=itertools.count(),
)
def test_a_file_as_people_save_it_gives_the_rows_of_a_clean_one(load, files, capsys):
    assert load(PLACES, files) == ROWS
    assert "t: 2 rows from" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('1,"a \\"new\\" town"\n2,b\n', ['a "new" town', "b"]),
        ('1,"\\"a\\b\\\\"\n2,c\\\n3,d\\\\e\n', ['"a\\b\\', "c\\", "d\\\\e"]),
        ('1,"C:\\dir\\"\n2,"a\\\\b"\n', ["C:\\dir\\", "a\\\\b"]),
        ('1,"{""a"": ""\\""""}"\n', ['{"a": "\\""}']),
        ('1,a 5" disk\n2,Al "Bo" Cy\n', ['a 5" disk', 'Al "Bo" Cy']),
        (',"\\""\n', ['"']),
        ('1,"12\\" single, "\n2,  pad\n3, \n', ['12" single, ', "  pad", " "]),
        ('1,5" disk\n2,"a, "\n3,  pad\n', ['5" disk', "a, ", "  pad"]),
        ('1,  pad\n2, "a, b"\n3,c\n', ["  pad", "a, b", "c"]),
        ("1,a;b;c\n2,d;e;f\n", ["a;b;c", "d;e;f"]),
        ("1,s\n2,'n'\n", ["s", "'n'"]),
        ('1,"x"\n' * 30_000 + '2,"late \\"quote\\""\n', ["x"] * 30_000 + ['late "quote"']),
        ('1,"C:\\\\"\n' + "2,x\n" * 3000 + '3,"5\\""\n', ["C:\\", *"x" * 3000, '5"']),
    ],
    ids=itertools.count(),
)
def test_quotes_and_backslashes_keep_their_meaning(load, content, values):
    assert [s for _, s in load(MIXED, content)] == values


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffs,n\r\n"é\r\n\r\n;",1\r\n"",\r\n',
        'N;S\n1;"é\r\n\r\n;"\n;""',
        's\tn\n"é\r\n\r\n;"\t1\n""\t\n',
        '"s"|"n"\n"é\r\n\r\n;"|"1"\n""|""\n',
        's,n\r\n"é\r\n\r\n;",1\n\n"",\r\n\r\n',
        's,n\n\\.\n"é\r\n\r\n;",1\n"",\n\\.',
    ],
    ids=itertools.count(),
)
def test_line_breaks_and_empty_text_within_quotes_are_data(load, content):
    assert load(MIXED, content) == [(1, "é\r\n\r\n;"), (None, "")]


@settings(max_examples=10)
@given(
    st.lists(st.none() | st.text("a é,;|\t\"\\\r\n.#'", max_size=5), min_size=1, max_size=4),
    st.sampled_from(",;|\t"),
    st.lists(st.sampled_from(["\n", "\r\n", "\n\n"]), min_size=1, max_size=2),
)
def test_any_text_survives_a_standard_file(load, values, delimiter, ends):
    fields = ["" if value is None else '"' + value.replace('"', '""') + '"' for value in values]
    lines = [f"n{delimiter}s", *(f"{n}{delimiter}{field}" for n, field in enumerate(fields))]
    content = "".join(line + end for line, end in zip(lines, itertools.cycle(ends)))
    assert load(MIXED, content) == list(enumerate(values))


@settings(max_examples=10)
@given(st.lists(st.text('a,"\\\r\n', max_size=6), min_size=1, max_size=4))
def test_any_text_survives_backslash_escapes(load, values):
    escaped = [value.replace("\\", "\\\\").replace('"', '\\"') for value in values]
    content = "".join(f'{n},"{text}"\n' for n, text in enumerate(escaped))
    assert load(MIXED, content, escape="\\") == list(enumerate(values))


@pytest.mark.parametrize("escape", ['"', "\\"])
def test_rows_that_span_lines_and_batches_stay_whole(load, escape, monkeypatch):
    monkeypatch.setattr(csv_files, "_BATCH_ROWS", 7)
    rows = [(n, f'{"x" * (n % 13)}, "z\r\n{n},y' if n % 3 else "a, b") for n in range(5000)]
    content = "".join(f'{n},"' + s.replace('"', escape + '"') + '"\r\n' for n, s in rows)
    assert load(MIXED, content) == rows


def test_a_single_column_keeps_its_end_marker_nulls_and_semicolons(load):
    rows = load("CREATE TABLE t (s text)", "s\na;b\n\\.\n\n#c\n")
    assert rows == [("a;b",), ("\\.",), (None,), ("#c",)]


def test_an_empty_row_is_dropped_only_where_it_cannot_be_one(load):
    assert load(MIXED, "1,a\n,\n") == [(1, "a"), (None, None)]
    assert load("CREATE TABLE t (n int PRIMARY KEY, s text)", "1,a\n,\n") == [(1, "a")]


@pytest.mark.parametrize("content", ["3\n", "3,6\n", "n\n3\n", "twice,n\n6,3\n"])
def test_a_generated_column_may_be_in_the_file_or_not(load, content):
    schema = "CREATE TABLE t (n int, twice int GENERATED ALWAYS AS (n * 2) STORED)"
    assert load(schema, content) == [(3, 6)]


@pytest.mark.parametrize(
    ("schema", "content", "options", "rows"),
    [
        (DATED, "n;day\n1;04.03.2001\n", {"date_order": "DMY"}, [(1, MARCH_4)]),
        (f"SET DateStyle = 'ISO, DMY'; {DATED}", "1,4/3/2001\n", {}, [(1, MARCH_4)]),
        (DATED, "1,3/4/2001\n2,3/24/2001\n", {}, [(1, MARCH_4), (2, MARCH_4.replace(day=24))]),
        (MIXED, "\\N,\\N\n1,\n", {"null_text": "\\N"}, [(None, None), (1, "")]),
        (MIXED, '\\N,"\\""\n', {"null_text": "\\N"}, [(None, '"')]),
        (MIXED, "n\ts\r\n1\té\r\n".encode("utf-16"), {"encoding": "utf-16"}, [(1, "é")]),
        (f"SET client_encoding = 'LATIN1'; {MIXED}", b"1,\xe9\n", {}, [(1, "é")]),
        (MIXED, '1\t"A" b\n', {"quote": "", "delimiter": "tab"}, [(1, '"A" b')]),
        (MIXED, '1,"a\\\\b"\n', {"escape": "\\"}, [(1, "a\\b")]),
        (PLACES, "KR|Korea, South\n", {"delimiter": "|"}, [("KR", "Korea, South")]),
        (PLACES, 'KR|"Korea, South"\n', {}, [("KR", "Korea, South")]),
        (PLACES, '"a|b",c\n', {}, [("a|b", "c")]),
        (PLACES, "a|b, c\nd|e\n", {}, [("a", "b, c"), ("d", "e")]),
        (SINGLE, "a;;\nx;;\ny, z;;\n", {}, [("x",), ("y, z",)]),
        (SINGLE, '"A"|\n"x"|\n', {}, [("x",)]),
        (SINGLE, "name;;\nx;;\n", {"header": True}, [("x",)]),
        (SINGLE, "a;b\n", {"header": False}, [("a;b",)]),
        (MEASURED, "1;a, b, c;1e-05\n2;x;3\n", {}, [(1, "a, b, c", 1e-5), (2, "x", 3)]),
        (MEASURED, "1|a, b, c, d|\\N\n", {"null_text": "\\N"}, [(1, "a, b, c, d", None)]),
        (MEASURED, "1\t[1, 2, 3, 4]\t-Infinity\n", {}, [(1, "[1, 2, 3, 4]", float("-inf"))]),
        (MEASURED, "n;s;m (a, b, c, d)\n1;x;.5\n", {"header": True}, [(1, "x", 0.5)]),
        (PLACES, "x,'a;b'\n", {"quote": "'"}, [("x", "a;b")]),
        (MIXED, '1,"12\\""\n2,a 7"\n', {"escape": "\\"}, [(1, '12"'), (2, 'a 7"')]),
        (MIXED, '1,"[""\\"",\n""]"\n', {}, [(1, '["\\",\n"]')]),
        (MIXED, "1,a|b\n", {}, [(1, "a|b")]),
        (MIXED, "1,NULL\n", {"null_text": ""}, [(1, "NULL")]),
        (MIXED, "1,NULL\n2,auto\n", {"null_text": "NULL"}, [(1, None), (2, "auto")]),
        (MIXED, "1,auto\n2,\n", {}, [(1, "auto"), (2, None)]),
        (MIXED, '1,"NULL"\n', {}, [(1, "NULL")]),
        (MIXED, "1,NULL\n,a\n", {}, [(1, "NULL"), (None, "a")]),
        (MIXED.replace("text", "text NOT NULL"), "1,NULL\n", {}, [(1, "NULL")]),
        (MIXED, "1\tC:\\temp\n", {"escape": '"'}, [(1, "C:\\temp")]),
        (MIXED, '1\t"C:\\temp"\n', {}, [(1, "C:\\temp")]),
        (DAYS, "1,{04.03.2001}\n", {"date_order": "dmy"}, [(1, [MARCH_4])]),
        (DAYS, '1,"{2001-03-04,2001-03-04}"\n', {}, [(1, [MARCH_4] * 2)]),
        (MIXED, b"n;s\r\n1;\x80\r\n", {"encoding": "cp1252"}, [(1, "€")]),
        (MIXED, "\ufeffn;s\r\n1;€\r\n", {"encoding": "cp1252"}, [(1, "€")]),
        (PRICED, "s;price\na,b.;1,5\n", {"decimal": ","}, [("a,b.", Decimal("1.5"))]),
        (PLACES.replace("text", "text NOT NULL"), ",\n", {"null_text": "NA"}, [("", "")]),
        (MIXED, "1,'a, ''b'' \"c\"'\n", {"quote": "'"}, [(1, "a, 'b' \"c\"")]),
        (MIXED, "number,words\n1,a\n", {"header": True}, [(1, "a")]),
        (PLACES, "town_name,b\n", {"header": False}, [("town_name", "b")]),
    ],
    ids=itertools.count(),
)
def test_what_a_file_cannot_show_is_stated(load, schema, content, options, rows):
    assert load(schema, content, **options) == rows


@pytest.mark.parametrize(
    ("schema", "files", "message"),
    [
        (PLACES, "town_name,zip\nBrno,BRN\n", "line 1: its table has no column 'zip'"),
        (SINGLE, "a;note\nx;y\n", "line 1: its table has no column 'note'"),
        (PLACES, "Name,Code\nBrno,BRN\n", "line 1: its table has no column 'Name'"),
        (PLACES, "Towns\ntown_code,town_name\nBRN,Brno\n", "line 1: it has fewer than 2 fields"),
        (PLACES, "Report,\ntown_name,town_code\nBrno,BRN\n", "'town_name,town_code' stands among"),
        (PLACES, "\ufefftown_code,town_name\nBRN,Brno\n" * 2, "stands among its rows"),
        (DATED, "n;day\n1;04.03.2001\n", "'04.03.2001' is ambiguous: set task.csv.date_order"),
        (DATED, "1,04/03/2001T10:00\n", "'04/03/2001' is ambiguous"),
        (DAYS, '1,"{2001-01-01,04.03.2001}"\n', "'04.03.2001' is ambiguous"),
        (DATED.replace("date", "tsrange"), '1,"[04/03/2001,)"\n', "is ambiguous"),
        (f"CREATE TYPE p AS (d date); {DATED.replace('date', 'p')}", "1,(4/3/01)", "is ambiguous"),
        (PLACES, "KR|Korea, South\nKP|Korea, North\n", r"ambiguous: .*delimiter to ',' or '\|'"),
        (PLACES, {"t.tbl": "KR|Korea, South|\n"}, "delimiter is ambiguous"),
        (PLACES, "KR|Korea, South\n\\.\n", "delimiter is ambiguous"),
        ("CREATE TABLE t (a text, m float, b text)", "x, 1, y;1e-05;z", "delimiter is ambiguous"),
        (MIXED, "1:a\n", r"fewer than 2 fields split by ',' \(task.csv.delimiter"),
        (MIXED, '1,"12\\""\n2,plain\n3,a 7"\n', "ambiguous: set task.csv.escape"),
        (PRICED, "Brno;1,5\n", "delimiter is ambiguous"),
        (PRICED, "s;price\nBrno;1,5\n", "line 2, column price: .*task.csv.decimal"),
        (MIXED, '1,"a \\"b\\""\n2,c\n3\n', "line 3: it has fewer than 2 fields"),
        (MIXED, "1,a\n2,\\N\n", r"\\N is ambiguous: give --task.csv.null_text='\\N' if"),
        (PLACES, "BRN,NULL\nGNT,\n", "NULL is ambiguous"),
        (MIXED, '1,NULL\n2,"\\N"\n,\n', "NULL is ambiguous"),
        (MIXED, {"t.tsv": "1\ttwo\\tparts\n"}, "COPY's text format"),
        (DATED, "1,24/03/2001\n", "line 1, column day: .*task.csv.date_order"),
        (MIXED, "n;s\n1;a\n2;b;c\n", "line 3: it has more than 2 fields split by ';'"),
        (MIXED, 'n,s\n1,"open\n2,b\n', "line 2: a quote is unclosed"),
        (MIXED, "number,words\n1,a\n", "line 1, column n: .*task.csv.header=true"),
        (MIXED, "1,a\nNULL,b\n", "line 2, column n: .*task.csv.null_text"),
        (MIXED, b"1,a\n2,\xe9\n", "line 2: not utf-8 text: set task.csv.encoding"),
        (MIXED, {"t.csv.gz": gzip.compress(b"1,a\n")[:-5]}, "truncated or damaged gzip"),
        (MIXED, {"t.csv.gz": gzip.compress(b"x" * 2**20) * 2048}, "longer than 50,000,000"),
        (MIXED, {"a/t.csv": "1,a", "b/t.csv": "1,a"}, "are for the same table"),
        (
            "CREATE TABLE t (n int) PARTITION BY LIST (n); CREATE TABLE p PARTITION OF t DEFAULT",
            {"t.csv": "1", "p.csv": "1"},
            "could count twice",
        ),
        (f"{MIXED};\nCOPY t FROM stdin;\n1\ta\n\\.\n", {}, "schema.sql:2: it holds rows"),
        ("SELECT 1" + "+1" * 25_000, {}, "schema.sql:1: it is nested over"),
        (f"{MIXED};\nCREATE INDEX ON t (m)", {}, 'schema.sql:2: column "m" does not exist'),
        ("-- Dumped from database version 99\nCREATE TABLE t (n int99)", {}, "of PostgreSQL 99"),
    ],
    ids=itertools.count(),
)
def test_what_is_ambiguous_or_wrong_is_named(load, schema, files, message):
    with pytest.raises(InputError, match=message):
        load(schema, files)


def test_utf_16_with_no_mark_needs_its_byte_order_stated(load):
    content = "1,é\n".encode("utf-16-le")
    with pytest.raises(InputError, match=r"not utf-16 text: set task\.csv\.encoding.*utf-16-le"):
        load(MIXED, content, encoding="utf-16")
    assert load(MIXED, content, encoding="utf-16-le") == [(1, "é")]


def test_a_point_is_not_taken_for_the_decimal_mark_where_a_comma_is(load):
    with pytest.raises(InputError, match="digits may not be grouped"):
        load(PRICED, "s;price\nBrno;1.234\n", decimal=",")


def test_every_table_is_counted_and_every_assumption_said(load, scratch, capsys):
    schema = (
        f"{PLACES}; CREATE TABLE u (n int); CREATE TABLE v (n int); CREATE TABLE w (n int, s text)"
    )
    load(schema, {"t.csv": "BRN,Brno\n", "u.csv": "", "w.csv": "n\n1\n2\n"})
    assert capsys.readouterr().out.splitlines()[1:] == [
        "  t: 1 row from t.csv; its first line is taken as a row (task.csv.header)",
        "  u: 0 rows from u.csv",
        "  w: 2 rows from w.csv; it has no s",
        "  v: 0 rows, and no file",
    ]
    with closing((cursor := scratch()).connection):
        require_rows(cursor, ["public.t", "public.v"])
        assert capsys.readouterr().out == "The queries read tables that are empty: v.\n"
        with pytest.raises(InputError, match=r"every table that the queries read is empty \(u, v"):
            require_rows(cursor, ["public.u", "public.v"])


def test_what_a_private_copy_does_not_need_is_no_obstacle(load, capsys):
    schema = f"""BEGIN; SET transaction_timeout = 0; SET default_tablespace = fast;
        SET SESSION AUTHORIZATION clerk; CREATE SCHEMA public; CREATE EXTENSION no_such_audit;
        CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT CASE 1 WHEN 1 THEN 2 END; END;
        {MIXED} TABLESPACE fast; CREATE INDEX i ON t (n); ALTER INDEX i RENAME TO j;
        CREATE MATERIALIZED VIEW m AS TABLE t; COMMIT;"""
    assert load(schema, "1,a", "SELECT *, 'j'::regclass::text FROM m") == [(1, "a", "j")]
    assert "left out" in (out := capsys.readouterr().out) and "no_such_audit" in out


@pytest.mark.parametrize(
    "more",
    [
        "ALTER TABLE t ADD CONSTRAINT c CHECK (n > 5) NOT VALID",
        "CREATE DOMAIN d int; ALTER TABLE t ALTER n TYPE d; "
        "ALTER DOMAIN d ADD CHECK (VALUE > 5) NOT VALID",
        "ALTER TABLE t ADD PRIMARY KEY (n) USING INDEX TABLESPACE fast",
        "CREATE MATERIALIZED VIEW m TABLESPACE fast AS TABLE t; ALTER TABLE m RENAME n TO k",
        "CREATE MATERIALIZED VIEW m AS SELECT no_such(n) AS k FROM t; CREATE INDEX ON m (k)",
    ],
    ids=itertools.count(),
)
def test_nor_is_a_new_constraint_a_tablespace_or_the_index_of_a_lost_view(load, more):
    assert load(f"{MIXED}; {more}", "1,a") == [(1, "a")]


def dump(shop, *options):
    """Return what this machine's pg_dump writes, and leave the server without its role."""
    with closing((cursor := shop_cursor(shop, "postgres")).connection):
        cursor.execute("CREATE ROLE clerk")
        cursor.execute("CREATE DATABASE dumped")
        with closing(shop_cursor(shop, "dumped").connection) as source:
            source.cursor().execute(Path(__file__).with_name("dumped.sql").read_text("utf-8"))
            result = find_binaries().run("pg_dump", "--schema-only", *options, "-d", source.dsn)
        cursor.execute("DROP DATABASE dumped")
        cursor.execute("DROP ROLE clerk")
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "options", [[], ["--create", "--clean", "--use-set-session-authorization"]]
)
def test_what_pg_dump_writes_is_loaded(shop, load, options, capsys):
    files = {
        "customer.csv": "id,name,tier,shouted\n1,Ana,gold,ANA\n2,Bo,,BO\n",
        "sales.sale.csv": "1,2019-05-01,1,2.50\n2,2021-05-01,2,4.00\n3,2021-05-02,2,1.00\n",
    }
    query = """SELECT name, (SELECT sum(paid) FROM totals), (SELECT count(*) FROM sales.late),
        (SELECT count(*) FROM pg_index WHERE indisvalid AND indrelid = 'sales.sale'::regclass)
        FROM best"""
    assert load(dump(shop, *options), files, query) == [("Bo", Decimal("7.50"), 2, 3)]
    assert "left out" not in capsys.readouterr().out


def test_a_run_stops_if_its_queries_read_only_empty_tables(cli, tmp_path):
    (tmp_path / "schema.sql").write_text(f"{DATED}; CREATE TABLE u (n int)")
    (tmp_path / "t.csv").write_text("1;04.03.2001")
    (tmp_path / "q.sql").write_text("SELECT * FROM u a, u b, u c WHERE a.n = b.n AND b.n = c.n")
    options = "--task.load=.", "--task.queries=q.sql", "--task.csv.date_order=dmy"
    assert "read is empty (u)" in cli("fit", "--config", "joinorder", *options, expect=2)


def test_the_options_are_part_of_the_key_under_which_data_is_cached(tmp_path):
    (tmp_path / "schema.sql").write_text(DATED)
    (tmp_path / os.fsdecode(b"caf\xe9.txt")).write_text("not a table's")
    keys = [Folder(tmp_path, CsvFormat(date_order=o)).key() for o in ("dmy", "mdy", "dmy")]
    assert keys[0] == keys[2] != keys[1]
