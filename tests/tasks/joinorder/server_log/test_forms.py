"""A log as hosts, collectors and editors leave it: the same statements, or the cause."""

import bz2
import io
import json
import lzma
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.options import Options
from lit_rl.tasks.joinorder.server_log.databases import DatabaseFilter
from lit_rl.tasks.joinorder.server_log.files import MOST_CHARACTERS, log_files
from lit_rl.tasks.joinorder.server_log.reading import read_logs
from lit_rl.tasks.joinorder.training.sources import Source

TIME = "2025-03-03 10:00:00.000 UTC"
JOINS = [f"SELECT 1 FROM item a, item b\nWHERE a.id = b.id\nAND a.price > {n}" for n in range(4)]
LOOKUPS = [f"SELECT kind FROM item WHERE id = {n}" for n in range(9)]
STATEMENTS = [*JOINS, *LOOKUPS]


def record(sql, prefix=f"{TIME} [7] "):
    return f"{prefix}LOG:  duration: 61.250 ms  statement: {sql}".replace("\n", "\n\t") + "\n"


RECORDS = list(map(record, STATEMENTS))
CLEAN = "".join(RECORDS)


def each_line(prefix, text=CLEAN):
    return "".join(prefix.format(n) + line for n, line in enumerate(text.splitlines(True)))


def syslog(tab):
    return "".join(
        f"Mar  3 10:00:00 db1 postgres[7]: [{n}-{chunk}] {line}".replace("\t", tab)
        for n, text in enumerate(RECORDS)
        for chunk, line in enumerate(text.splitlines(True), 1)
    )


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("server.log", CLEAN)
    return content.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("forms") / "given"

    def call(content, database=None):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        summary = read_logs(log_files(path), database)
        found = [one.sql for some in summary.templates.values() for one in some.samples.values()]
        return sorted(found), " ".join(summary.report()[1:])

    return call


PREFIXES = ["", "2025-03-03 10:00:00 UTC:10.0.0.1(5):app@shop:[7]:", f"{TIME}-65e4.1c-"]
PREFIXES += [f"{TIME} [7]: [3-1] db=shop,user=app ", "    app|shop| ", f"{TIME},,,7 "]
PREFIXES += [f' sql_error_code = 00000 time_ms = "{TIME}" pid="7" database="shop" ']


@pytest.mark.parametrize(
    "content",
    [
        *("".join(record(sql, prefix) for sql in STATEMENTS) for prefix in PREFIXES),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "\n".join(RECORDS),
        *(
            CLEAN.replace(words, words.replace(" ", "\xa0", 1), 1)
            for words in ("LOG:  ", "duration: ", " ms", "ms  ", "statement: ", "] ")
        ),
    ],
    ids=lambda content: "",
)
def test_any_prefix_and_any_way_of_saving_give_the_same_statements(read, content):
    assert read(content) == (sorted(STATEMENTS), "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (syslog("#011"), "line 2: syslog"),
        (syslog(""), "line 2: syslog"),
        (CLEAN.replace("\n\t", "#012#011"), "line 1: syslog"),
        (each_line("Mar 03 10:00:00 db1 postgres[7]: ").replace("\t", " " * 8), "journald"),
        (each_line("db-1  | "), "Docker"),
        (each_line("2025-03-03T10:00:00.{}Z stderr F "), "Kubernetes"),
        (json.dumps([{"textPayload": one} for one in RECORDS], indent=2), "Cloud SQL"),
        ("\n".join(json.dumps({"record": {"message": one}}) for one in RECORDS), "not jsonlog"),
        ("time,message\n" + "".join(f'1,"{one}"\n' for one in RECORDS), "another layout"),
        (CLEAN.replace("  ", " "), "another layout"),
        (CLEAN.replace("duration", "Dauer").replace("statement", "Anweisung"), "another language"),
        (
            CLEAN.replace("LOG:  duration", "日志:  期间").replace("statement", "语句"),
            "English",
        ),
        (CLEAN.replace("statement: ", "plan:\n\tQuery Text: "), "auto_explain"),
        (f"{TIME} LOG:  AUDIT: SESSION,1,1,READ,SELECT,,,SELECT 1,<none>\n", "pgAudit"),
        (CLEAN + "something else\n" * 20, "most of .* is not understood, first at line 22"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (bz2.compress(CLEAN.encode()), "bzip2"),
        (lzma.compress(CLEAN.encode()), "xz"),
        (zipped(), "zip"),
    ],
    ids=lambda value: "",
)
def test_another_form_is_named_with_those_that_are_read(read, content, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(content)
    assert "stderr, csvlog or jsonlog" in str(error.value)


@pytest.mark.parametrize("joint", ["\n{}[1-2] #011", "\n{}\t", "#012#011"])
def test_a_collectors_log_is_read_if_only_other_messages_span_lines(read, joint):
    head = "Mar  3 10:00:00 db1 postgres[7]: "
    vacuum = f"{head}LOG:  automatic vacuum of table{joint.format(head)}pages: 0 removed\n"
    text = "".join(record(sql, head) for sql in LOOKUPS)
    assert read(text + vacuum + text) == (sorted(LOOKUPS), "")


def test_a_statements_line_is_not_taken_for_another_processs_message(read):
    with pytest.raises(InputError, match="line 3: syslog"):
        read(
            "postgres[7]: [1-1] LOG:  statement: SELECT * FROM item\n"
            "postgres[8]: [1-1] LOG:  checkpoint starting\n"
            "postgres[7]: [1-2] #011WHERE id = 1\n"
        )


@pytest.mark.parametrize("prefix", ["", "host: "])
def test_statements_whose_tabs_became_spaces_are_left_out_and_counted(read, prefix):
    found, notes = read(each_line(prefix).replace("\t", "  "))
    assert found == sorted(LOOKUPS)
    assert "8 lines that start neither" in notes and "4 that may have lost lines" in notes


def test_another_programs_lines_cost_no_statement_that_is_known_to_be_whole(read):
    found, notes = read(CLEAN.replace(RECORDS[1], f"{RECORDS[1]}archived a segment\n"))
    assert found == sorted(STATEMENTS) and "left out 1 lines" in notes


@given(st.integers(0, 400), st.integers(0, 600))
def test_a_file_that_starts_or_ends_anywhere_gives_no_part_of_a_statement(read, start, end):
    text = CLEAN * 2 + "".join(RECORDS[:4])
    assert set(read(text[start : len(text) - end])[0]) == set(STATEMENTS)


@pytest.mark.parametrize("lines", [1, 2])
def test_nor_does_one_that_ends_between_two_lines(read, lines):
    found, notes = read(CLEAN + "".join(RECORDS[0].splitlines(True)[:lines]))
    assert found == sorted(STATEMENTS) and "1 that may have lost lines" in notes


def test_a_record_that_is_cut_off_shows_that_the_one_before_it_is_whole(read):
    assert read(RECORDS[0] + RECORDS[4][:-9])[0] == [JOINS[0]]


def test_the_values_of_a_statement_that_is_too_long_go_to_no_other(read):
    head, detail = "[1] LOG:  execute <unnamed>: SELECT $1", "[1] DETAIL:  parameters: $1 = "
    found, _ = read(f"{head}\n{detail}'1'\n{head}{' ' * MOST_CHARACTERS}\n{detail}'2'\n")
    assert found == ["SELECT  '1'"]


def test_values_go_to_their_own_backends_statement(read):
    found, _ = read(
        "[1] LOG:  duration: 1.0 ms  execute <unnamed>: SELECT $1 AS one\n"
        "[2] LOG:  duration: 1.0 ms  execute <unnamed>: SELECT $1 AS two\n"
        "[3] ERROR:  division by zero\n"
        "[1] DETAIL:  parameters: $1 = '1'\n"
        "[3] DETAIL:  parameters: $1 = '3'\n"
        "[2] DETAIL:  parameters: $1 = '2'\n"
    )
    assert found == ["SELECT  '1' AS one", "SELECT  '2' AS two"]


def as_json(database, sql):
    entry = {"timestamp": TIME, "dbname": database, "error_severity": "LOG"}
    return json.dumps(entry | {"message": f"statement: {sql}"}) + "\n"


def as_csv(database, sql):
    fields = [TIME, '"shop"', f'"{database}"', *[""] * 8, "LOG", "", f'"statement: {sql}"']
    return ",".join(fields + [""] * 9) + "\n"


def with_prefix(prefix):
    return lambda database, sql: record(sql, f"{TIME} {prefix.format(database)} ")


@pytest.mark.parametrize(
    "write",
    [
        as_json,
        as_csv,
        *map(with_prefix, ["shop@{}", "user=shop,db={},app=shop", "[7] [{}]", "[7] shop {} x"]),
    ],
)
def test_only_one_databases_statements_are_taken_if_the_log_names_it(read, write):
    text = write("shop-test", LOOKUPS[0]) + write("shop", LOOKUPS[1]) + write("hr", LOOKUPS[2])
    found, notes = read(text, DatabaseFilter("shop", "%m [%p] %q%u %d %a "))
    assert found == [LOOKUPS[1]] and "2 of other databases than shop" in notes
    assert read(text, DatabaseFilter("copy_of_shop")) == (LOOKUPS[:3], "")


def test_a_user_or_application_is_not_taken_for_the_database_of_its_name(read):
    text = with_prefix("{}")("shop", LOOKUPS[0]) + with_prefix("{}")("reports", LOOKUPS[1])
    assert read(text, DatabaseFilter("shop", "%m %u ")) == (LOOKUPS[:2], "")


def workload_of(application, path, records):
    path.write_text("".join(records))
    options = Options(dsn=application.access.dsn, queries=str(path))
    return Source(options).workload(application.session, None)


CROSS = "SELECT 1 FROM item a, item b"


@pytest.mark.parametrize(
    ("sql", "write", "after"),
    [
        (CROSS, record, RECORDS[3:6]),
        (CROSS, lambda sql: record(f"{sql};"), []),
        (f"{CROSS} ORDER BY 1", record, []),
        (CROSS, lambda sql: as_csv("", sql), []),
    ],
)
def test_a_comma_join_with_no_where_is_used_if_it_is_known_to_be_whole(
    application, tmp_path, sql, write, after
):
    workload = workload_of(application, tmp_path / "log", [write(sql), *after])
    assert sql in [entry.sql for entry in workload.entries]


def test_what_cannot_be_run_here_takes_none_of_the_places(application, tmp_path):
    others = [record(f"SELECT 1 FROM elsewhere{n}").replace("61.", "99.") for n in range(101)]
    first_lines = record(JOINS[0].partition("\n")[0])  # as grep leaves it
    workload = workload_of(application, tmp_path / "log", [*others, first_lines, *RECORDS[4:7]])
    assert sorted(entry.sql for entry in workload.entries) == sorted(STATEMENTS[4:7])
    assert sum("with no condition" in why for why in workload.skipped.values()) == 1


def test_a_log_under_the_name_of_sql_is_told_the_forms(tmp_path):
    (path := tmp_path / "slow.sql").write_text(CLEAN)
    with pytest.raises(InputError, match="neither SQL nor a log"):
        Source(Options(queries=str(path)))
