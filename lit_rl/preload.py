"""What the fork server runs, and nothing else imports: see `lit_rl.forking`."""

import atexit
import os

from lit_rl.imports import import_for_good

os.environ["OMP_NUM_THREADS"] = "1"
for name in ("lit_rl.collector", "lit_rl.checkpoint"):
    import_for_good(name)
atexit.register(os._exit, 0)  # it has nothing to save, and unloading torch takes a second
