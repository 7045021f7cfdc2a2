"""What a worker can be asked to play. Every result is a TensorDict."""

from dataclasses import dataclass

import torch
from tensordict import TensorDict
from torchrl.envs import EnvBase

from lit_rl.collectors.rollout import rollout, until_done
from lit_rl.collectors.streams import SegmentJob
from lit_rl.episodes import pack
from lit_rl.policies.base import Policy
from lit_rl.task import Case


@dataclass(frozen=True)
class EpisodeJob:
    """One whole episode, as `lit_rl.episodes.pack` lays it out, with its `outcome`."""

    case: Case
    env_seed: int  # shared by the samples of a group
    policy_seed: int
    has_crashed: bool = False  # its first try did, and the task holds the policy to blame

    @property
    def name(self) -> str:
        return self.case.name

    def play(self, env: EnvBase, policy: Policy, device: torch.device) -> TensorDict:
        torch.manual_seed(self.policy_seed)
        env.assign(self.case, self.env_seed)
        if self.has_crashed:
            env.forfeit()  # the same seed gives the same first action, which is then punished
        steps = until_done(rollout(env, policy, env.reset(), device))
        specs = dict(env.observation_spec.items()) | dict(env.full_action_spec.items())
        ragged = [key for key, spec in specs.items() if spec.shape[:1] == (-1,)]
        episode = pack(steps, list(dict.fromkeys([*specs, *policy.out_keys])), ragged)
        outcome = env.finish(episode)
        return episode.to("cpu", non_blocking=False).set_non_tensor("outcome", outcome)


# Each has a `name` for errors, and a `play` that the worker calls with the policy's device.
Job = EpisodeJob | SegmentJob
