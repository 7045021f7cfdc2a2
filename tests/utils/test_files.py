from concurrent.futures import ThreadPoolExecutor

import pytest

from lit_rl.utils.files import cache_folder, claim_version, replacing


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
