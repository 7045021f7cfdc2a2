import subprocess
import sys

import pytest

from tests.processes import PATIENCE_S, output_of

FORK = """
import multiprocessing, os, sys
from lit_rl.parallel import fork_server

def work():
    assert "torchrl" in sys.modules, "the server did not preload"
    import torch
    from tests.scale.no_nvml import visible_at_counts
    print(visible_at_counts, os.environ["CUDA_VISIBLE_DEVICES"])
    print(torch.ones(3, device=sys.argv[1]).sum().item())

if __name__ == "__main__":
    fork_server.PRELOADED.insert(0, "tests.scale.no_nvml")
    fork_server.start_server()
    (child := multiprocessing.Process(target=work)).start()
    child.join()
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_without_nvml_the_fork_server_leaves_the_cuda_driver_to_its_forks(device, tmp_path):
    (tmp_path / "fork.py").write_text(FORK)
    out = output_of([sys.executable, "fork.py", device], tmp_path, CUDA_VISIBLE_DEVICES="0")
    assert out.splitlines() == ["{''} 0", "3.0"]


def test_elsewhere_importing_the_preload_changes_nothing():
    program = (
        "import os, sys; os.environ['OMP_NUM_THREADS'] = '5'; import lit_rl.parallel.preload; "
        "print(os.environ['OMP_NUM_THREADS'], 'torch' in sys.modules, flush=True); sys.exit(3)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert (done.returncode, done.stdout) == (3, "5 False\n")
