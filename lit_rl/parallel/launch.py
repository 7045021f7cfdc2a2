"""Where `fit` departs from Lightning's handling of several ranks."""

import os
import signal
import threading
import time
from collections.abc import Callable
from subprocess import Popen
from typing import Any

from lightning import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher

from lit_rl.errors import InputError
from lit_rl.parallel import ranks
from lit_rl.utils.logs import get_logger

log = get_logger(__name__)
_NOTICE_S = 3.0  # in which rank 0's next collective would fail by itself
_SAVING_S = 300.0


def adjust(trainer: Trainer) -> None:
    """Call this before `fit`."""
    strategy = trainer.strategy
    if isinstance(slurm := trainer._accelerator_connector.cluster_environment, SLURMEnvironment):
        slurm.auto_requeue = False  # every later run would load the checkpoint that it leaves
    if trainer.world_size > 1:
        stock = strategy.launcher
        if type(strategy) is not DDPStrategy or not isinstance(stock, _SubprocessScriptLauncher):
            raise InputError("trainer.strategy must be auto or ddp")
        # The Trainer has built the strategy from the user's options, and has no setter for these.
        strategy._timeout = ranks.PATIENCE
        strategy._launcher = _Launcher(
            stock.cluster_environment, stock.num_processes, stock.num_nodes
        )


class _Launcher(_SubprocessScriptLauncher):
    """When a rank fails, Lightning's own kills rank 0 in silence, even in the middle of a save."""

    def launch(
        self,
        function: Callable[..., Any],
        *args: Any,
        trainer: Trainer | None = None,
        **kwargs: Any,
    ) -> Any:
        self.cluster_environment.validate_settings(self.num_processes, self.num_nodes)
        if not self.cluster_environment.creates_processes_externally:
            self._call_children_scripts()
            _stop_when_one_fails(self.procs)
        return function(*args, **kwargs)


def _stop_when_one_fails(others: list[Popen[Any]]) -> None:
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
