import gzip
import os
import resource
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.instances.reading import (
    check_text,
    format_settings,
    inspect_instance,
    new_model,
    read_instance,
    read_settings,
)
from lit_rl.tasks.cutsel.instances.sources import find
from lit_rl.tasks.cutsel.instances.text import text_blocks
from lit_rl.tasks.cutsel.runtime.attachment import Attachment
from lit_rl.tasks.cutsel.training.solving import solve
from tests.tasks.cutsel.problems import generated

BAKERY = """NAME          bakery
ROWS
 N  OBJ
 L  oven
COLUMNS
    MARK      'MARKER'                 'INTORG'
    bun       oven       4.0e+00
    bun       OBJ        7.0e+00
    MARK      'MARKER'                 'INTEND'
RHS
    RHS       oven       9.0e+00
BOUNDS
 UP BND       bun        5.0e+00
ENDATA
"""


def optimum(path):
    read_instance(model := new_model({}), path, inspect_instance(path)[1])
    row = solve(model, Attachment)
    return row["objective"]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("formats"), generated(scale=0.3)
    for kind in ("mps", "lp", "cip"):
        model.writeProblem(str(folder / f"a.{kind}"), verbose=False)
    model.optimize()
    return {file.suffix[1:]: file.read_bytes() for file in folder.iterdir()}, model.getObjVal()


@pytest.mark.parametrize("kind", ["mps", "lp", "cip"])
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.{}", bytes),
        ("A.{}.GZ", gzip.compress),
        ("café 1.2.{}", lambda text: b"\xef\xbb\xbf" + text),
        ("crlf.{}", lambda text: text.replace(b"\n", b"\r\n")),
        ("cr.{}", lambda text: text.replace(b"\n", b"\r")),
        ("wide.{}", lambda text: text.decode().encode("utf-16")),
        (os.fsdecode(b"caf\xe9.{}"), bytes),
        ("named.{}", lambda text: text.replace(b"lot_sizing", rb'C:\data\"p"')),
    ],
    ids=["plain", "gzip", "bom", "crlf", "cr", "utf16", "latin1_name", "backslashes"],
)
def test_files_as_people_save_them_give_the_same_optimum(kind, name, save, texts, tmp_path):
    path = tmp_path / name.format(kind.upper() if name.endswith("GZ") else kind)
    path.write_bytes(save(texts[0][kind]))
    assert optimum(path) == pytest.approx(texts[1])


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("*SENSE:Maximize\n" + BAKERY, 14),
        ("*SENSE:Minimize\n" + BAKERY, 0),
        ("OBJSENSE\n MAX\n" + BAKERY, 14),
        ("OBJSENSE\n MIN\n" + BAKERY, 0),
        ("OBJSENSE MAX\n" + BAKERY, 14),
        ("*SENSE:Maximize\n" + BAKERY.replace("ROWS", "OBJSENSE\n MIN\nROWS"), 0),
        ("*SENSE:Maximize\n" + BAKERY.replace("bun", "1,2").replace("oven", "3,4 "), 14),
    ],
    ids=range(7),
)
def test_an_mps_file_has_the_sense_that_pulp_gave_it(text, expected, line_end, tmp_path):
    (path := tmp_path / "a.mps").write_text(text, newline=line_end)
    assert optimum(path) == expected


def test_a_sense_taken_from_a_comment_is_noted_and_any_name_can_be_reported(tmp_path, capsys):
    (tmp_path / "a.mps").write_text(BAKERY)
    (tmp_path / os.fsdecode(b"caf\xe9.mps")).write_text("*SENSE:Maximize\n" + BAKERY)
    names = [instance.name for instance in find(str(tmp_path), "task.instances")]
    assert names == ["a.mps", r"caf\xe9.mps"]
    assert r"caf\xe9.mps: maximised" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("4.0e+00", "4,5", 7), ("9.0e+00", "0.9D+01", 11), ("5.0e", "1,5e", 13)],
)
def test_a_number_that_scip_would_cut_short_is_named(old, new, line, tmp_path):
    (path := tmp_path / "a.mps").write_text(BAKERY.replace(old, new))
    with pytest.raises(InputError, match=f"line {line}: SCIP would misread"):
        inspect_instance(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Minimize\n obj: x\nSubject To\n c: x >= 2.5\nGenerals\n x End", 3),
        ("min x st x >= +2.5 end\\ done", 2.5),
        ("min x + end(1)\nst\n end: x + end(1) >= 2.5\ngen x end(1)\nEND\nwritten by me\n", 3),
        ("Minimize\n x\nSubject To\n x + 2 end >= 3\nBounds\n 0 <= end <= 1\nEnd\n", 1),
    ],
)
def test_an_lp_file_ends_where_scip_ends_it(text, expected, tmp_path):
    (path := tmp_path / "a.lp").write_text(text)
    assert optimum(path) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("min x\nst\n x + end(1) >= 2.5\nBounds\n end(1) <= 4\n", "truncated"),
        ("min x\nst\n end: x >= 2.5\n\\ End\n", "truncated"),
        ("min x\nst\n x + end >= 2.5\n", "truncated"),
        ("min\n obj: end\nst\n x + end >= 2.5\nEnd", "line 2: .* variable `end`"),
        ("min x + 2 max\nst\n x + max >= 2.5\nEnd", "line 1: .* variable `max`"),
        ("min x\nst\n x >= 2.5\nBounds\n end <= 4\nGenerals x\nEnd", "line 5: .* variable `end`"),
        ("min x\nst\n x + bin >= 2.5\nGenerals\n bin x\nEnd", "line 5: .* variable `bin`"),
        ("Maximise\n obj: x\nSubject To\n x <= 2\nEnd", "line 1: SCIP would skip this objective"),
        ("Maximize: x\nSubject To\n x <= 2\nEnd", "line 1: SCIP would skip this objective"),
    ],
)
def test_an_lp_file_that_scip_would_read_as_another_problem_is_refused(text, cause, tmp_path):
    (path := tmp_path / "a.lp").write_text(text)
    with pytest.raises(InputError, match=cause):
        inspect_instance(path)


@given(
    st.lists(
        st.sampled_from(["x", "end", "End1", "end(1)", "bin", "gen", "max", "st", "ending", "int"]),
        min_size=1,
        max_size=3,
        unique=True,
    ),
    st.sampled_from([" ", "\n", "\r\n ", " \\ end\n"]),
    st.integers(0, 4),
)
def test_an_lp_file_gives_its_optimum_or_is_refused(tmp_path_factory, names, gap, lost):
    rows = [f"c{number}: 2 {name} >= 3" for number, name in enumerate(names)]
    parts = [
        "Minimize",
        "obj: " + " + ".join(names),
        "Subject To",
        *rows,
        "Generals",
        *names,
        "End",
    ]
    path = tmp_path_factory.mktemp("lp") / "a.lp"
    path.write_text(gap.join(parts[: len(parts) - lost]), newline="")
    if lost or {"end", "bin", "gen", "max", "st", "int"} & set(names):
        with pytest.raises(InputError, match=r"truncated|for a keyword"):
            inspect_instance(path)
    else:
        assert optimum(path) == 2 * len(names)


@given(st.sampled_from(["mps", "lp", "cip"]), st.floats(0, 1), st.binary(max_size=12))
def test_the_text_check_of_a_damaged_file_passes_or_names_it(
    texts, tmp_path_factory, kind, share, noise
):
    at = int(share * len(texts[0][kind]))
    content = texts[0][kind][:at] + noise + texts[0][kind][at + len(noise) :]
    (path := tmp_path_factory.mktemp("damaged") / f"a.{kind}").write_bytes(content)
    try:
        check_text(path, kind)
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert b"".join(text_blocks(path)).split() == content.split()


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_a_line_of_two_gigabytes_is_refused_within_a_cap_on_memory(tmp_path):
    (path := tmp_path / "a.lp.gz").write_bytes(gzip.compress(b"x" * 2**20) * 2048)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    cap = psutil.Process().memory_info().vms + 2**29
    resource.setrlimit(resource.RLIMIT_AS, (cap, limits[1]))
    try:
        with pytest.raises(InputError, match="a line is longer than 100,000,000 characters"):
            inspect_instance(path)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_a_row_of_megabytes_is_read(tmp_path):
    terms = " + ".join(f"a_long_name_of_a_variable_{number}" for number in range(50_000))
    (path := tmp_path / "a.lp").write_text(f"min x\nst\n x + {terms} >= 1\nEnd\n")
    inspect_instance(path)
    read_instance(model := new_model({}), path)
    assert model.getNVars() == 50_001


@given(st.sampled_from(["mps", "lp", "cip"]), st.floats(0, 0.99), st.booleans())
def test_a_file_cut_anywhere_is_refused(texts, tmp_path_factory, kind, share, zipped):
    content = gzip.compress(texts[0][kind]) if zipped else texts[0][kind]
    path = tmp_path_factory.mktemp("cut") / f"short.{kind}{'.gz' * zipped}"
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=r"short\..*truncated"):
        inspect_instance(path)


def test_an_infinite_coefficient_is_refused_with_scips_reason(tmp_path):
    (path := tmp_path / "a.mps").write_text(BAKERY.replace("4.0e+00", "1e999"))
    with pytest.raises(InputError, match=r"a.mps: SCIP cannot read it: .*infinite"):
        inspect_instance(path)


def test_a_file_that_crashes_scips_reader_is_named(tmp_path):
    row = f"[nonlinear] <c>: {'(' * 10**6}1{')' * 10**6} <= 1;"  # too deep for its stack
    (tmp_path / "a.cip").write_text(f"STATISTICS\nOBJECTIVE\nCONSTRAINTS\n{row}\nEND\n")
    with pytest.raises(InputError, match=r"a.cip: (malformed: .* crashed|SCIP cannot read it)"):
        find(str(tmp_path), "task.instances")


@pytest.mark.parametrize("instances", [".", "auction"])
def test_a_script_with_no_main_guard_is_told_so_and_no_instance_is_blamed(tmp_path, instances):
    (tmp_path / "a.mps").write_text(BAKERY)
    (script := tmp_path / "script.py").write_text(
        f"from lit_rl.tasks.cutsel import CutSelection\nCutSelection({instances!r}).prepare()"
    )
    line = [sys.executable, script]
    said = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path).stderr
    assert "__main__" in said.splitlines()[-1] and "malformed" not in said


def test_a_syntax_error_comes_with_scips_reason_and_no_noise(tmp_path, capfd):
    (path := tmp_path / "bad.lp").write_text("Minimize\n obj: x\nSubject To\n c: x >= y z\nEnd\n")
    with pytest.raises(InputError, match=r"bad.lp.*line 4"):
        inspect_instance(path)
    assert capfd.readouterr() == ("", "")


@given(
    st.fixed_dictionaries(
        {
            "limits/gap": st.floats(0, 10),
            "limits/nodes": st.integers(-1, 2**63 - 1),
            "randomization/permutevars": st.booleans(),
            "lp/initalgorithm": st.sampled_from("spd"),
            "visual/vbcfilename": st.sampled_from(["a b#c", "tree.vbc", "-", "t"]),
        }
    )
)
def test_written_settings_read_back_alike_here_and_in_scip(tmp_path_factory, parameters):
    path = tmp_path_factory.mktemp("set") / "a.set"
    path.write_text(format_settings(parameters))
    (model := new_model({})).readParams(str(path))
    assert read_settings(path) == parameters
    assert model.getParams().items() >= parameters.items()


def test_scips_own_full_settings_file_is_read(tmp_path):
    (model := new_model({"limits/gap": 0.5})).writeParams(
        str(tmp_path / "all.set"), onlychanged=False, verbose=False
    )
    assert read_settings(tmp_path / "all.set") == pytest.approx(model.getParams())


def test_scip_reads_every_parameter_as_it_is_written_here(tmp_path, capfd):
    every = new_model({"write/allconss": True}).getParams()  # its name sorts late
    (tmp_path / "all.set").write_text(format_settings(every))
    (model := new_model({})).readParams(str(tmp_path / "all.set"))
    assert model.getParams() == every and not capfd.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "emphasis: feasibility\n",
        "emphasis: numerics\nemphasis : heuristics off # no\nheuristics/rens/freq = 3\n",
        "emphasis: separating fast\nemphasis: default\nlimits/gap = 0.5\n",
    ],
)
def test_an_emphasis_sets_what_it_does_in_scip(text, tmp_path):
    (path := tmp_path / "a.set").write_text(text)
    (model := new_model({})).readParams(str(path))
    model.setParam("misc/catchctrlc", False)
    assert new_model(read_settings(path)).getParams() == model.getParams()
    assert 0 < len(read_settings(path)) < 500


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_are_read(encoding, tmp_path):
    (path := tmp_path / "a.set").write_bytes("limits/gap=1e-2 # é\r\n\r\n".encode(encoding))
    assert read_settings(path) == {"limits/gap": 0.01}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("limits/tiem = 5", "did you mean limits/time"),
        ("limits/time = -5", "not a valid value of limits/time"),
        ("limits/nodes = 1.5", "not a valid value"),
        ("randomization/permutevars = maybe", "not a valid value"),
        ("limits/time 5", "line 1"),
        ("limits/gap = nan", "not a valid value"),
        ("emphasis: feasible", "line 1: SCIP has no emphasis 'feasible'"),
        ("limits/time = 5\nemphasis: feasibility", "line 2: .* only above"),
    ],
)
def test_a_wrong_setting_is_named(line, cause, tmp_path):
    (path := tmp_path / "my.set").write_text(line)
    with pytest.raises(InputError, match=f"my.set.*{cause}"):
        read_settings(path)
