import platform
import subprocess
import sys

import pytest

STEPS = """
import resource, sys
from lit_rl.utils.memory import keep_freed_memory
if sys.argv[1] == "keeps":
    keep_freed_memory()
for step in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    tensors = [b"1" * 8_000_000 for _ in range(4)]
    del tensors
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_a_later_step_reuses_the_pages_of_an_earlier_one():
    keeps, returns = (
        int(subprocess.check_output([sys.executable, "-c", STEPS, way]))
        for way in ("keeps", "returns")
    )
    assert keeps < returns / 10
