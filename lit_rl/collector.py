"""TorchRL collectors that play one assigned episode at a time.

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
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.envs.utils import set_exploration_type

from lit_rl.episodes import Outcome, pack
from lit_rl.errors import InputError, WorkerError
from lit_rl.policies.base import Policy
from lit_rl.pool import become_worker
from lit_rl.task import Case, Task


@dataclass(frozen=True)
class Job:
    """One episode to play."""

    case: Case
    env_seed: int  # shared by the samples of a group
    policy_seed: int


@dataclass(frozen=True)
class Weights:
    """A snapshot that nobody writes to, so a worker never sees half an update."""

    version: int
    arrays: dict[str, np.ndarray]


@dataclass
class Played:
    """A finished episode."""

    episode: TensorDict  # as `lit_rl.episodes.pack` lays it out
    outcome: Outcome
    version: int  # of the weights that played it


class EpisodeCollector(Collector):
    """A collector whose rollout is one whole episode, however long."""

    _job: Job

    def assign(self, job: Job, weights: Weights | None) -> None:
        """Choose the next episode, and take newer weights if there are any."""
        self._job = job
        if weights is not None:
            self.policy.load_state_dict({k: torch.as_tensor(a) for k, a in weights.arrays.items()})

    def rollout(self) -> TensorDict:
        try:
            episode, outcome = self._play()
            result: Any = episode.to_dict(), outcome
        except InputError as error:
            result = error
        except Exception:
            # TorchRL would report no more than the worker's exit code.
            result = WorkerError(f"{self._job.case.name} failed:\n{traceback.format_exc()}")
        # One tensor of bytes, since each tensor costs a shared-memory segment and an open file.
        arrays = torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.cpu().numpy(), result)
        payload = torch.frombuffer(bytearray(pickle.dumps(arrays)), dtype=torch.uint8)
        return TensorDict(payload=payload, collector={"traj_ids": torch.tensor(0)})

    @torch.no_grad()
    def _play(self) -> tuple[TensorDict, Outcome]:
        env, steps = self.env, []
        torch.manual_seed(self._job.policy_seed)
        env.assign(self._job.case, self._job.env_seed)
        step = env.reset()
        with set_exploration_type(self.exploration_type):
            while True:
                step = self.policy(step.to(self.policy_device)).to(env.device)
                steps.append(step := env.step(step))
                if step["next", "done"]:
                    break
                step = env.step_mdp(step)
        specs = dict(env.observation_spec.items()) | dict(env.full_action_spec.items())
        ragged = [key for key, spec in specs.items() if spec.shape[:1] == (-1,)]
        keys = dict.fromkeys([*specs, *self.policy.out_keys])
        episode = pack(steps, list(keys), ragged)
        return episode, env.finish(episode)


class EpisodeWorker:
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
            "frames_per_batch": 1,
            "use_buffers": False,
            "trust_policy": True,
        }
        if in_process:
            self._collector = EpisodeCollector(task.make_env, **options)
        else:
            self._collector = MultiSyncCollector(
                [task.make_env],
                collector_class=EpisodeCollector,
                init_fn=become_worker,
                num_threads=torch.get_num_threads(),
                num_sub_threads=1,
                **options,
            )
        self._processes = getattr(self._collector, "procs", [])

    def run(self, job: Job) -> Played:
        """Play one episode."""
        weights = self._newest_weights()
        message = job, weights if weights.version != self._version else None
        try:
            if self._processes:
                self._collector.map_fn("assign", [message])
            else:
                self._collector.assign(*message)
            payload = self._collector.next()["payload"]
        except (RuntimeError, EOFError, OSError) as error:
            if not self._processes:
                raise
            code = self._processes[0].exitcode
            raise WorkerError(f"a worker died on {job.case.name} (exit code {code})") from error
        self._version = weights.version
        result = pickle.loads(payload.cpu().numpy().tobytes())
        if isinstance(result, Exception):
            raise result
        episode = TensorDict(result[0])
        episode["steps"].auto_batch_size_(1)
        return Played(episode, result[1], weights.version)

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
