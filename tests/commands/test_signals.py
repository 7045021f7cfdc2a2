import os
import signal
import subprocess
import time

import psutil
import pytest

from lit_rl import checkpoint
from tests.commands.conftest import QUICK, command


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_a_checkpoint_that_resumes_and_no_process(number, tmp_path, cli):
    options = ["--task.instances=lot_sizing", "--task.scale=0.6", "--task.validation_cases=2"]
    options += ["--task.test_cases=1", "--data.workers=2", "--trainer.max_steps=99999"]
    options += ["--checkpoint.every_s=0.1", "--benchmark.every_steps=1"]
    last = tmp_path / "runs/cutsel/version_0/checkpoints/last.ckpt"
    fit = psutil.Popen(
        command("fit", "--config=cutsel", *QUICK, *options),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        while not (last.exists() and checkpoint.read(last)["global_step"]):
            assert fit.poll() is None, fit.stderr.read()
            time.sleep(0.2)
        children = fit.children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(fit.pid, number)
        _, errors = fit.communicate(timeout=120)  # ends once no child holds the pipe
    finally:
        if fit.poll() is None:
            fit.kill()

    _, alive = psutil.wait_procs(children, timeout=2)
    assert len(children) >= 2 and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    step = checkpoint.read(last)["global_step"]
    if number != signal.SIGKILL:
        assert fit.returncode == 128 + number
        assert errors.startswith("Stopped.\nResume with") and errors.count("\n") == 2
    cli("fit", f"--ckpt_path={last}", f"--trainer.max_steps={step + 1}", "--data.workers=0")
    assert checkpoint.read("runs/cutsel/version_1/checkpoints/last.ckpt")["global_step"] == step + 1
