"""What the fork server runs, and nothing else imports: see `lit_rl.forking`."""

import atexit
import gc
import importlib
import os

os.environ["OMP_NUM_THREADS"] = "1"
for name in ("lit_rl.collector", "lit_rl.checkpoint"):
    importlib.import_module(name)
gc.freeze()  # a child's collector would otherwise touch, and so copy, every page
atexit.register(os._exit, 0)  # it has nothing to save, and unloading torch takes a second
