import ctypes
import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from lit_rl.parallel import fork_server
from lit_rl.utils.logs import log_to_console

# Or each worker would import Lightning.
fork_server.PRELOADED += [
    "tests.tasks.gym.envs",
    "tests.search.nim",
]
log_to_console()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # as a command does, after its imports


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("this machine has no CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    # Not under pytest's own folder, which is closed to the account that runs PostgreSQL for root.
    with tempfile.TemporaryDirectory(prefix="lit_rl-tests-") as folder:
        Path(folder).chmod(0o711)
        os.environ["LIT_RL_CACHE"] = folder
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def plain_scip_errors():
    """CVXPY's `redirectOutput` sends all of SCIP's errors to Python from then on, and that
    callback takes no GIL: an error in a later test's `optimizeNogil` would crash the process.
    """
    if (scip := sys.modules.get("pyscipopt.scip")) is not None:
        ctypes.CDLL(scip.__file__).SCIPmessageSetErrorPrintingDefault()


@pytest.fixture(scope="session")
def milp():
    folder = Path(__file__).parents[2] / "shared" / "milp"
    if not (folder / "optima.csv").exists():
        pytest.skip("the MIPLIB files are not in ../shared/milp")
    return folder


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Run a command in this process, which saves the imports, from an empty folder."""
    from lit_rl.cli import main

    def call(*args, expect=0):
        monkeypatch.setattr("signal.signal", lambda *args: None)
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, args)))
        out, err = capfd.readouterr()
        assert exit.value.code == expect, err
        return err if expect else out

    monkeypatch.chdir(tmp_path)
    # A command changes this for its process, which here goes on to other tests.
    monkeypatch.setattr("lit_rl.utils.imports._keeps_own_folders", False)
    return call
