"""What the fork server loads before its first fork: see `lit_rl.parallel.fork_server`.

`multiprocessing` can only tell its server to import a module. In any other process, importing
this one does nothing.
"""

import atexit
import multiprocessing
import os
import sys

from lit_rl.parallel.fork_server import _environment
from lit_rl.utils.imports import import_for_good

_SERVER_COMMAND = "from multiprocessing.forkserver import main"

if _SERVER_COMMAND in " ".join(sys.orig_argv) and multiprocessing.parent_process() is None:
    os.environ["OMP_NUM_THREADS"] = "1"
    # TorchRL counts the visible GPUs as it is imported. Where NVML cannot tell, as on MIG, torch
    # asks the CUDA driver, and no fork of a process that has done so can use a GPU.
    with _environment(CUDA_VISIBLE_DEVICES=""):
        for name in ("lit_rl.collectors.workers", "lit_rl.checkpoint"):
            import_for_good(name)
    atexit.register(os._exit, 0)  # it has nothing to save, and unloading torch takes a second
