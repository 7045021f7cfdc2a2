"""Where `fit` departs from Lightning's handling of several ranks."""

import os
import signal
import threading
import time
from subprocess import Popen
from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.strategies.launchers import subprocess_script

from lit_rl.errors import require
from lit_rl.parallel import ranks
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_NOTICE_S = 3.0  # in which rank 0's next word with the others would fail by itself
_SAVING_S = 300.0


def adjust(trainer: Trainer) -> None:
    """Call this before `fit`."""
    strategy = trainer.strategy
    if isinstance(slurm := trainer._accelerator_connector.cluster_environment, SLURMEnvironment):
        slurm.auto_requeue = False  # every later run would load the checkpoint that it leaves
    if trainer.world_size > 1:
        is_ddp = type(strategy) is DDPStrategy and strategy._start_method == "popen"
        require(is_ddp, "trainer.strategy must be auto or ddp")
        vars(strategy)["_timeout"] = ranks.PATIENCE
        # Lightning's own would kill rank 0 in silence, and even in the middle of a save.
        vars(subprocess_script)["_launch_process_observer"] = _observe


def _observe(others: list[Popen[Any]]) -> None:
    def watch() -> None:
        while not (codes := [code for one in others if (code := one.poll())]):
            time.sleep(0.5)
        time.sleep(_NOTICE_S)
        if codes[0] not in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            log.warning(f"Another rank ended with status {codes[0]}.")
        os.kill(os.getpid(), signal.SIGTERM)  # which changes nothing if it is stopping already
        time.sleep(_SAVING_S)
        os._exit(1)  # it waits in native code, where no handler runs

    threading.Thread(target=watch, daemon=True).start()
