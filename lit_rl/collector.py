"""TorchRL collectors that play one assigned job at a time.

Each worker is a `MultiSyncCollector` of its own. With several workers in one, every batch waits
for the slowest solve, and `MultiAsyncCollector` drops a batch that it cannot queue within a second.
This module stands outside `lit_rl.data` so that workers do not import Lightning.
"""

import copy
import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.envs.utils import set_exploration_type

from lit_rl.errors import InputError, WorkerError
from lit_rl.jobs import Job
from lit_rl.policies.base import Policy
from lit_rl.pool import become_worker
from lit_rl.task import Task


@dataclass(frozen=True)
class Weights:
    """A snapshot that nobody writes to, so a worker never sees half an update."""

    version: int
    arrays: dict[str, np.ndarray]


class Played(NamedTuple):
    """A finished job."""

    result: Any
    version: int  # of the weights that played it


class JobCollector(Collector):
    """A collector whose rollout is one job: a whole episode, or a segment of a stream."""

    _job: Job

    def assign(self, job: Job, weights: Weights | None) -> None:
        """Choose the next job, and take newer weights if there are any."""
        self._job = job
        if weights is not None:
            self.policy.load_state_dict({k: torch.as_tensor(a) for k, a in weights.arrays.items()})

    def attempt(self) -> Any:
        """Return the job's result or its error, of which TorchRL would report only an exit code."""
        try:
            with torch.no_grad(), set_exploration_type(self.exploration_type):
                return self._job.play(self.env, self.policy, self.policy_device)
        except InputError as error:
            return error
        except Exception:
            return WorkerError(f"{self._job.name} failed:\n{traceback.format_exc()}")

    def rollout(self) -> TensorDict:
        # One tensor of bytes, since each tensor costs a shared-memory segment and an open file.
        payload = torch.frombuffer(bytearray(pickle.dumps(self.attempt())), dtype=torch.uint8)
        return TensorDict(payload=payload, collector={"traj_ids": torch.tensor(0)})


class CollectorWorker:
    """Plays jobs in a process of its own, or in this one, with the newest weights at each start."""

    def __init__(
        self,
        task: Task,
        policy: Policy,
        newest_weights: Callable[[], Weights],
        device: str,
        in_process: bool,
    ) -> None:
        self._newest_weights, self._version = newest_weights, -1
        options = {
            # With a factory TorchRL sets up no sync of its own, which would alias live weights.
            "policy_factory": partial(
                _unpickle_policy, pickle.dumps(copy.deepcopy(policy)), device
            ),
            "policy_device": device,
            "frames_per_batch": task.envs_per_worker,
            "use_buffers": False,
            "trust_policy": True,
            "auto_register_policy_transforms": False,
        }
        if in_process:
            self._collector = JobCollector(task.make_env, **options)
        else:
            self._collector = MultiSyncCollector(
                [task.make_env],
                collector_class=JobCollector,
                init_fn=become_worker,
                num_threads=torch.get_num_threads(),
                num_sub_threads=1,
                **options,
            )
        self._processes = getattr(self._collector, "procs", [])

    def run(self, job: Job) -> Played:
        """Play one job."""
        weights = self._newest_weights()
        message = job, weights if weights.version != self._version else None
        if self._processes:
            try:
                self._collector.map_fn("assign", [message])
                payload = self._collector.next()["payload"]
            except (RuntimeError, EOFError, OSError) as error:
                code = self._processes[0].exitcode
                raise WorkerError(f"a worker died on {job.name} (exit code {code})") from error
            result = pickle.loads(payload.cpu().numpy().data)
        else:
            self._collector.assign(*message)
            result = self._collector.attempt()
        self._version = weights.version
        if isinstance(result, Exception):
            raise result
        return Played(result, weights.version)

    def kill(self) -> None:
        """End the process now. Asking would wait for its solve."""
        for process in self._processes:
            process.kill()

    def close(self) -> None:
        """Release the collector."""
        threads = torch.get_num_threads()
        self._collector.shutdown()
        torch.set_num_threads(threads)  # TorchRL's shutdown hands the worker's thread back


def _unpickle_policy(pickled: bytes, device: str) -> Policy:
    return pickle.loads(pickled).to(device).eval()
