"""Endless streams of steps: how a task is played for replay, and how its rows are laid out.

Shapes: T time, N environments, E episodes.

Each step of each environment is one row, which tells of an arrival:

    the keys of `Stream.observations`    where the environment is now
    step_count                           steps since its reset. At 0 the row is no transition
    the policy's `out_keys`, reward      what led here
    terminated                           whether nothing after this row counts towards the return

An episode of L steps is L + 1 rows. So its last observation is kept like any other, a truncation
needs no flag, and the newest row is already a whole transition.

A job's result is a segment, a TensorDict with no batch dimension:

    rows      [T, N]  missing if no episode was worth keeping
    returns   [E]     of the episodes that ended in it
    lengths   [E]
    figures           the environment's own measures, each with any number of values
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.envs import EnvBase

from lit_rl.collectors.rollout import rollout
from lit_rl.policies.base import Policy
from lit_rl.task import Task
from lit_rl.utils.specs import Field


class History(NamedTuple):
    """What brought environments to where they were when a run was saved."""

    seed: int
    actions: np.ndarray  # [T, N, ...]


@dataclass(frozen=True)
class SegmentJob:
    """The next rows of one worker's stream."""

    name: str
    stream: "Stream"
    steps: int
    epsilon: np.ndarray  # [N]
    seed: int
    frames: int = 0  # how many the run has collected
    history: History | None = None  # to be replayed first

    def play(self, env: EnvBase, policy: Policy, device: torch.device) -> TensorDict:
        return self.stream.play(self, env, policy, device)


@dataclass(frozen=True)
class Stream(ABC):
    """How one worker plays a task's environment. It is pickled with each job.

    Args:
        envs: The N of its rows.
        observations: The keys that describe a state, as they are stored.
    """

    envs: int
    observations: dict[str, Field]
    can_be_replayed: ClassVar[bool] = False  # whether it takes a job's `history`

    @abstractmethod
    def play(
        self, job: SegmentJob, env: EnvBase, policy: Policy, device: torch.device
    ) -> TensorDict:
        """Return a segment."""

    @abstractmethod
    def most_rows(self, steps: int) -> int:
        """Return the largest T of a job of so many steps, not counting a worker's first reset."""

    def frames_per_job(self, steps: int) -> int:
        """Return about how many transitions such a job collects."""
        return steps * self.envs

    def stacked_frames(self) -> int | None:
        """If `observation` is the latest so many stored frames, return that number."""
        return None

    def rows(
        self, start: TensorDict | None, steps: Sequence[TensorDict], out_keys: Sequence[str]
    ) -> TensorDict:
        """Lay out steps of a `rollout`, after the reset that they began with if there was one."""
        arrivals = [step.get("next") for step in steps]
        rows = {key: torch.stack([step.get(key) for step in steps]) for key in out_keys}
        for key in ("reward", "terminated"):
            rows[key] = torch.stack([arrival.get(key) for arrival in arrivals])[..., 0]
        if "end_of_life" in arrivals[0]:
            rows["terminated"] |= torch.stack([arrival.get("end_of_life") for arrival in arrivals])
        if start is not None:
            rows = {key: torch.cat([torch.zeros_like(one[:1]), one]) for key, one in rows.items()}
            arrivals.insert(0, start)
        for key in (*self.observations, "step_count"):
            values = [arrival.get(key) for arrival in arrivals]
            if key == "observation" and self.stacked_frames():
                values = [stack[:, -1] for stack in values]
            rows[key] = torch.stack(values)
        return TensorDict(rows, rows["step_count"].shape)


@dataclass(frozen=True)
class VectorStream(Stream):
    """A batch [N] of environments, each of which resets itself in the step after its end.

    Its steps also hold `step_count`, `episode_return`, and optionally `end_of_life`, which ends a
    return but not the episode. Each job goes on from where the worker's last one left them.
    """

    frame_stack: int | None = None  # with zeros before a reset
    can_be_replayed = True

    def most_rows(self, steps: int) -> int:
        return steps

    def stacked_frames(self) -> int | None:
        return self.frame_stack

    def play(
        self, job: SegmentJob, env: EnvBase, policy: Policy, device: torch.device
    ) -> TensorDict:
        # The place in the stream is kept on the environment, so a new worker starts with a reset.
        start, step = None, vars(env).get("latest_step")
        if job.history is not None:
            step = _replayed(env, job.history)
        elif step is None:
            torch.manual_seed(job.seed)
            env.set_seed(job.seed)
            start = step = env.reset()
        epsilon = torch.as_tensor(job.epsilon, dtype=torch.float32)
        steps = list(islice(rollout(env, policy, step, device, epsilon=epsilon), job.steps))
        env.latest_step = env.step_mdp(steps[-1])
        returns, lengths = [], []
        for arrival in (step.get("next") for step in steps):
            if (done := arrival.get("done").numpy()[:, 0]).any():
                returns += arrival.get("episode_return").numpy()[done].tolist()
                lengths += arrival.get("step_count").numpy()[done].tolist()
        return segment(self.rows(start, steps, policy.out_keys), returns, lengths)


class StreamTask(Task):
    """A task that `ReplayData` can play."""

    @abstractmethod
    def stream(self) -> Stream:
        """Say how it is played. A buffer is sized by this, before any worker starts."""


def segment(
    rows: TensorDict | None,
    returns: Sequence[float],
    lengths: Sequence[int],
    figures: Mapping[str, Sequence[float]] | None = None,
) -> TensorDict:
    """Put a job's result together."""
    result = TensorDict(
        returns=torch.tensor(returns, dtype=torch.float64),
        lengths=torch.tensor(lengths, dtype=torch.int64),
    )
    if figures:
        result["figures"] = {k: torch.tensor(v, dtype=torch.float64) for k, v in figures.items()}
    return result if rows is None else result.set("rows", rows)


def _replayed(env: EnvBase, history: History) -> TensorDict:
    with torch.random.fork_rng(devices=[]):  # TorchRL seeds torch with an environment
        env.set_seed(history.seed)
        step = env.reset()
        for action in torch.tensor(history.actions, dtype=env.action_spec.dtype):
            step = env.step_mdp(env.step(step.set("action", action)))
    return step
