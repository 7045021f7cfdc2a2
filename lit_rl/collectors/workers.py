"""TorchRL collectors that play one assigned job at a time.

Each worker is a `MultiSyncCollector` of its own. With several workers in one, every batch waits
for the slowest solve, and `MultiAsyncCollector` drops a batch that it cannot queue within a second.
"""

import copy
import pickle
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.envs.utils import set_exploration_type

from lit_rl.collectors.jobs import Job
from lit_rl.errors import InputError, WorkerCrashed, WorkerLost, as_result
from lit_rl.parallel.cluster import Remote
from lit_rl.parallel.fork_server import start_server, worker_setup
from lit_rl.policies.base import Policy
from lit_rl.task import Task

_CRASH_CODES = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS, -signal.SIGFPE, -signal.SIGILL)


@dataclass(frozen=True)
class Weights:
    """A snapshot that nobody writes to, so a worker never sees half an update."""

    version: int
    arrays: dict[str, np.ndarray]


class Played(NamedTuple):
    """A finished job."""

    result: TensorDict
    version: int  # of the weights that played it


class JobCollector(Collector):
    """A collector whose rollout is one job: a whole episode, or a segment of a stream."""

    _job: Job

    def assign(self, job: Job, weights: Weights | None) -> None:
        """Choose the next job, and take newer weights if there are any."""
        self._job = job
        if weights is not None:
            self.policy.load_state_dict({k: torch.as_tensor(a) for k, a in weights.arrays.items()})

    def rollout(self) -> TensorDict:
        """Return the job's result or its `error`, of which TorchRL would report an exit code."""
        with torch.no_grad(), set_exploration_type(self.exploration_type):
            play = partial(self._job.play, self.env, self.policy, self.policy_device)
            result = as_result(play, self._job.name)
        if isinstance(result, Exception):
            return TensorDict().set_non_tensor("error", result)
        return result

    def play(self, job: Job, weights: Weights | None) -> TensorDict:
        """Do a job in this process."""
        self.assign(job, weights)
        return self.rollout()

    def iterator(self) -> Iterator[TensorDict]:
        """Yield results to the parent. TorchRL's own would copy each, and so part its storage."""
        while True:
            result = self.rollout().set(("collector", "traj_ids"), torch.tensor(0))
            # In one storage, since each costs a shared-memory segment and an open file.
            yield result.consolidate()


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
        self._task, self._options, self._in_process = task, options, in_process
        self._collector: Any = JobCollector(task.make_env, **options) if in_process else None

    def run(self, job: Job) -> Played:
        """Play one job."""
        weights = self._newest_weights()
        result = self._play(job, weights if weights.version != self._version else None)
        self._version = weights.version
        if "error" in result:
            raise result["error"]
        return Played(result, weights.version)

    def kill(self) -> None:
        """End the process now. Asking would wait for its solve."""
        for process in self._processes:
            process.kill()

    def close(self) -> None:
        """Release the collector."""
        threads = torch.get_num_threads()
        if self._in_process or self._processes:
            self._collector.shutdown(raise_on_error=False)
        torch.set_num_threads(threads)  # TorchRL's shutdown hands the worker's thread back

    def _play(self, job: Job, weights: Weights | None) -> TensorDict:
        if self._in_process:
            return self._collector.play(job, weights)
        if self._collector is None:
            self._start()  # within a job, so that `kill` can end a start that hangs
        try:
            self._collector.map_fn("assign", [(job, weights)])
            return self._collector.next()[0].exclude("collector")
        except (RuntimeError, EOFError, OSError) as error:
            self._processes[0].join(1)  # its pipe closes before its exit code is known
            code = self._processes[0].exitcode
            kind = WorkerCrashed if code in _CRASH_CODES else WorkerLost
            raise kind(f"one died on {job.name} (exit code {code})") from error

    @property
    def _processes(self) -> list[Any]:
        return getattr(self._collector, "procs", [])

    def _start(self) -> None:
        start_server()
        try:
            _Reachable(
                partial(setattr, self, "_collector"),
                [self._task.make_env],
                collector_class=JobCollector,
                init_fn=worker_setup(),
                num_threads=torch.get_num_threads(),
                num_sub_threads=1,
                **self._options,
            )
        except (RuntimeError, EOFError, OSError) as error:
            if isinstance(cause := error.__cause__ or error, InputError):
                raise cause from None
            raise WorkerLost(f"one did not start: {cause}") from None


class _Reachable(MultiSyncCollector):
    """Hands itself over before its constructor waits, without a limit, for the environment."""

    def __init__(self, take: Callable[[Any], None], *args: Any, **options: Any) -> None:
        take(self)
        super().__init__(*args, **options)


class RemoteCollectorWorker(CollectorWorker):
    """Plays jobs in a Ray actor."""

    def __init__(
        self, task: Task, policy: Policy, newest_weights: Callable[[], Weights], device: str
    ) -> None:
        super().__init__(task, policy, newest_weights, device, in_process=False)
        self._remote = Remote(partial(_hosted, task, self._options), needs_gpu=device != "cpu")

    def kill(self) -> None:
        """End the actor now."""
        self._remote.kill()

    close = kill

    def _play(self, job: Job, weights: Weights | None) -> TensorDict:
        try:
            return self._remote.run((job, weights))
        except WorkerLost as error:
            raise WorkerLost(f"one died on {job.name}, as {error}") from None


def _hosted(task: Task, options: dict[str, Any]) -> Callable[..., TensorDict]:
    torch.set_num_threads(1)
    return JobCollector(task.make_env, **options).play


def _unpickle_policy(pickled: bytes, device: str) -> Policy:
    return pickle.loads(pickled).to(device).eval()
