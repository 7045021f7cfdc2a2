import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_rl.errors import InputError
from lit_rl.tasks.cutsel.plugin import Attachment
from lit_rl.tasks.cutsel.reading import (
    format_settings,
    inspect_instance,
    new_model,
    read_instance,
    read_settings,
)
from lit_rl.tasks.cutsel.solving import solve
from tests.cutsel.problems import PURE_LP, generated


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
        ("named.{}", lambda text: text.replace(b"lot_sizing", rb'C:\data\"p"')),
    ],
)
def test_files_as_people_save_them_give_the_same_optimum(kind, name, save, texts, tmp_path):
    path = tmp_path / name.format(kind.upper() if name.endswith("GZ") else kind)
    path.write_bytes(save(texts[0][kind]))
    inspect_instance(path)
    read_instance(model := new_model({}), path)
    row, _ = solve(model, lambda model: Attachment(model, None))
    assert row["objective"] == pytest.approx(texts[1])


@given(st.sampled_from(["mps", "lp", "cip"]), st.floats(0, 0.99), st.booleans())
def test_a_file_cut_anywhere_is_refused(texts, tmp_path_factory, kind, share, zipped):
    content = gzip.compress(texts[0][kind]) if zipped else texts[0][kind]
    path = tmp_path_factory.mktemp("cut") / f"short.{kind}{'.gz' * zipped}"
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=r"short\..*truncated"):
        inspect_instance(path)


@pytest.mark.parametrize(
    "content", [PURE_LP.encode("utf-16"), PURE_LP.replace("\n", "\r").encode()]
)
def test_text_that_scip_cannot_read_is_not_called_truncated(content, tmp_path):
    (path := tmp_path / "a.lp").write_bytes(content)
    with pytest.raises(InputError, match="save it as UTF-8"):
        inspect_instance(path)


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
            "visual/vbcfilename": st.sampled_from(["a b#c", "tree.vbc"]),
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
    ],
)
def test_a_wrong_setting_is_named(line, cause, tmp_path):
    (path := tmp_path / "my.set").write_text(line)
    with pytest.raises(InputError, match=f"my.set.*{cause}"):
        read_settings(path)
