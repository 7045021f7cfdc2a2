"""Running commands as users do, and watching their processes."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from lit_rl import checkpoint

ROOT = Path(__file__).parents[1]
PATIENCE_S = 180  # only a hang takes this long


def command(name, *args):
    return [sys.executable, str(ROOT / "scripts" / f"{name}.py"), *map(str, args)]


def torchrun(port, *options):
    address = "--master-addr=127.0.0.1", f"--master-port={port}"
    return [sys.executable, "-m", "torch.distributed.run", *address, *map(str, options)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def started(words, cwd, **variables):
    """Yield a process. Its `communicate` ends once no descendant holds the pipes."""
    variables |= {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = psutil.Popen(
        words, cwd=cwd, env=os.environ | variables, start_new_session=True, **pipes
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            for one in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    one.kill()
            process.wait()


def output_of(words, cwd, is_quiet=True, **variables):
    with started(words, cwd, **variables) as process:
        out, errors = process.communicate(timeout=3 * PATIENCE_S)
    assert process.returncode == 0 and not (is_quiet and errors), errors
    return out


def wait_until(condition, process=None):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline, "it hangs"
        time.sleep(0.1)


def saved_step(path):
    return checkpoint.read(path)["global_step"] if path.exists() else 0


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True
