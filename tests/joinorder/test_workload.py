import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.films.queries import generate
from lit_rl.tasks.joinorder.sql.text import split_statements
from lit_rl.tasks.joinorder.workload import Workload, read_statements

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


@given(st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(GAPS))), st.booleans())
def test_statements_are_split_where_postgresql_would_split_them(parts, ends_bare):
    text = "".join(piece + gap for piece, gap in parts) + "select 2" * ends_bare
    found = split_statements(text)
    assert [sql for _, sql in found] == [piece for piece, _ in parts] + ["select 2"] * ends_bare
    assert all(sql in text.split("\n")[line - 1] for line, sql in found)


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
