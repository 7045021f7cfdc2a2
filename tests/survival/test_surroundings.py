"""A host program, and a machine, that are not as a developer's."""

import os
import sys
import tempfile
import textwrap

import pytest

from lit_rl.errors import InputError
from lit_rl.utils.files import cache_folder, write_text
from tests.processes import ROOT, command, output_of

HOST = """
import gc, logging, multiprocessing, os, random, sys, warnings
import numpy, torch
from lit_rl.tasks.cutsel import CutSelector
from lit_rl.tasks.gongzhu import Player
from lit_rl.tasks.gym import Agent
from lit_rl.tasks.joinorder import JoinPlanner

def state():
    draws = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate()
    log = logging.root.level, list(logging.root.handlers)
    modes = torch.get_num_threads(), multiprocessing.get_start_method(True), gc.get_freeze_count()
    return list(sys.path), dict(os.environ), list(warnings.filters), log, modes, draws

before = state()
for kind, name in {
    Agent: "cartpole", Player: "gongzhu", CutSelector: "cutsel", JoinPlanner: "joinorder"
}.items():
    kind.load(f"{sys.argv[1]}/{name}.ckpt")
    print(name, [number for number, (a, b) in enumerate(zip(before, state())) if a != b])
"""
MISTYPED = """
import sys
sys.modules["torch"] = None
from lit_rl.errors import InputError
from lit_rl.tasks.cutsel import CutSelector
try:
    CutSelector.load("version_9")
except InputError as error:
    print(error)
"""
MINE = """
import lightning
class Late(lightning.Callback):
    def on_train_end(self, *args):
        import neighbour
"""
SOCKETS = """
import multiprocessing, tempfile
from lit_rl.parallel import fork_server
fork_server.PRELOADED.clear()
fork_server.start_server()
(child := multiprocessing.Process(target=print, args=[tempfile.gettempdir()])).start()
child.join()
"""


def test_no_load_changes_its_process_or_needs_a_home(tmp_path):
    words = [sys.executable, "-P", "-c", HOST, ROOT / "tests/compatibility/0.1"]
    out = output_of(words, tmp_path, HOME=os.devnull, LIT_RL_CACHE="", XDG_CACHE_HOME="")
    assert out.splitlines() == ["cartpole []", "gongzhu []", "cutsel []", "joinorder []"]


def test_workers_start_under_a_long_tmpdir(tmp_path):
    (folder := tmp_path / ("t" * 95)).mkdir()
    assert output_of([sys.executable, "-c", SOCKETS], tmp_path, TMPDIR=str(folder)) == f"{folder}\n"


def test_no_helper_process_takes_a_file_in_the_current_folder_for_a_standard_module(tmp_path):
    for name in ("select", "nt", "random"):
        (tmp_path / f"{name}.py").write_text("print('it ran')")
    (program := tmp_path / "bin" / "program.py").parent.mkdir()
    program.write_text('if __name__ == "__main__":' + textwrap.indent(SOCKETS, "    "))
    assert "it ran" not in output_of([sys.executable, program], tmp_path)


@pytest.mark.parametrize("names_its_own", [False, True])
def test_a_command_runs_no_file_named_like_a_module_that_libraries_try(names_its_own, tmp_path):
    for name in ("nt", "msvcrt", "org", "dill", "tensorflow", "wandb")[: 2 if names_its_own else 6]:
        (tmp_path / f"{name}.py").write_text(f"open('{name}.ran', 'w').close()")
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "neighbour.py").write_text("open('neighbour.ran', 'w').close()")
    flags = ["--config=cartpole", "--data.workers=1", "--trainer.max_steps=1"]
    flags += ["--task.validation_cases=1", "--task.test_cases=1"]
    flags += ["--trainer.callbacks=[{class_path: mine.Late}]"] * names_its_own
    output_of(command("fit", *flags), tmp_path)
    assert [path.stem for path in tmp_path.glob("*.ran")] == ["neighbour"] * names_its_own


def test_a_mistyped_run_is_named_where_there_is_no_torch(tmp_path):
    out = output_of([sys.executable, "-c", MISTYPED], tmp_path)
    assert out == "version_9: no such run folder or checkpoint\n"


def test_with_no_writable_home_the_cache_is_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", os.devnull)
    for name in ("LIT_RL_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    write_text(cache_folder() / "instances" / "a", "kept")
    assert [path.read_text() for path in tmp_path.glob("*/instances/a")] == ["kept"]


def test_a_chosen_cache_that_cannot_be_written_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setenv("LIT_RL_CACHE", f"{os.devnull}/cache")
    with pytest.raises(InputError, match=r"null/cache.*cannot write here.*set LIT_RL_CACHE"):
        write_text(cache_folder() / "instances" / "a", "lost")


@pytest.mark.parametrize(
    "dsn",
    [
        "host=db password=hunter2 user=me",
        "host=db PASSWORD = 'my \\' hunter2' user=me",
        'host=db password=my\\ hunter2"',
        "postgresql://me:my@hunter2/x@db/shop",
        "postgresql://db/shop?sslpassword=hunter2",
    ],
)
def test_no_message_shows_a_password(cli, dsn):
    for words in (
        [f"--dsn={dsn}"],
        ["fit", "--config=joinorder", f"--dsn={dsn}"],
        ["fit", "--config=joinorder", "--task.timeout_s", dsn],
        ["evaluate", dsn],
        ["evaluate", "run", "--dsn", dsn],
        ["plan", "run", "a.sql", f"--dns={dsn}", "--dsn=host=db", "--password", "hunter2"],
    ):
        assert "hunter2" not in cli(*words, expect=2), words
