"""How child processes start: as forks of a server that has imported torch and TorchRL once.

A spawned child would import them again, for seconds. A fork of the trainer itself would inherit
its threads' locks and its CUDA context. Imports here stay light.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import forkserver, resource_tracker, util

from lit_rl.errors import InputError, require
from lit_rl.utils.imports import library_path, share_own_folders

PRELOADED = ["lit_rl.parallel.preload"]
_LONGEST_TMPDIR = 103 - len("/pymp-12345678/listener-12345678")  # macOS allows a socket the least
_lock = threading.Lock()


def start_server() -> None:
    """Start it, unless it runs. This returns at once, while the server goes on importing."""
    with _lock:
        share_own_folders()
        _make_socket_folder()
        # TorchRL's collectors take no context. They follow this, which its import sets to spawn.
        multiprocessing.set_start_method("forkserver", force=True)
        multiprocessing.set_forkserver_preload(PRELOADED)
        # It would warn of the semaphores that it clears up after a rank that was killed, and
        # take a user's select.py for the standard one.
        with _environment(PYTHONWARNINGS="ignore", PYTHONSAFEPATH="1"):
            resource_tracker.ensure_running()  # now, since its launch would lift the mask below
        # A terminal sends Ctrl-C to every process. Children inherit the mask, so even one that is
        # still importing stays quiet, and the parent alone decides how to stop.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            # The server would look in the current folder first, and not where this program does.
            with _environment(PYTHONSAFEPATH="1", PYTHONPATH=library_path()):
                forkserver.ensure_running()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def worker_setup() -> Callable[[], None]:
    """Return what a child calls first. It brings today's environment, not the server's."""
    with _lock:
        return partial(_become_worker, dict(os.environ))


def exit_with_parent() -> None:
    """End this process if the one that started it is killed."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


def require_importable(*sent: object) -> None:
    """Refuse what a child could not rebuild, since it finds classes by importing them."""
    for kind in map(type, sent):
        has_no_file = not hasattr(sys.modules[kind.__module__], "__file__")  # as in a notebook
        require(
            not has_no_file and "<locals>" not in kind.__qualname__,
            f"other processes cannot import {kind.__name__}: define it at the top of a .py file",
        )


def _make_socket_folder() -> None:
    """Settle where `multiprocessing` puts its sockets, here and in every child."""
    usual = tempfile.gettempdir()
    if len(os.fsencode(usual)) <= _LONGEST_TMPDIR:
        return
    tempfile.tempdir = "/tmp"
    try:
        util.get_temp_dir()  # it keeps the folder that it makes, and removes it in the end
    except OSError as error:
        raise InputError(
            f"TMPDIR is too long for a socket's path, and /tmp will not do ({error.strerror}): "
            f"set it to a folder of at most {_LONGEST_TMPDIR} characters"
        ) from None
    finally:
        tempfile.tempdir = usual


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _become_worker(environment: dict[str, str]) -> None:
    import numpy as np
    import torch

    os.environ.clear()
    os.environ.update(environment, OMP_NUM_THREADS="1")
    np.random.seed()  # or every fork would draw the same numbers
    torch.default_generator.seed()

    def await_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=await_parent, daemon=True).start()
