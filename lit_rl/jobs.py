"""What a worker can be asked to play. Results hold NumPy arrays, which pickle by value."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.envs import EnvBase

from lit_rl.episodes import Outcome, pack
from lit_rl.policies.base import Policy
from lit_rl.streams import MASK, Layout
from lit_rl.task import Case


class Job(Protocol):
    """A piece of collecting."""

    @property
    def name(self) -> str:
        """What an error calls it."""

    def play(self, env: EnvBase, policy: Policy, device: torch.device) -> Any:
        """Do it, in the worker. `device` is the policy's."""


@dataclass
class Episode:
    """A finished episode."""

    arrays: dict[str, Any]
    outcome: Outcome

    def packed(self) -> TensorDict:
        """Return it as `lit_rl.episodes.pack` lays it out."""
        episode = TensorDict(self.arrays)
        episode["steps"].auto_batch_size_(1)
        return episode


@dataclass(frozen=True)
class EpisodeJob:
    """One whole episode, however long."""

    case: Case
    env_seed: int  # shared by the samples of a group
    policy_seed: int
    has_crashed: bool = False  # its first try did, and the task holds the policy to blame

    @property
    def name(self) -> str:
        return self.case.name

    def play(self, env: EnvBase, policy: Policy, device: torch.device) -> Episode:
        torch.manual_seed(self.policy_seed)
        env.assign(self.case, self.env_seed)
        if self.has_crashed:
            env.forfeit()  # the same seed gives the same first action, which is then punished
        step, steps = env.reset(), []
        while True:
            # By default TensorDict waits for the current GPU alone, which may not be the policy's.
            step = policy(step.to(device)).to(env.device or "cpu", non_blocking=False)
            steps.append(step := env.step(step))
            if step["next", "done"]:
                break
            step = env.step_mdp(step)
        specs = dict(env.observation_spec.items()) | dict(env.full_action_spec.items())
        ragged = [key for key, spec in specs.items() if spec.shape[:1] == (-1,)]
        episode = pack(steps, list(dict.fromkeys([*specs, *policy.out_keys])), ragged)
        outcome = env.finish(episode)
        return Episode(episode.to("cpu", non_blocking=False).numpy(), outcome)


@dataclass
class Segment:
    """The next rows of one worker's streams."""

    rows: dict[str, np.ndarray]  # [T, N, ...], as `lit_rl.streams` describes
    returns: list[float]  # of the episodes that ended in it
    lengths: list[int]
    figures: list[dict[str, float]] = field(default_factory=list)  # the environment's own

    @property
    def frames(self) -> int:
        """How many transitions it holds."""
        return int(np.count_nonzero(self.rows.get("step_count", ())))


class Past(NamedTuple):
    """What brought environments to where they were when a run was saved."""

    seed: int
    actions: np.ndarray  # [T, N]

    def replay(self, env: EnvBase) -> TensorDict:
        """Bring new ones there, and return their latest step."""
        env.set_seed(self.seed)
        step = env.reset()
        for action in torch.tensor(self.actions, dtype=torch.long):
            step = env.step(step.set("action", action)).pop("next")
        return step


@dataclass(frozen=True)
class SegmentJob:
    """A number of steps of every environment, from where the worker's last job left them."""

    name: str
    layout: Layout
    steps: int
    epsilon: np.ndarray  # [N]
    seed: int  # used by a worker's first job alone
    past: Past | None = field(default=None, kw_only=True)  # in place of that seed

    def play(self, env: EnvBase, policy: Policy, device: torch.device) -> Segment:
        rows: list[dict[str, np.ndarray]] = []
        # The place in the stream is kept on the environment, so a new worker starts with a reset.
        step = vars(env).get("latest_step")
        if self.past is not None:
            with torch.random.fork_rng(devices=[]):  # TorchRL seeds torch with an environment
                step = self.past.replay(env)
        elif step is None:
            torch.manual_seed(self.seed)
            env.set_seed(self.seed)
            step = env.reset().set("reward", torch.zeros(self.layout.envs, 1))
            rows.append(self._row(step, torch.zeros(self.layout.envs, dtype=torch.long)))
        epsilon = torch.as_tensor(self.epsilon, dtype=torch.float32)
        returns, lengths = [], []
        for _ in range(self.steps):
            step.set("epsilon", epsilon)
            action = policy(step if device.type == "cpu" else step.to(device)).get("action").cpu()
            step = env.step(step.set("action", action)).pop("next")
            rows.append(self._row(step, action))
            if (done := step.get("done").numpy()[:, 0]).any():
                returns += step.get("episode_return").numpy()[done].tolist()
                lengths += rows[-1]["step_count"][done].tolist()
        env.latest_step = step
        return Segment(_stacked(rows), returns, lengths)

    def _row(self, step: TensorDict, action: torch.Tensor) -> dict[str, np.ndarray]:
        row = {key: step.get(key).numpy() for key in (*self.layout.state, "step_count")}
        if self.layout.stack:
            row["observation"] = row["observation"][:, -1]
        row["action"], row["reward"] = action.numpy(), step.get("reward").numpy()[:, 0]
        row["terminated"] = step.get("terminated").numpy()[:, 0]
        if (end_of_life := step.get("end_of_life", None)) is not None:
            row["terminated"] = row["terminated"] | end_of_life.numpy()
        return row


@dataclass(frozen=True)
class WholeEpisodesJob(SegmentJob):
    """Whole episodes of a `LateRewards` environment, until `steps` have been played."""

    frames: int

    def play(self, env: EnvBase, policy: Policy, device: torch.device) -> Segment:
        torch.manual_seed(self.seed)
        segment, played = Segment({}, [], []), 0
        kept: list[dict[str, np.ndarray]] = []
        while played < self.steps:
            env.begin(self.seed + played, self.frames)
            rows = self._episode(env, policy, device)
            played += len(rows) - 1
            rewards, figures = env.finish()
            segment.figures.append(figures)
            if rewards is not None:
                for row, reward in zip(rows[1:], rewards, strict=True):
                    row["reward"] = np.array([reward], np.float32)
                kept += rows
                segment.returns.append(sum(rewards))
                segment.lengths.append(len(rewards))
        segment.rows = _stacked(kept)
        return segment

    def _episode(
        self, env: EnvBase, policy: Policy, device: torch.device
    ) -> list[dict[str, np.ndarray]]:
        step = env.reset().set("reward", torch.zeros(1, 1))
        rows = [self._row(step, torch.zeros(1, dtype=torch.long))]
        while not step.get("done"):
            if (action := step.get("guide")) < 0:
                step.set("epsilon", torch.as_tensor(self.epsilon, dtype=torch.float32))
                action = policy(step.to(device)).get("action").cpu()
            step = env.step(step.set("action", action)).pop("next")
            rows.append(self._row(step, action))
        return rows


@dataclass(frozen=True)
class GamesJob(SegmentJob):
    """One game of self-play in each place of a `GameEnv`."""

    def play(self, env: EnvBase, policy: Policy, device: torch.device) -> Segment:
        started, size = time.perf_counter(), env.batch_size
        torch.manual_seed(self.seed)
        env.set_seed(self.seed)
        step = env.reset().set("reward", torch.zeros(*size, 1))
        rows: list[dict[str, np.ndarray]] = []
        action, epsilon = torch.zeros(size, dtype=torch.long), torch.full(size, self.epsilon[0])
        while True:
            step = policy(step.set("epsilon", epsilon))
            row = {key: step.get(key) for key in ("observation", MASK, "to_play", *policy.out_keys)}
            row |= {key: step.get(key)[:, 0] for key in ("reward", "terminated")}
            row |= {"action": action, "step_count": torch.full(size, len(rows))}
            rows.append({key: tensor.numpy() for key, tensor in row.items()})
            if step.get("done").all():
                break
            action, step = step.get("action"), env.step(step).pop("next")
        games = _stacked(rows)  # [T, N, ...]
        lengths = np.count_nonzero(~games["terminated"], axis=0)
        played = (games["step_count"] <= lengths).T
        laid_out = {key: array.swapaxes(0, 1)[played][:, None] for key, array in games.items()}
        speed = float(games["simulations"].sum()) / (time.perf_counter() - started)
        leads = env.game.lead(step.get("state").numpy())
        return Segment(laid_out, leads.tolist(), lengths.tolist(), [{"simulations_per_s": speed}])


def _stacked(rows: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {key: np.array([row[key] for row in rows]) for key in (rows[0] if rows else ())}
