import shutil
import sys

from tests.processes import ROOT, output_of

PROGRAM = """
import sys
sys.path.insert(0, "install")
import cards
print(cards.double(21), cards.double.stats.cache_path is not None)
"""


def test_compiled_code_runs_with_nowhere_to_cache_it_and_is_cached_otherwise(tmp_path):
    (install := tmp_path / "install").mkdir()
    shutil.copy(ROOT / "lit_rl/utils/compiling.py", install)
    (install / "cards.py").write_text(
        "from compiling import compiled\n@compiled\ndef double(n):\n    return 2 * n\n"
    )
    # A file where a folder should be stops root too, which permissions would not.
    (blocked := install / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert output_of([sys.executable, "-c", PROGRAM], tmp_path, **nowhere) == "42 False\n"
    blocked.unlink()
    assert output_of([sys.executable, "-c", PROGRAM], tmp_path, **nowhere) == "42 True\n"


def test_no_module_asks_numba_for_a_cache_itself():
    sources = (ROOT / "lit_rl").rglob("*.py")
    assert [path.name for path in sources if "cache=True" in path.read_text()] == ["compiling.py"]
