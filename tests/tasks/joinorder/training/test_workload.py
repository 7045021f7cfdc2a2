import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pglast import parse_sql
from pglast.parser import ParseError, scan

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.films.queries import generate
from lit_rl.tasks.joinorder.sql.limits import depth, parsable
from lit_rl.tasks.joinorder.sql.text import split_statements, tokens
from lit_rl.tasks.joinorder.training.workload import Workload, read_statements
from tests.processes import output_of

GOOD = "SELECT 1 FROM a, b, c WHERE a.k = b.k AND b.j = c.j"
PIECES = [
    "select 'a;b'",
    'SELECT "é;"',
    "select $q$;$q$",
    "selec t (",
    "select 1x",
    'select ""',
    "SELECT 1 /* ; */ + 2",
]
GAPS = [";", ";\r\n", " ;; -- no; it's\n", ";/* ; */", ";\n\\timing on;\n"]
GAPS += [";\n\\echo Don't /* panic\n", " \\gx\n", "\\; "]
SCRAPS = [*"';\"\n\r eEé$-/*1a(", "''", "--", "/*", "*/", "$$", "$é$", "$è$", "E'", "\\'", "U&"]


@given(st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(GAPS))), st.booleans())
def test_statements_are_split_where_postgresql_would_split_them(parts, ends_bare):
    if ends_bare:
        parts = [*parts, ("select 2", "")]
    text = "".join(piece + gap for piece, gap in parts)
    found = split_statements(text)
    assert [sql for _, sql in found] == [piece for piece, _ in parts]
    assert all(sql in text.split("\n")[line - 1] for line, sql in found)


@settings(max_examples=300)
@example("$é$a$$é$;$è$ $é$; $è$")
@given(st.lists(st.sampled_from(SCRAPS), max_size=30).map("".join))
def test_any_text_is_split_at_the_semicolons_that_postgresqls_scanner_finds(text):
    found = [sql for _, sql in split_statements(text)]
    try:
        scanned = [token for token in scan(text) if "COMMENT" not in token.name]
    except ParseError:
        return
    assert tokens(text) == scanned
    groups = [[]]
    for token in scanned:
        if token.name == "ASCII_92" or text[token.start] in "Uu":
            return  # a command of psql's; pglast misplaces the end of a U&"name"
        if token.name == "ASCII_59":
            groups.append([])
        else:
            groups[-1].append(token)
    assert found == [text[group[0].start : group[-1].end + 1] for group in groups if group]


def test_a_command_of_psqls_within_a_statement_does_not_end_it():
    found = split_statements("\\echo Don't\nSELECT 1 FROM a\n\\echo it's\nWHERE k = 1;SELECT 2")
    assert found == [(2, "SELECT 1 FROM a\nWHERE k = 1"), (4, "SELECT 2")]


def test_an_open_quote_spoils_only_what_follows_it():
    found = split_statements("select 'é';\nselect 'oops;\nselect 3")
    assert found == [(1, "select 'é'"), (2, "select 'oops;\nselect 3")]


def test_files_as_people_save_them_merge_into_one_weighted_query(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.sql").write_bytes(b"\xef\xbb\xbf-- mine\r\n" + GOOD.encode() + b";\r\n")
    (tmp_path / "b.SQL").write_text(f"{GOOD.lower()} /* again */;\n{GOOD} AND v = 1")
    (tmp_path / "deep/c.sql").write_text(GOOD.replace(" ", "\n\t"), encoding="utf-16")
    (tmp_path / "d.sql").write_bytes(b"select '\xe9'")
    (tmp_path / "notes.txt").write_text("DROP TABLE a")
    workload = Workload.of(read_statements(tmp_path))
    assert [(entry.name, entry.weight) for entry in workload.entries] == [
        ("a.sql", 3),
        ("b.SQL:2", 1),
    ]
    assert workload.skipped == {"d.sql": "not UTF-8 text"}


BAD = {
    "DELETE FROM a": "writes",
    "WITH gone AS (DELETE FROM a RETURNING *) SELECT * FROM gone": "writes",
    "SELECT * INTO d FROM a": "writes",
    "SELECT * FROM a FOR UPDATE": "locks rows",
    "EXPLAIN ANALYZE SELECT 1": "not a SELECT",
    "DROP TABLE a": "not a SELECT",
    "SELECT nextval('counter')": "calls nextval",
    "SELECT * FROM counting": "calls nextval",
    "SELECT bump(k) FROM a": "volatile function bump",
    "SELEC 1": "does not parse",
    "SELECT\xa01": "no-break space",
    "SELECT * FROM a WHERE k = $1": "lacks its parameters' values",
    "SELECT * FROM a WHERE k=%s": "lacks its parameters' values",
    "SELECT * FROM a WHERE k = %(k)s": "lacks its parameters' values",
    "SELECT * FROM a, b, nowhere": 'relation "nowhere" does not exist',
    "SELECT nothing FROM a, b, c": 'column "nothing" does not exist',
}


def test_unusable_statements_are_listed_with_their_file_and_cause(shop, tmp_path):
    fine = [GOOD, "SELECT k%v FROM a WHERE s LIKE '%s'"]
    (tmp_path / "log.sql").write_text(";\n".join([*BAD, *fine]))
    workload = Workload.of(read_statements(tmp_path))
    workload.vet(shop.session)
    assert [entry.sql for entry in workload.entries] == fine
    report = workload.report()
    assert report[0].startswith("1 of 2 distinct queries can be reordered")
    assert "three relations" in report[1]
    for line, cause in enumerate(BAD.values(), 1):
        assert any(f"skipped log.sql:{line}: " in one and cause in one for one in report), cause


def test_a_split_by_template_keeps_each_template_together():
    workload = Workload.of(generate(0))
    for entry in workload.entries:
        entry.query = "any"
    by_template, by_query = workload.split("template", 0), workload.split("query", 0)
    names = {split: {entry.name[:2] for entry in by_template[split]} for split in by_template}
    assert sum(map(len, names.values())) == len(set.union(*names.values())) == 55
    assert sorted(e.name for some in by_query.values() for e in some) == [
        e.name for e in workload.entries
    ]
    assert len(by_query["test"]) == len(by_query["validation"]) == round(len(workload.entries) / 5)
    assert by_query != workload.split("query", 1)
    workload.entries = workload.entries[:8]
    with pytest.raises(InputError, match="each need a template"):
        workload.split("template", 0)


def test_a_query_past_the_limit_of_size_is_skipped():
    workload = Workload.of([("long", f"SELECT '{'x' * 1_000_000}'"), ("short", "SELECT 1")])
    assert workload.skipped == {"long": "is longer than 1,000,000 characters"}


CAPPED = """
import resource
from pathlib import Path
from lit_rl.tasks.joinorder.training.workload import Workload, read_statements
import psutil
cap = psutil.Process().memory_info().vms + 10**9
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))  # square time would take hours
workload = Workload.of(read_statements(Path()))
print({entry.name: entry.weight for entry in workload.entries}, workload.skipped, sep="\\n")
"""
CHAINS = ["+1", " UNION ALL SELECT 1, 2", "::int", " BETWEEN 1 AND 2 IS TRUE", "+t.end+t.and"]
CHAINS += ["+CASE WHEN a THEN 1 ELSE 2 END", "+f(1, 2)"]


def test_deep_and_large_files_are_read_or_refused_within_a_cap_on_memory_and_time(tmp_path):
    files = {f"deep{n}.sql": "SELECT 1" + link * 6000 for n, link in enumerate(CHAINS)}
    files["deep_sum.sql"] = "SELECT 1" + "+1" * 25_000
    files["deep_join.sql"] = "SELECT 1 FROM a" + " JOIN b ON x AND y" * 6000
    too_deep = dict.fromkeys(files, "is nested, or chains its operators, over 5,000 deep")
    files["arms.sql"] = "SELECT 1" + " UNION ALL SELECT 1" * 4990
    files["many.sql"] = "SELECT 'é';\n" * 8000
    files["wide.sql"] = "SELECT 1 WHERE s IN (" + "'éééééééééé'," * 20_000 + "'')"
    files["line.sql"] = "SELECT " + "1, " * 2_000_000
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    with (tmp_path / "huge.sql").open("wb") as file:
        file.truncate(2 * 10**9)
    read, skipped = map(eval, output_of([sys.executable, "-c", CAPPED], tmp_path).splitlines())
    assert read == {"arms.sql": 1, "many.sql:1": 8000, "wide.sql": 1}
    assert skipped == too_deep | {
        "line.sql": "is longer than 1,000,000 characters",
        "huge.sql": "is larger than 250 MB: split it into several",
    }


def test_long_lists_are_not_deep():
    conditions = " OR ".join(["a.k = 1 AND v BETWEEN 1 AND 2"] * 99)
    arms = " WHEN k = 1 THEN -1" * 99
    assert depth(tokens(f"SELECT {'a + 1, ' * 99} CASE {arms} END WHERE {conditions}")) < 9


@given(st.text("é😀\\'u0 \n"), st.sampled_from(["", "N", "E", "text", "text ", "'é'\n"]))
def test_a_long_statements_strings_keep_their_values(value, prefix):
    value = value.replace("\\", "\\\\") if prefix == "E" else value
    sql = "SELECT " + " " * 5000 + prefix + "'" + value.replace("'", "''") + "'"
    assert parse_sql(parsable(sql))[0].stmt == parse_sql(sql)[0].stmt
