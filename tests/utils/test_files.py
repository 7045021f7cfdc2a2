import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from lit_rl.errors import InputError
from lit_rl.utils.files import cache_folder, claim_version, read_text, replacing


def test_parallel_runs_never_claim_the_same_folder(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        folders = list(threads.map(claim_version, [tmp_path] * 200))
    assert {folder.name for folder in folders} == {f"version_{n}" for n in range(200)}


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    (path := tmp_path / "last.ckpt").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as scratch:
        scratch.write_text("ha")
        raise OSError("the disk is full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_cache_stays_where_the_release_kept_it(tmp_path, monkeypatch):
    monkeypatch.delenv("LIT_RL_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache_folder() == tmp_path / ".cache/lit_rl"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    assert cache_folder() == tmp_path / "elsewhere/lit_rl"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_is_the_same_however_it_was_saved(encoding, pack, tmp_path):
    (path := tmp_path / "a").write_bytes(pack("é\r\nb\n".encode(encoding)))
    assert read_text(path) == "é\r\nb\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"caf\xe9\n", "not UTF-8"),
        ("a".encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(b"a")[:-3], "a truncated or damaged gzip"),
    ],
    ids=range(3),
)
def test_a_file_that_is_not_text_is_named(content, cause, tmp_path):
    (path := tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=f"a: {cause}"):
        read_text(path)
