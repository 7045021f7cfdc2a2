import json
import os
import secrets
import subprocess
import sys
import tempfile

import pytest

from lit_rl.tasks.cutsel import CutSelector
from tests.commands.test_series import SERIES, write_days
from tests.processes import PATIENCE_S, ROOT, command, output_of, saved_step, started, wait_until

pytest.importorskip("ray")
LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
CUTSEL = (
    "cutsel --task.instances=lot_sizing --task.scale=0.25 --task.fixed_settings=[no_cuts] "
    "--task.validation_cases=1 --task.test_cases=1 --trainer.max_steps=12 --data.cases_per_batch=2"
)
DEADLINE = CUTSEL.replace("lot_sizing --task.scale=0.25", "auction --task.scale=3")
DEADLINE = DEADLINE.replace("steps=12", "steps=40") + " --task.deadline_s=0.3 --task.train_cases=6"
DQN = (
    "cartpole --data.asynchronous=true --stop=null --benchmark.every_steps=9999 "
    "--task.validation_cases=2 --task.test_cases=2 --trainer.max_steps=1000"
)


@pytest.fixture
def cluster():
    """Yield the variables that lead to it, and its process."""
    with tempfile.TemporaryDirectory() as folder:  # short, as it holds sockets
        variables = LOCAL | {"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token"}
        variables["RAY_AUTH_TOKEN"] = secrets.token_hex()
        words, pipe = [sys.executable, "-m", "tests.scale.two_nodes"], subprocess.PIPE
        env = os.environ | variables | {"RAY_health_check_period_ms": "500"}
        env["RAY_worker_niceness"] = "0"  # at Ray's own, the tests beside this one starve it
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=env) as ray:
            address = ray.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield variables | {"RAY_ADDRESS": address}, ray


@pytest.mark.slow
@pytest.mark.parametrize("options", [CUTSEL, DEADLINE, DQN], ids=["cutsel", "deadline", "dqn"])
def test_a_run_outlives_a_node(cluster, options, tmp_path):
    (variables, nodes), options = cluster, options.split()
    flags = "--data.backend=ray", "--data.workers=2", "--checkpoint.every_s=0.1"
    run = tmp_path / "runs" / options[0] / "version_0"
    with started(command("fit", "--config", *options, *flags), tmp_path, **variables) as fit:
        wait_until(lambda: saved_step(run / "checkpoints/last.ckpt"), fit)
        assert all(not child.children() for child in fit.children())  # no worker is local
        fit.suspend()  # or it could finish meanwhile
        print(file=nodes.stdin, flush=True)
        assert int(nodes.stdout.readline()) >= 1  # actors that went with the node
        fit.resume()
        errors = fit.communicate(timeout=PATIENCE_S)[1]

    assert fit.returncode == 0 and "its Ray actor or node is gone" in errors, errors
    summary = json.loads((run / "summary.json").read_text())
    assert f"--trainer.max_steps={summary['training']['steps']}" in options
    assert summary["training"]["workers_replaced"] >= 1
    assert all("crashed" not in policy["statuses"] for policy in summary["policies"].values())


@pytest.mark.slow
def test_actors_are_dealt_evenly_over_the_nodes(cluster, tmp_path):
    program = """
import os
from functools import partial
from lit_rl.parallel import cluster
cluster.connect()
for _ in range(8):
    pair = [cluster.Remote(partial(partial, os.getppid)) for _ in range(2)]
    print(len({raylet.run(()) for raylet in pair}))
    for actor in pair:
        actor.kill()
"""
    words = [sys.executable, "-c", program]
    assert output_of(words, tmp_path, is_quiet=False, **cluster[0]).split() == ["2"] * 8


@pytest.mark.slow
def test_an_actor_is_lost_once_it_falls_silent_and_not_while_it_beats(cluster, tmp_path):
    program = """
from lit_rl.parallel import cluster, processes
cluster.connect()
pool = processes.Processes(1, "ray")
holds_the_gil = "sum(range(10**15))"
beats = "from lit_rl.parallel.heartbeat import *\\nfor _ in range(60): time.sleep(0.1); beat()"
for job in (beats, holds_the_gil):
    print(type(pool.call(exec, job, {}, limit_s=3).exception()).__name__)
pool.close()
"""
    out = output_of([sys.executable, "-c", program], tmp_path, is_quiet=False, **cluster[0])
    assert out.split() == ["NoneType", "WorkerHung"]


def test_a_missing_cluster_is_named(tmp_path):
    words = command("fit", "--config=cartpole", "--data.backend=ray", "--data.workers=1")
    with started(words, tmp_path, **LOCAL, RAY_TMPDIR=str(tmp_path), RAY_ADDRESS="") as fit:
        assert "ray start --head" in fit.communicate(timeout=PATIENCE_S)[1]
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_two_nodes_share_the_days_of_a_series(cluster, tmp_path):
    write_days(tmp_path / "days", range(9))
    flags = "--data.backend=ray", "--data.workers=2", "--trainer.max_steps=6"
    output_of(command("fit", "--config=cutsel", *SERIES, *flags), tmp_path, **cluster[0])
    assert CutSelector.load(tmp_path / "runs/cutsel/version_0", fallback=False).remembered == 9
