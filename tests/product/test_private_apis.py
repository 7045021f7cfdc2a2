"""The private parts of other libraries that lit_rl uses. An upgrade that moves one fails here."""

import inspect
import threading
from datetime import timedelta
from unittest.mock import Mock

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher
from tensordict import TensorDict
from torchrl.collectors import MultiSyncCollector
from torchrl.data import ListStorage, TensorDictReplayBuffer

from lit_rl.algorithms import Reinforce
from lit_rl.errors import InputError
from lit_rl.parallel import launch, ranks
from tests.toy import ToyPolicy


def trainer(**options):
    return Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, **options)


def test_the_checkpoint_connector_dumps_a_checkpoint_without_writing_it():
    (one := trainer()).strategy.connect(Reinforce(ToyPolicy()))
    content = one._checkpoint_connector.dump_checkpoint(weights_only=False)
    assert content.keys() >= {"state_dict", "optimizer_states", "loops", "global_step"}


def test_the_accelerator_connector_holds_slurms_environment():
    launch.adjust(trainer(plugins=[slurm := SLURMEnvironment(auto_requeue=True)]))
    assert not slurm.auto_requeue


def test_ddp_keeps_its_timeout_where_we_set_it():
    assert DDPStrategy(timeout=timedelta(seconds=7))._timeout == timedelta(seconds=7)
    launch.adjust(two := trainer(devices=2))
    assert two.strategy._timeout == ranks.PATIENCE


def test_our_launcher_starts_the_ranks_and_watches_them(monkeypatch):
    monkeypatch.setattr("os.environ", {})  # the launcher writes the ranks' addresses there
    monkeypatch.setattr("subprocess.Popen", popen := Mock())
    monkeypatch.setattr(launch, "_stop_when_one_fails", watch := Mock())
    launch.adjust(two := trainer(devices=2))
    assert two.strategy.launcher.launch(abs, -3, trainer=two) == 3
    watch.assert_called_once_with([popen.return_value])


def test_lightnings_launcher_does_nothing_more_that_ours_should():
    assert set(inspect.unwrap(_SubprocessScriptLauncher.launch).__code__.co_names) == {
        *("cluster_environment", "validate_settings", "num_processes", "num_nodes"),
        *("creates_processes_externally", "_call_children_scripts", "procs"),
        "_launch_process_observer",  # which ours replaces
        "_set_num_threads_if_needed",  # which yields to the OMP_NUM_THREADS that `lit-rl` sets
    }


def test_a_strategy_that_spawns_is_told_by_its_launcher():
    with pytest.raises(InputError, match="must be auto or ddp"):
        launch.adjust(trainer(devices=2, strategy="ddp_spawn"))


def test_the_replay_lock_holds_up_writers():
    buffer = TensorDictReplayBuffer(storage=ListStorage(2))
    writer = threading.Thread(
        target=buffer.extend, args=[TensorDict(x=torch.ones(1), batch_size=1)]
    )
    with buffer._replay_lock:
        writer.start()
        writer.join(0.1)
        assert writer.is_alive() and not len(buffer.storage)
    writer.join()
    assert len(buffer) == 1


def test_a_collector_keeps_its_processes_in_procs():
    # `CollectorWorker` reads it with a default, so a new name would leave hung workers alive.
    assert "self.procs.append(" in inspect.getsource(MultiSyncCollector._run_processes)
