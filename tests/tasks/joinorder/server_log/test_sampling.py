"""Reading the logs that a real server wrote."""

import gzip
import shutil
import tracemalloc
from contextlib import closing

import psycopg2
import pytest

from lit_rl.errors import InputError
from lit_rl.tasks.joinorder.server_log import sampling
from lit_rl.tasks.joinorder.server_log.files import log_files
from lit_rl.tasks.joinorder.server_log.reading import read_logs
from lit_rl.tasks.joinorder.server_log.sampling import CONTROL, READS, WRITES
from lit_rl.tasks.joinorder.training.templates import from_log
from tests.tasks.joinorder.application import LOOKUP, log_of, logged

psycopg = pytest.importorskip("psycopg", reason="psycopg 3 is not installed")
ECHO = "SELECT %s::text\n\tFROM item WHERE id = %s"
AWKWARD = ["it's", "a \"quote\", $2 = 'x'", "two\nlines", "LOG:  statement: x", "é\\", None]
SUFFIXES = [".log", ".csv", ".json"]


@pytest.fixture(scope="module")
def written(application):
    with logged(application, "mixed", prefix="%t %u@%d %a: ") as dsn:
        with psycopg.connect(dsn, prepare_threshold=2) as app:
            for value in AWKWARD:
                app.execute(ECHO, [value, 1])
            app.execute("INSERT INTO note VALUES (%s, 'x')", [1])
        with closing(psycopg2.connect(dsn)) as app:
            app.autocommit = True
            for number in range(30):
                app.cursor().execute(LOOKUP, [number])
    return lambda suffix: log_of(application, "mixed", suffix)


def read(source):
    return read_logs(log_files(source))


def calls(summary):
    return sorted(template.calls for template in summary.templates.values())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_format_gives_statements_that_return_what_the_clients_got(
    written, application, suffix
):
    summary = read(written(suffix))
    assert [summary.counts[kind] for kind in (READS, WRITES, CONTROL)] == [36, 1, 2]
    echo, lookup = sorted(summary.templates.values(), key=lambda template: template.calls)
    assert (echo.calls, lookup.calls, len(lookup.samples)) == (6, 30, sampling.SAMPLE_SIZE)
    assert echo.total_ms > 0 and not summary.left_out
    values = set()
    with application.session.transaction() as cursor:
        for sample in echo.samples.values():
            cursor.execute(sample.sql)
            values.add(cursor.fetchone()[0])
    assert values == set(AWKWARD)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_log_that_is_rotated_gzipped_and_cut_off_is_read(written, tmp_path, suffix, logs):
    whole = written(suffix).read_bytes()
    middle = whole.index(b"\n", whole.index(b"WHERE id = 10")) + 1
    (tmp_path / "server.log.1.gz").write_bytes(gzip.compress(whole[:middle]))
    (tmp_path / "server.log").write_bytes(whole[middle : whole.index(b"WHERE id = 29") + 12])
    (tmp_path / "server.log.2.zst").write_bytes(b"\x28\xb5\x2f\xfd")
    summary = read(tmp_path)
    assert calls(summary) == [6, 29] and list(summary.left_out.values()) == [1]
    assert "server.log.2.zst is left out: it is compressed by zstd" in "".join(logs())


def test_a_record_that_went_to_several_destinations_counts_once(written, tmp_path):
    for suffix in SUFFIXES:
        shutil.copy(written(suffix), tmp_path)
    assert calls(read(tmp_path)) == [6, 30]


def test_a_call_whose_planning_alone_passed_the_threshold_is_sampled(
    written, application, tmp_path
):
    lines = written(".json").read_text().splitlines(keepends=True)
    (log := tmp_path / "log").write_text("".join(one for one in lines if " execute " not in one))
    workload, _ = from_log(read(log), application.session, None, None)
    assert len([entry for entry in workload.entries if "::text" in entry.sql]) == len(AWKWARD)


def test_a_value_that_the_server_truncated_is_left_out_and_counted(application):
    logging = logged(application, "short", log_parameter_max_length=8)
    with logging as dsn, psycopg.connect(dsn) as app:
        for value in ("short", "much too long for the log"):
            app.execute(ECHO, [value, 1])
    summary = read(log_of(application, "short", ".log"))
    (template,) = summary.templates.values()
    assert ["'short'" in sample.sql for sample in template.samples.values()] == [True]
    assert "left out 1 with a value that the server truncated" in summary.report()[1]


def test_memory_does_not_grow_with_the_log(written, tmp_path):
    line = next(one for one in written(".log").read_text().splitlines() if "id = 29" in one)
    with (log := tmp_path / "log").open("w") as file:
        file.writelines(f"{line}{n} AND kind <> '{'x' * 5000}'\n" for n in range(800))
    files = log_files(log)
    read(written(".log"))  # which compiles the patterns
    tracemalloc.start()
    try:
        summary, (_, peak) = read_logs(files), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert calls(summary) == [800] and peak < log.stat().st_size / 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('queryid,query,calls\n1,"SELECT $1",5\n', "export of pg_stat_statements.*server's log"),
        (" query     | calls\n-----------+---\n SELECT $1 | 5\n", "export of pg_stat_statements"),
        ("2024-01-01 [1] LOG:  checkpoint starting\n", "no statement.*log_min_duration"),
    ],
)
def test_a_file_with_no_values_says_what_to_use(tmp_path, text, message):
    (path := tmp_path / "given").write_text(text)
    with pytest.raises(InputError, match=message):
        read(path)
