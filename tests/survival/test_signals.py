import os
import signal
from pathlib import Path

import psutil
import pytest

from lit_rl import checkpoint
from tests.commands.conftest import QUICK
from tests.processes import PATIENCE_S, command, is_gone, saved_step, started, wait_until

CUTSEL = ["cutsel", *QUICK, "--task.instances=lot_sizing", "--task.scale=0.3"]
CUTSEL += ["--task.validation_cases=2", "--task.test_cases=1", "--data.workers=1"]
DDP = ["cartpole", "--trainer.devices=2", "--data.workers=1", "--data.asynchronous=true"]
DDP += ["--stop=null", "--task.validation_cases=2", "--task.test_cases=1"]
# At a scale of its own, or it would share the server that other tests keep running.
JOINS = ["joinorder", "--task.scale=0.021", "--data.warmup_frames=20", "--data.workers=1"]


def case(options, number, slow=False):
    marks = [pytest.mark.slow] * slow
    return pytest.param(options, number, id=f"{options[0]}-{number.name}", marks=marks)


def running_servers():
    return set(Path(os.environ["LIT_RL_CACHE"]).rglob("postmaster.pid"))


def shared_segments(processes):
    paths = (one.path for process in processes for one in process.memory_maps())
    return {Path(path) for path in paths if path.startswith("/dev/shm/")}


@pytest.mark.parametrize(
    ("options", "number"),
    [
        case(CUTSEL, signal.SIGINT),
        case(CUTSEL, signal.SIGTERM, slow=True),
        case(CUTSEL, signal.SIGKILL, slow=True),
        case(DDP, signal.SIGINT, slow=True),
        case(DDP, signal.SIGTERM),
        case(DDP, signal.SIGKILL, slow=True),
        case(JOINS, signal.SIGKILL, slow=True),
    ],
)
def test_a_stopped_run_leaves_a_checkpoint_that_resumes_and_nothing_else(
    options, number, tmp_path, cli
):
    # It saves after every step, so that a kill is likely to fall within a save.
    flags = "--trainer.max_steps=99999", "--checkpoint.every_s=0.001", "--benchmark.every_steps=1"
    last = tmp_path / "runs" / options[0] / "version_0/checkpoints/last.ckpt"
    earlier = running_servers()
    with started(command("fit", "--config", *options, *flags), tmp_path) as fit:
        wait_until(lambda: saved_step(last) > 1, fit)
        others = fit.children(recursive=True)
        if options is JOINS:
            (file,) = running_servers() - earlier
            others.append(psutil.Process(int(file.read_text().split()[0])))
        segments = shared_segments([fit])
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(fit.pid, number)
        errors = fit.communicate(timeout=PATIENCE_S)[1]

    assert len(others) >= 3 and segments
    wait_until(lambda: all(map(is_gone, others)) and not any(map(Path.exists, segments)))
    if number != signal.SIGKILL:
        assert fit.returncode == 128 + number
        assert errors.startswith("Stopped.\nResume with") and errors.count("\n") == 2, errors
    step, alone = saved_step(last), ("--data.workers=0", "--trainer.devices=1")
    cli("fit", f"--ckpt_path={last}", f"--trainer.max_steps={step + 1}", *alone)
    resumed = checkpoint.read(last.parents[2] / "version_1/checkpoints/last.ckpt")
    assert resumed["global_step"] == step + 1


@pytest.mark.slow
def test_a_rank_that_dies_stops_the_run_with_a_checkpoint(tmp_path):
    last = tmp_path / "runs/cartpole/version_0/checkpoints/last.ckpt"
    with started(command("fit", "--config", *DDP, "--checkpoint.every_s=0.1"), tmp_path) as fit:
        wait_until(lambda: saved_step(last), fit)
        (rank,) = [one for one in fit.children() if "--config" in one.cmdline()]
        rank.kill()
        errors = fit.communicate(timeout=PATIENCE_S)[1]
    assert fit.returncode and "Traceback" not in errors, errors
    assert "nother rank" in errors and "Resume with" in errors and saved_step(last)
